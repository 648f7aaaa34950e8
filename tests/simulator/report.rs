//! What a scenario's report says.

use std::ops::ControlFlow;

use paceline_sim::{Error, Report, Scenario};

/// Runs at 0s, 10s and 30s.
const THREE_FAILURES: &str = r#"duration = "1m"
    backoff = { policy = "exponential", settings = { base = "10s", jitter = 0 } }
    events = [{ key = "a/x", cause = "created", at = "0s" }]
    reconciler = [{ outcome = "failed", error = "no route" }]
"#;

fn report(text: &str) -> Report {
    Scenario::parse(text).unwrap().run().unwrap()
}

#[test]
fn each_kind_of_unmet_expectation_is_explained() {
    let explained = [
        (r#"starts = ["0s", "11s", "30s"]"#, "all runs: expected run 2 at 11s, but it started at 10s"),
        (r#"starts = ["0s", "10s"]"#, "all runs: expected 2 runs, but another started at 30s"),
        (r#"starts = ["0s", "10s", "30s", "50s"]"#, "all runs: expected run 4 at 50s, but it never started"),
        ("keys = 'a/*'\nmin_runs = 4", "runs of a/*: expected at least 4 runs, but got 3"),
        ("outcome = 'failed'\nmax_runs = 1", "failed runs: expected at most 1 run, but got 3"),
        ("until = '31s'\nmin_runs = 2\nmax_runs = 2", "runs before 31s: expected exactly 2 runs, but got 3"),
    ];
    for (table, explanation) in explained {
        let report = report(&format!("{THREE_FAILURES}[[expect]]\n{table}"));
        assert!(!report.passed());
        assert_eq!(report.unmet(), [format!("line 5, {explanation}. The starts were 0s, 10s, 30s")]);
    }
}

#[test]
fn from_is_inclusive_and_until_is_exclusive() {
    let report =
        report(&format!("{THREE_FAILURES}expect = [{{ from = '10s', until = '30s', starts = ['10s'] }}]"));
    assert!(report.passed(), "{report}");
}

#[test]
fn one_key_is_shown_run_by_run() {
    let text = report(THREE_FAILURES).to_string();
    let lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let timeline = format!("a/x x{}x{}x{} 3 runs", "·".repeat(9), "·".repeat(19), "·".repeat(29));
    for wanted in [&timeline, "30s 20s 0s a/x retry failed no route", "keys failing at the end: 1"] {
        assert!(lines.iter().any(|line| line == wanted), "{wanted:?} is not in\n{text}");
    }
}

#[test]
fn ten_thousand_keys_fit_on_a_screen_with_the_busiest_first() {
    let text = report(
        r#"duration = "1m"
        events = [{ key = "shop/{n}", cause = "listed", count = 10000 }]
        reconciler = [{ keys = "shop/7777", outcome = "failed" }, { takes = "10ms" }]"#,
    )
    .to_string();
    assert!(text.lines().count() <= 24 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert!(text.lines().find(|line| line.starts_with("shop/")).unwrap().starts_with("shop/7777 "), "{text}");
    assert!(text.contains("9,992 other keys"), "{text}");
}

#[test]
fn keys_and_errors_cannot_command_a_terminal() {
    let text = report(
        r#"duration = "1ms"
        endpoints = [{ address = "\u001b[1A" }]
        events = [{ key = "\u001b[2J\n", cause = "created" }]
        reconciler = [{ outcome = "failed", error = "\u001b]0;title\u0007" }]
        expect = [{ keys = "\u001b*", max_runs = 0 }]"#,
    )
    .to_string();
    assert!(text.contains(r"\u{1b}[2J\n") && text.contains(r"\u{1b}]0;title"), "{text}");
    assert!(text.chars().all(|character| character == '\n' || !character.is_control()), "{text:?}");
}

#[test]
fn what_a_controller_would_log_becomes_a_warning() {
    let report = report(
        r#"duration = "1ms"
        max_keys = 1
        quota.api = { policy = "rate", settings = { overall = { every = "1s", burst = 5 } } }
        events = [{ key = "{n}", cause = "created", count = 3 }]
        reconciler = [{ calls = [{ quota = "api", cost = 6 }] }]"#,
    );
    let [take, event] = report.warnings() else { panic!("{report}") };
    assert!(take.contains(r#"quota "api" can never admit a cost of 6"#), "{take}");
    assert!(event.starts_with("an event was refused 2 times") && event.contains("max_keys"), "{event}");
}

#[test]
fn the_caller_can_stop_a_simulation() {
    let mut seen = 0;
    let result = Scenario::parse(THREE_FAILURES).unwrap().run_with(|_| {
        seen += 1;
        ControlFlow::Break(())
    });
    assert!(matches!(result, Err(Error::Stopped)) && seen == 1);
}

#[test]
fn a_policy_that_traps_is_named_even_after_it_was_swapped_out() {
    let trapping = include_str!("../guests/bare.wat").replace("(; IN_DECISION ;)", "unreachable");
    let files = [("mine.wasm".into(), wat::parse_str(trapping).unwrap())].into();
    let scenario = r#"duration = "1m"
        backoff = { policy = "mine.wasm" }
        events = [{ key = "a/x", cause = "created" }]
        reconciler = [{ until = "1ms", outcome = "failed" }]
        actions = [{ at = "50s", swap.backoff = { policy = "exponential" } }]
        expect = [{ outcome = "succeeded", min_runs = 1 }]"#;
    let report = Scenario::parse_with(scenario, &files).unwrap().run().unwrap();
    let [warning] = report.warnings() else { panic!("{report}") };
    assert!(report.passed() && warning.starts_with("the backoff policy mine.wasm faulted"), "{report}");
}
