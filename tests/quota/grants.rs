//! Grants that wait for their keys.

use std::time::Duration;

use paceline::Outcome;
use paceline::quota::Quota;

use crate::bench::{Bench, FIRST, caller};
use crate::support::{SECOND, api, bucket, busiest, table};

fn with_line(policy_file: &str, keys: &[&str]) -> Bench {
    let mut bench = Bench::new(policy_file);
    keys.iter().for_each(|key| _ = bench.run(key, api()));
    bench
}

#[test]
fn a_grant_that_is_used_late_counts_from_its_use() {
    let mut bench = with_line(&table("api", "window", "count = 1, per = '10s'"), &["a", "b", "c"]);
    assert_eq!(bench.stall_until(14.0), ["b"]);
    bench.run_again("b");
    bench.run_until(60.0);
    assert_eq!(bench.story(), "a@0 b@14 c@24");
}

#[test]
fn however_late_the_workers_are_the_calls_keep_to_the_window() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let policy_file = table("api", "window", "count = 5, per = '10s'") + &bucket("other", "1s", 3);
        let (mut bench, mut due) = (Bench::new(&policy_file), Vec::new());
        for number in 0..60 {
            let other = random.bool().then(|| Quota::named("other"));
            bench
                .run(&number.to_string(), api().subject(random.u8(..3).to_string()).into_iter().chain(other));
        }
        let mut second = 0.0;
        while bench.served.len() < 60 {
            assert!(second < 10_000.0, "seed {seed}: the line is stuck after {}", bench.story());
            second += [0.1, 1.0, 4.0, 40.0][random.usize(..4)];
            bench.ledger.set_busy(bench.now, FIRST, random.bool());
            due.extend(bench.stall_until(second));
            random.shuffle(&mut due);
            for key in due.split_off(random.usize(..=due.len())) {
                bench.run_again(&key);
            }
        }
        let times: Vec<_> = bench.served.iter().map(|(_, at)| *at).collect();
        assert_eq!(busiest(&times, SECOND * 10), 5, "seed {seed}");
        assert!(bench.ledger.status().iter().all(|quota| quota.waiting + quota.held == 0), "seed {seed}");
    }
}

#[test]
fn a_grant_that_its_run_does_not_use_passes_on_at_once() {
    let mut bench = with_line(&bucket("api", "1m", 1), &["a", "b", "c"]);
    assert_eq!(bench.stall_until(61.0), ["b"]);
    bench.ledger.settle(bench.now, &caller("b"), false);
    bench.run_until(61.0);
    assert_eq!(bench.story(), "a@0 c@61");
}

#[test]
fn a_grant_that_nobody_comes_for_lapses_and_its_key_keeps_its_place() {
    let mut bench = with_line(&bucket("api", "1m", 1), &["a", "b", "c", "d"]);
    assert_eq!(bench.advance(70.0, |key| key != "b"), ["b"]);
    assert!(!bench.run_again("b"));
    bench.run_until(200.0);
    assert_eq!(bench.story(), "a@0 c@65 b@125 d@185");
    assert_eq!(bench.status().lapsed, 1);
}

#[test]
fn a_controller_with_no_free_worker_is_sent_no_more_and_holds_up_no_other() {
    let mut bench = Bench::new(&bucket("api", "1s", 1));
    (0..100).for_each(|number| _ = bench.run(&number.to_string(), api()));
    bench.run("2/x", api());
    bench.ledger.set_busy(bench.now, FIRST, true);
    assert_eq!(bench.advance(50.0, |key| key == "2/x"), ["1"]);
    assert_eq!(bench.story(), "0@0 2/x@6");
    assert!(bench.policy_calls() < 20, "{}", bench.policy_calls());

    assert!(bench.run_again("1"));
    bench.run_until(200.0);
    assert_eq!((bench.served.len(), bench.runs), (101, 201));
}

#[test]
fn a_429_stops_a_key_that_already_holds_its_grant() {
    let mut bench = Bench::new(&bucket("api", "1s", 1));
    let pass = bench.take(api()).unwrap();
    bench.run("b", api());
    assert_eq!(bench.stall_until(1.0), ["b"]);
    bench.report(pass, Outcome::Throttled, Some(Duration::from_secs(60)));
    assert!(!bench.run_again("b"));
    bench.run_until(100.0);
    assert_eq!(bench.story(), "b@61");
}

#[test]
fn a_breaker_lets_one_of_the_line_probe_and_the_rest_follow_its_success() {
    let mut bench = Bench::new(&table("api", "breaker", "failures = 1, open_for = '10s'"));
    let pass = bench.take(api()).unwrap();
    bench.report(pass, Outcome::Failed, None);
    ["a", "b", "c"].iter().for_each(|key| _ = bench.run(key, api()));
    assert_eq!(bench.stall_until(12.0), ["a"]);
    bench.run_again("a");
    bench.run_until(12.0);
    assert_eq!(bench.story(), "a@12 b@12 c@12");
}

#[test]
fn permits_that_are_out_and_grants_that_are_held_both_count_as_running() {
    let mut bench = Bench::new(&table("api", "rate", "max_running_per_group = 1"));
    let pass = bench.take(api()).unwrap();
    ["a", "b"].iter().for_each(|key| _ = bench.run(key, api()));
    bench.run_until(1.0);
    bench.ledger.report(bench.now, pass, None);
    assert_eq!(bench.stall_until(2.0), ["a"]);
    bench.run_again("a");
    bench.run_until(2.0);
    assert_eq!(bench.story(), "a@2 b@2");
}
