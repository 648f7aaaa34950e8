//! `--stdin`, and keys as data.

use std::fs::File;
use std::io::{self, Write};

use paceline::State;
use paceline_test_support::{Process, wait_until};
use rustix::process::Signal;

use crate::site::Site;

const AWKWARD_KEYS: [&str; 10] = [
    "two words",
    " padded ",
    "it's \"quoted\"",
    "$(touch harm)",
    "`touch harm`",
    "; touch harm",
    "--help",
    "-rf",
    "*",
    "\x1b[2Jé%s\\n",
];

#[test]
fn keys_are_data_from_either_source() {
    for source in ["--stdin --once", "--dir files --once"] {
        let site = Site::new("");
        AWKWARD_KEYS.iter().for_each(|key| site.write(format!("files/{key}"), ""));
        let (code, log) = site.finish(source, AWKWARD_KEYS.join("\n"));
        assert_eq!(code, 0, "{log}");
        assert_eq!(site.runs().len(), AWKWARD_KEYS.len());
        for key in AWKWARD_KEYS {
            assert_eq!(site.runs_of(key).len(), 1, "{key:?}");
        }
        assert!(!site.path("harm").exists());
        assert_eq!(log.contains("line 2: the spaces around"), source.contains("stdin"));
        assert!(log.contains("[2J") && !log.contains('\x1b'), "{log:?}");
    }
}

#[test]
fn a_bad_line_is_reported_by_number_and_the_others_run() {
    let site = Site::new("");
    let long_key = "k".repeat(5000);
    let input = format!(
        "\u{feff}a\r\n\r\n{{\"key\":1}}\r\n{long_key}\r\n{{\"key\":\"b\\nc\",\"cause\":\"created\"}}"
    );
    let (code, log) = site.finish("--stdin --once", input);
    assert_eq!(code, 2);
    assert!(log.contains("line 3: invalid type") && log.contains("line 4: the event for"), "{log}");
    assert_eq!(site.summary(), ["a changed", "b\nc created"]);
}

#[test]
fn lines_run_as_they_come_and_the_command_cannot_eat_them() {
    let site = Site::new("cat");
    let mut process = site.start("--stdin");
    let mut input = process.take_input();
    for key in ["a", "b"] {
        writeln!(input, "{key}").unwrap();
        site.wait_for_runs(key, 1);
    }
    assert!(process.terminate().success());
}

#[test]
fn without_once_retries_go_on_after_the_input_ends() {
    let site = Site::new("exit 1");
    let mut process = site.start("--stdin");
    process.take_input().write_all(b"a\n").unwrap();
    site.wait_for_runs("a", 5);
    assert!(process.terminate().success());
}

#[test]
fn once_with_no_input_exits_at_once() {
    for source in ["--stdin --once", "--dir files --once"] {
        assert_eq!(Site::new("").finish(source, "").0, 0);
    }
}

#[test]
fn pretty_json_and_lists_give_their_keys() {
    let site = Site::new("");
    let input =
        "{\n  \"key\": \"a\",\n  \"cause\": \"created\"\n}\n[\n  \"b\",\n  {\"key\": \"c\"}\n]\n[\"d\"]\ne";
    assert_eq!(site.finish("--stdin --once", input).0, 0);
    assert_eq!(site.summary(), ["a created", "b changed", "c changed", "d changed", "e changed"]);
}

#[test]
fn an_entry_that_a_stop_cuts_in_two_is_finished_by_the_next_process_on_that_input() {
    let site = Site::new("");
    let (reader, mut writer) = io::pipe().unwrap();
    let parts = [("a", "a\nshop/"), ("shop/web", "web\n[\n \"b\",\n {\"key\":\n"), ("c", "\"c\"}]\nhalf")];
    for (key, part) in parts {
        let mut command = site.command("--stdin --state state");
        let mut process = Process::start_redirected(&mut command, |it| it.stdin(reader.try_clone().unwrap()));
        writer.write_all(part.as_bytes()).unwrap();
        site.wait_for_runs(key, 1);
        assert!(process.terminate().success());
    }
    let (code, log) = site.finish("--stdin --state state --once", "d");
    assert!(code == 0 && log.contains("another input"), "{log}");
    assert_eq!(site.summary(), ["a changed", "b changed", "c changed", "d changed", "shop/web changed"]);
}

#[test]
fn each_key_of_a_steady_flow_is_saved_or_left_unread_whenever_it_is_stopped() {
    const KEYS: usize = 60_000;
    let site = Site::new("");
    site.write("p.toml", "[dedup]\nsettings = { quiet = '1h' }");
    let (reader, mut writer) = io::pipe().unwrap();
    let start = || {
        let mut command = site.command("--stdin --state state --config p.toml");
        Process::start_redirected(&mut command, |it| it.stdin(reader.try_clone().unwrap()))
    };
    for third in Vec::from_iter((0..KEYS).map(|key| format!("key-{key}\n"))).chunks(KEYS / 3) {
        let mut process = start();
        // More than a pipe holds, so that the process is in the middle of it when this returns.
        writer.write_all(third.concat().as_bytes()).unwrap();
        assert!(process.terminate().success());
    }
    drop(writer);
    let mut last = start();
    last.wait_for_log("the input has ended");
    assert!(last.terminate().success());
    assert_eq!(State::from_bytes(&std::fs::read(site.path("state")).unwrap()).unwrap().len(), KEYS);
}

#[test]
fn a_kill_loses_neither_a_key_nor_half_of_one() {
    let site = Site::new("[ -e go ] || exec sleep 600");
    site.write("p.toml", "workers = 1");
    let (reader, mut writer) = io::pipe().unwrap();
    let start = |options: &str| {
        let mut command = site.command(&format!("--stdin --state state --config p.toml{options}"));
        Process::start_redirected(&mut command, |it| it.stdin(reader.try_clone().unwrap()))
    };
    let mut first = start("");
    writer.write_all(b"a\nb\nshop/").unwrap();
    site.wait_for_runs("a", 1);
    first.kill();
    site.take_summary();
    site.write("go", "");
    writer.write_all(b"web\n").unwrap();
    drop(writer);
    assert!(start(" --once").wait().success());
    let mut runs = site.summary();
    runs.dedup();
    assert_eq!(runs, ["a changed", "b changed", "shop/web changed"]);
    assert!(!site.path("state.stdin").exists());
}

#[test]
fn a_second_ctrl_c_loses_no_key() {
    let site = Site::new("[ -e go ] || exec sleep 600");
    site.write("p.toml", "workers = 1");
    let mut process = site.start("--stdin --state state --config p.toml");
    let mut input = process.take_input();
    input.write_all(b"a\nb\n").unwrap();
    wait_until("a run", || !site.runs().is_empty());
    process.signal(Signal::INT);
    process.wait_for_log("stopping");
    process.signal(Signal::INT);
    assert_eq!(process.wait().code(), Some(130));
    site.take_summary();
    site.write("go", "");
    assert_eq!(site.finish("--stdin --state state --once", "").0, 0);
    assert_eq!(site.summary(), ["a changed", "b changed"]);
}

#[test]
fn half_a_line_from_a_fifo_is_continued_only_if_the_fifo_stayed_open() {
    for (stays_open, rest, key) in [(true, "eb\n", "shop/web"), (false, "blog/db\n", "blog/db")] {
        let site = Site::new("");
        site.fifo("fifo");
        let open = || File::options().read(true).write(true).open(site.path("fifo")).unwrap();
        let _holder = stays_open.then(open);
        for (text, key) in [("a\nshop/w", "a"), (rest, key)] {
            // Only the shell opens it. A child that another test is starting could keep this process's copy open.
            let launcher = ["sh", "-c", r#"exec <>fifo; printf %s "$0" >fifo; exec "$@""#, text];
            let mut process = Process::start(&mut site.command_under(&launcher, "--stdin --state state"));
            site.wait_for_runs(key, 1);
            assert!(process.terminate().success());
        }
        assert_eq!(site.summary(), ["a changed".into(), format!("{key} changed")]);
    }
}
