//! Standard output and standard error, and those who read them or do not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use paceline_test_support::{Process, wait_until};
use rustix::process::Signal;

use crate::site::{PACELINE, Site};

const CODES: &str = r"printf 'a\033]0;title\007 \302\2332J \233 \r\033'; sleep 0.1; printf '[2Jé\tb\n'";
const SPELLED_OUT: &str = "a\\u{1b}]0;title\\u{7} \\u{9b}2J \\x9b \\r\\u{1b}[2Jé\tb";

#[test]
fn a_reader_of_the_log_that_comes_back_after_the_exit_gets_everything() {
    let site = Site::new(r#"seq 20000; seq 20000 >&2"#);
    for key in 0..10 {
        site.write(format!("files/{key}"), "");
    }
    let ((output, output_end), (errors, errors_end)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let mut process = Process::start_redirected(&mut site.command("--dir files --once"), |command| {
        command.stdout(output_end).stderr(errors_end)
    });
    let output = io::read_to_string(output).unwrap();
    assert_eq!(process.wait().code(), Some(0));
    let errors = io::read_to_string(errors).unwrap();
    let sum = |text: &str| text.lines().flat_map(str::parse::<u64>).sum::<u64>();
    assert_eq!([sum(&output), sum(&errors)], [10 * 20_000 * 20_001 / 2; 2]);
    assert_eq!(errors.matches("succeeded").count(), 10);
}

/// More than the queue of an output holds.
const BYTES: usize = 40_000_000;

/// Starts one run that prints `bytes`, and returns once paceline is waiting for them to be read.
fn start_unread(options: &str, bytes: usize) -> (Site, Process, io::PipeReader) {
    let site = Site::new(&format!("head -c {} /dev/zero; echo", bytes - 1));
    site.write("files/a", "");
    let (output, output_end) = io::pipe().unwrap();
    let process = Process::start_redirected(&mut site.command(options), |it| it.stdout(output_end));
    process.wait_for_log("waiting for standard output to be read");
    (site, process, output)
}

fn count(mut output: io::PipeReader) -> usize {
    io::copy(&mut output, &mut io::sink()).unwrap() as usize
}

#[test]
fn a_reader_of_standard_output_that_pauses_loses_nothing() {
    let (_site, mut process, output) = start_unread("--dir files --once", BYTES);
    assert_eq!(count(output), BYTES);
    assert_eq!(process.wait().code(), Some(0));
}

#[test]
fn unread_standard_output_holds_up_no_stop_and_what_that_drops_is_counted() {
    let (_site, mut process, output) = start_unread("--dir files", BYTES);
    assert!(process.terminate().success());
    let log = process.log();
    let dropped: usize = log.split_once("dropped ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert_eq!(count(output) + dropped, BYTES);
}

#[test]
fn once_is_not_done_until_its_standard_output_is_written() {
    let (_site, mut process, output) = start_unread("--dir files --once", 2_000_000);
    assert_eq!(process.terminate().code(), Some(143));
    assert_eq!(count(output), 2_000_000);
}

#[test]
fn once_fails_if_standard_output_is_lost_but_not_if_only_the_log_is() {
    let site = Site::new("echo data");
    site.write("files/a", "");
    let full = || File::options().write(true).open("/dev/full").unwrap();
    let once = || site.command("--dir files --once");
    let done = once().stdout(full()).output().unwrap();
    assert_eq!(done.status.code(), Some(2));
    assert!(String::from_utf8(done.stderr).unwrap().contains("cannot write to standard output: No space"));
    assert_eq!(once().stdout(full()).stderr(full()).status().unwrap().code(), Some(2));
    assert_eq!(once().stderr(full()).output().unwrap().status.code(), Some(0));
}

#[test]
fn past_its_limit_unread_standard_error_is_dropped_and_the_runs_go_on() {
    let site = Site::new(&format!("yes {} | head -c {BYTES} >&2; echo done", "x".repeat(999)));
    site.write("files/a", "");
    let (errors, errors_end) = io::pipe().unwrap();
    let mut process =
        Process::start_redirected(&mut site.command("--dir files --once"), |it| it.stderr(errors_end));
    process.wait_for_log("done");
    assert!(io::read_to_string(errors).unwrap().contains("bytes of standard error"));
    assert_eq!(process.wait().code(), Some(0));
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
