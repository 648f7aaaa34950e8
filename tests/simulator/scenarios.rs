//! The behaviour of the queue and the standard policies, as scenario files state it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use paceline_sim::Scenario;
use paceline_test_support::in_repository;

use crate::support::runs;

fn files_in(folder: &str) -> Vec<PathBuf> {
    let paths = in_repository(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect()
}

fn all_pass(folder: &str) {
    let files = files_in(folder);
    let complaint = |path: &PathBuf| match Scenario::load(path).and_then(|scenario| scenario.run()) {
        Ok(report) if report.to_string().contains("\nok: ") => None,
        Ok(report) => Some(report.to_string()),
        Err(error) => Some(format!("{}: {error}", path.display())),
    };
    let complaints: Vec<_> = files.iter().filter_map(complaint).collect();
    assert!(!files.is_empty() && complaints.is_empty(), "{}", complaints.join("\n\n"));
}

#[test]
fn the_pacing_scenarios_pass() {
    all_pass("tests/scenarios");
}

#[test]
fn the_incident_scenarios_pass() {
    all_pass("tests/scenarios/incidents");
}

#[test]
fn the_quota_scenarios_pass() {
    all_pass("tests/scenarios/quota");
}

#[test]
fn the_balance_scenarios_pass() {
    all_pass("tests/scenarios/balance");
}

/// Jitter, random picks, a quota's line, and every action that walks over all keys.
const EVERYTHING: &str = r#"
    duration = "40s"
    workers = 3
    backoff = { policy = "exponential", settings = { base = "2s", resync = "15s" } }
    limit = { policy = "rate", settings = { per_group = { every = "20ms", burst = 3 } } }
    balance = { policy = "ewma" }
    quota.api = { policy = "rate", settings = { overall = { every = "100ms" }, per_key = { every = "200ms" } } }
    endpoints = [{ address = "one" }, { address = "two" }, { address = "three" }]
    events = [
      { key = "a/{n}", cause = "created", count = 150, every = "3ms" },
      { key = "b/{n}", cause = "listed", count = 100 },
      { key = "{n}/c", cause = "created", count = 50 },
    ]
    reconciler = [
      { keys = "*1", outcome = "failed", takes = "30ms", calls = [{ quota = "api", subject = "{group}" }] },
      { keys = "*2", outcome = "throttled", hint = "3s", echo = { cause = "status" } },
      { keys = "*3", calls = [{ quota = "api" }], takes = "70ms" },
      { takes = "10ms" },
    ]
    actions = [
      { at = "2s", swap.limit = { policy = "rate", settings = { per_group = { every = "10ms" } } } },
      { at = "8s", swap.backoff = { policy = "exponential", settings = { base = "1s", max = "4s" } } },
      { at = "15s", release = "*" },
      { at = "16s", restart = true },
      { at = "18s", swap.quota.api = { policy = "rate", settings = { overall = { every = "50ms" } } } },
      { at = "25s", restart = true, endpoints = [{ address = "two" }, { address = "four" }] },
    ]
"#;

#[test]
fn a_seed_decides_every_run() {
    let scenario = Scenario::parse(EVERYTHING).unwrap();
    let first = runs(&scenario);
    assert!(first.len() > 1000);
    assert!(first == runs(&scenario), "the same seed gave other runs");
    assert!(first != runs(&scenario.seed(1)), "another seed gave the same runs");
}

#[test]
fn runs_come_in_start_order_and_never_overlap_or_outnumber_the_workers() {
    let runs = runs(&Scenario::parse(EVERYTHING).unwrap());
    assert!(runs.is_sorted_by_key(|run| run.start()));
    let mut going = BTreeSet::<(Duration, &str)>::new();
    for run in &runs {
        going.retain(|(end, _)| *end > run.start());
        assert!(
            going.len() < 3 && going.iter().all(|(_, key)| *key != run.key()),
            "{run:?} beside {going:?}"
        );
        going.insert((run.end(), run.key()));
    }
}
