//! Standard output and standard error, and those who read them or do not.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use paceline_test_support::{Process, wait_until};
use rustix::process::Signal;

use crate::site::{PACELINE, Site};

const CODES: &str = r"printf 'a\033]0;title\007 \302\2332J \233 \r\033'; sleep 0.1; printf '[2Jé\tb\n'";
const SPELLED_OUT: &str = "a\\u{1b}]0;title\\u{7} \\u{9b}2J \\x9b \\r\\u{1b}[2Jé\tb";

#[test]
fn a_reader_that_comes_back_after_the_exit_gets_everything() {
    let site = Site::new(r#"seq 20000; seq 20000 >&2"#);
    for key in 0..10 {
        site.write(format!("files/{key}"), "");
    }
    let ((output, output_end), (errors, errors_end)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let mut process = Process::start_redirected(&mut site.command("--dir files --once"), |command| {
        command.stdout(output_end).stderr(errors_end)
    });
    assert_eq!(process.wait().code(), Some(0));
    let [output, errors] = [output, errors].map(|pipe| io::read_to_string(pipe).unwrap());
    let sum = |text: &str| text.lines().flat_map(str::parse::<u64>).sum::<u64>();
    assert_eq!([sum(&output), sum(&errors)], [10 * 20_000 * 20_001 / 2; 2]);
    assert_eq!(errors.matches("succeeded").count(), 10);
}

#[test]
fn past_its_limit_unread_output_is_dropped_and_counted_and_the_runs_go_on() {
    const BYTES: usize = 40_000_000;
    let site = Site::new(&format!("head -c {} /dev/zero; echo", BYTES - 1));
    site.write("files/a", "");
    let (mut output, output_end) = io::pipe().unwrap();
    let mut process = Process::start_redirected(&mut site.command("--dir files"), |it| it.stdout(output_end));
    process.wait_for_log("succeeded");
    let reading = std::thread::spawn(move || io::copy(&mut output, &mut io::sink()).unwrap() as usize);
    process.wait_for_log("bytes of standard output");
    assert!(process.terminate().success());
    let log = process.log();
    let dropped: usize = log.split_once("dropped ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!(dropped > BYTES / 2);
    assert_eq!(reading.join().unwrap() + dropped, BYTES);
}

#[test]
fn a_full_standard_error_holds_up_no_signal() {
    let site = Site::new("seq 100000 >&2; echo >>written; exec sleep 600");
    site.write("files/a", "");
    let (errors, errors_end) = io::pipe().unwrap();
    let mut process = Process::start_redirected(&mut site.command("--dir files"), |it| it.stderr(errors_end));
    wait_until("the command", || site.path("written").exists());
    // Two that come together count as one.
    wait_until("the exit", || {
        process.signal(Signal::INT);
        !crate::site::is_alive(&process.id().to_string())
    });
    assert_eq!(process.wait().code(), Some(130));
    assert!(BufReader::new(errors).lines().any(|line| line.unwrap().contains("killing the runs")));
}

#[test]
fn escape_codes_are_spelled_out_in_the_log_and_reach_a_program_as_they_are() {
    let site = Site::new(&format!("{CODES}; ({CODES}) >&2"));
    site.write("files/a", "");
    let output = site.command("--dir files --once").output().unwrap();
    assert_eq!(output.stdout, b"a\x1b]0;title\x07 \xc2\x9b2J \x9b \r\x1b[2J\xc3\xa9\tb\n");
    assert!(String::from_utf8(output.stderr).unwrap().contains(SPELLED_OUT));
    // Both in one place make a log.
    assert_eq!(site.finish("--dir files --once", "").1.matches(SPELLED_OUT).count(), 2);
}

#[test]
fn escape_codes_are_spelled_out_for_a_terminal() {
    let site = Site::new("");
    site.write("files/a", "");
    site.write("script", CODES);
    let mut terminal = Command::new("script");
    terminal.args(["-qec", r#""$PACELINE" run --dir files --once -- sh script 2>log"#, "/dev/null"]);
    terminal.env("PACELINE", PACELINE).env("SHELL", "/bin/sh").current_dir(site.path(""));
    let mut child = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut shown = String::new();
    child.stdout.take().unwrap().read_to_string(&mut shown).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(shown.trim_end(), SPELLED_OUT);
}
