//! `paceline simulate`, through the binary.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use paceline_test_support::in_repository;
use serde_json::json;

use crate::support::Desk;

#[test]
fn jsonl_has_every_run_in_start_order_and_then_a_summary() {
    let scenario = r#"duration = "10s"
        events = [{ key = "a \"b\"", cause = "created", at = "1099900us" }, { key = "-c", cause = "listed", at = "2s" }]
        reconciler = [{ keys = "a*", takes = "1h", outcome = "failed", error = "$(oops)" }]
        actions = [{ at = "2s", endpoints = [{ address = "one" }] }]
        expect = [{ min_runs = 3 }]"#;
    let done = Desk::new().write("s.toml", scenario).paceline("simulate s.toml --format jsonl");
    let [long, short, summary] = &done.json_lines()[..] else { panic!("{}{}", done.stdout, done.stderr) };
    let wanted = json!({
        "type": "run", "key": "a \"b\"", "start": 1.0999, "end": 3601.0999, "outcome": "failed", "endpoint": null,
        "why": "event", "cause": "created", "failures": 0, "error": "$(oops)",
    });
    assert_eq!(*long, wanted);
    assert_eq!((&short["key"], &short["endpoint"]), (&json!("-c"), &json!("one")));
    assert_eq!((&summary["type"], &summary["runs"]), (&json!("summary"), &json!(2)));
    assert_eq!(done.code, 1);
    assert!(done.stderr.contains("line 5, all runs: expected at least 3 runs, but got 2"), "{}", done.stderr);
}

#[test]
fn json_is_the_summary_alone() {
    let desk = Desk::new();
    desk.write(
        "s.toml",
        "duration = '1s'\nevents = [{ key = 'a', cause = 'created' }]\nexpect = [{ min_runs = 2 }]",
    );
    let [json, jsonl] =
        ["json", "jsonl"].map(|format| desk.paceline(&format!("simulate s.toml --format {format}")));
    assert_eq!((json.code, &json.json_lines()[..]), (1, &jsonl.json_lines()[1..]));
}

#[test]
fn the_same_seed_gives_the_same_bytes_however_the_file_was_saved() {
    let text = fs::read_to_string(in_repository("tests/scenarios/polling-spreads-out.toml")).unwrap();
    let desk = Desk::new();
    desk.write("unix.toml", &text).write("windows.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let [unix, windows, reseeded] = ["unix.toml", "windows.toml", "unix.toml --seed 1"]
        .map(|arguments| desk.paceline(&format!("simulate --format jsonl {arguments}")));
    assert_eq!((unix.code, unix.stdout.lines().count(), unix.stderr.as_str()), (0, 2001, ""));
    assert!(unix.stdout == windows.stdout);
    assert!(unix.stdout.lines().nth(1500) != reseeded.stdout.lines().nth(1500));
}

#[test]
fn runs_stream_and_a_reader_that_leaves_ends_the_simulation() {
    let desk = Desk::new();
    let century = r#"duration = "36500d"
        events = [{ key = "a", cause = "created" }]
        reconciler = [{ hint = "1s" }]"#;
    desk.write("s.toml", century);
    let mut child = desk.command("simulate s.toml --format jsonl").stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.starts_with(r#"{"type":"run","key":"a","start":0.0,"#), "{first}");
    assert!(child.wait().unwrap().success());
}

#[test]
fn bad_input_exits_2_and_harms_no_file() {
    let desk = Desk::new();
    desk.write("s.toml", "duration = 60\n");
    desk.paceline("simulate s.toml").assert_refused("s.toml:1:12: duration: a duration needs a unit");
    desk.paceline("simulate missing.toml").assert_refused("missing.toml: cannot read it");
    desk.paceline("simulate s.toml --html nowhere/page.html").assert_refused("there is no folder nowhere");
    desk.paceline("simulate s.toml --html ./s.toml").assert_refused("would overwrite an input");
    assert_eq!(fs::read(desk.path("s.toml")).unwrap(), b"duration = 60\n");
}

#[test]
fn the_manuals_example_prints_what_the_manual_shows() {
    let manual = fs::read_to_string(in_repository("docs/simulate.md")).unwrap();
    let block = |kind: &str| manual.split("```").find_map(|block| block.strip_prefix(kind)).unwrap();
    let done = Desk::new().write("outage.toml", block("toml\n")).paceline("simulate outage.toml");
    assert_eq!((done.code, done.stdout.as_str()), (0, block("text\n")));
}
