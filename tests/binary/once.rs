//! The exit code of `--once` when a signal comes.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};

use paceline_test_support::{free_port, wait_for};
use rustix::process::Signal;

use crate::site::Site;

#[test]
fn it_is_0_only_if_the_input_had_ended_and_no_key_was_left() {
    let cases = [
        ("a\n", true, "true", Signal::TERM, 0),
        ("a\nb\n", true, "true", Signal::TERM, 143),
        ("a\nb\n", true, "true", Signal::INT, 130),
        ("a\n", false, "true", Signal::TERM, 143),
        ("a\n", true, "false", Signal::TERM, 143),
        ("a\n", true, r#"echo '{"outcome":"terminal"}'"#, Signal::TERM, 1),
    ];
    std::thread::scope(|scope| {
        for (keys, ends, script, signal, code) in cases {
            scope.spawn(move || {
                let site =
                    Site::new(&format!("until [ -e go ] || [ ! -e files ]; do sleep 0.05; done; {script}"));
                site.write("p.toml", "workers = 1\n[dedup]\nsettings = { quiet = '500ms' }");
                let mut process = site.start("--stdin --once --config p.toml");
                let mut input = process.take_input();
                input.write_all(keys.as_bytes()).unwrap();
                let _open = (!ends).then_some(input);
                site.wait_for_runs("a", 1);
                process.signal(signal);
                process.wait_for_log("stopping");
                site.write("go", "");
                assert_eq!(process.wait().code(), Some(code), "{keys:?} {ends} {script}");
            });
        }
    });
}

#[test]
fn a_start_that_hangs_is_not_ready_and_a_signal_ends_it() {
    for (options, code) in [("--stdin --once", 143), ("--dir files --once", 143), ("--stdin", 0)] {
        let site = Site::new("");
        site.fifo("p.toml");
        let port = free_port();
        let mut process = site.start(&format!("{options} --config p.toml --admin {port}"));
        let mut probe = wait_for("the endpoint", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok());
        probe.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(probe).unwrap();
        assert!(answer.starts_with("HTTP/1.0 503"), "{answer}");
        assert_eq!(process.terminate().code(), Some(code));
    }
}
