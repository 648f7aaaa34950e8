//! Replays of what `paceline run --record` wrote, on the real clock.

use std::io::Write;

use paceline::trace::internals::{Record, read};
use paceline_test_support::{Process, wait_until};
use serde_json::Value;

use crate::support::Desk;

const POLICIES: &str = r#"backoff = { settings = { base = "200ms", jitter = 0, max_attempts = 4 } }"#;
/// The pause before each run of a key that always fails.
const PAUSES: [f64; 4] = [0.0, 0.2, 0.4, 0.8];

fn start(desk: &Desk, options: &str) -> Process {
    desk.write("a.toml", POLICIES);
    let mut command = desk.command(&format!("run --config a.toml --stdin --record trace {options} sh -c"));
    Process::start(command.arg(r#"test "$PACELINE_KEY" = good"#))
}

fn runs<'a>(lines: &'a [Value], side: &str, key: &str) -> Vec<(f64, f64, &'a str)> {
    let of_key = lines.iter().filter(|line| line["side"] == side && line["key"] == key);
    let seconds = |time: &Value| time.as_f64().unwrap();
    of_key
        .map(|run| (seconds(&run["start"]), seconds(&run["end"]), run["outcome"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_replay_differs_from_its_recording_only_by_the_controllers_lateness() {
    let desk = Desk::new();
    let mut process = start(&desk, "--once --");
    process.take_input().write_all(b"good\nbad\n").unwrap();
    assert_eq!(process.wait().code(), Some(1));

    let lines = desk.paceline("replay trace --config a.toml --format jsonl --extend 1h").json_lines();
    let failures = |side: &str| {
        let runs = lines.iter().filter(|line| line["side"] == side && line["key"] == "bad");
        runs.map(|run| run["failures"].as_u64()).collect::<Vec<_>>()
    };
    assert_eq!(failures("recorded"), [None; 4]);
    assert_eq!(failures("config"), [0, 1, 2, 3].map(Some));
    for (key, count) in [("good", 1), ("bad", 4)] {
        let (recorded, replayed) = (runs(&lines, "recorded", key), runs(&lines, "config", key));
        assert_eq!((recorded.len(), replayed.len()), (count, count), "{lines:#?}");
        for (index, (real, copy)) in recorded.iter().zip(&replayed).enumerate() {
            assert_eq!(copy.2, real.2);
            // However late a busy machine made the real run, the copy has the length of a real one, and
            // follows the one before by just the policy's pause.
            assert!(recorded.iter().any(|real| (real.1 - real.0 - (copy.1 - copy.0)).abs() < 1e-6));
            match index.checked_sub(1) {
                None => assert!(copy.0 <= real.0),
                Some(before) => {
                    assert!((copy.0 - replayed[before].1 - PAUSES[index]).abs() < 1e-6, "{replayed:?}");
                    assert!(real.0 - recorded[before].1 > PAUSES[index] - 1e-6, "{recorded:?}");
                }
            }
        }
    }
}

#[test]
fn a_trace_can_be_replayed_while_it_grows_and_after_a_kill() {
    let desk = Desk::new();
    let mut process = start(&desk, "--");
    let mut input = process.take_input();
    input.write_all(b"good\n").unwrap();
    wait_until("the run to reach the trace", || {
        let mut ran = false;
        read(&desk.path("trace"), |record| ran |= matches!(record, Record::Run { .. })).is_ok() && ran
    });
    let growing = desk.paceline("replay trace --config a.toml --format json");
    process.kill();
    let killed = desk.paceline("replay trace --config a.toml --format json");
    assert_eq!(growing.stdout, killed.stdout);
    let summary = &killed.json_lines()[0];
    assert!(summary["recorded"]["runs"] == 1 && summary["config"]["runs"] == 1, "{summary}");
    assert!(summary["warnings"][0].as_str().unwrap().contains("still running, or was killed"), "{summary}");
}
