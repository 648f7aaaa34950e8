//! No change of policy, and no restart, gives back what a quota has granted.

use std::time::Duration;

use paceline::Outcome;
use paceline::config::{Config, QuotaConfig};
use paceline::internals::Instant;
use paceline::quota::Quotas;

use crate::bench::{Bench, FIRST, wall};
use crate::support::{SECOND, api, assert_says, bucket, busiest, config, table};

fn window(settings: &str) -> String {
    table("api", "window", settings)
}

/// Ways to say "five an hour" for a single subject.
fn five_an_hour() -> Vec<String> {
    let rate = |scope| table("api", "rate", &format!("{scope} = {{ every = '1h', burst = 5 }}"));
    let chain = (table("api", "breaker", "") + &window("count = 5, per = '1h'"))
        .replace("[quota.api]", "[[quota.api]]");
    let windows =
        ["all", "group", "key"].map(|scope| window(&format!("count = 5, per = '1h', scope = '{scope}'")));
    windows.into_iter().chain(["overall", "per_group", "per_key"].map(rate)).chain([chain]).collect()
}

#[test]
fn any_policy_is_charged_with_what_any_other_granted_by_a_swap_a_removal_or_a_restart() {
    let want = api().subject("shop/web");
    for (old, new) in
        five_an_hour().iter().flat_map(|old| five_an_hour().into_iter().map(move |new| (old, new)))
    {
        let mut bench = Bench::new(old);
        (0..3).for_each(|_| assert!(bench.run("a", want.clone())));
        bench.run_until(60.0);

        let mut restarted = Bench::starting_at(Instant::from_nanos(1 << 50), &config(&new));
        restarted.ledger.restore(restarted.now, wall(70), &bench.ledger.save(bench.now, wall(60)));
        assert_eq!(restarted.drain(&want), 2, "a restart from {old} to {new}");

        bench.apply(FIRST, &new);
        assert!(bench.run("a", want.clone()));
        bench.apply(FIRST, "");
        bench.apply(FIRST, old);
        assert_eq!(bench.drain(&want), 1, "from {old} to {new} and back");
    }
}

#[test]
fn a_quota_that_is_not_defined_at_a_restart_is_remembered_until_it_is() {
    let mut bench = Bench::new(&bucket("api", "1h", 5));
    assert_eq!(bench.drain(&api()), 5);
    for _ in 0..2 {
        let saved = bench.ledger.save(bench.now, wall(0));
        bench = Bench::new("");
        bench.ledger.restore(bench.now, wall(0), &saved);
    }
    bench.apply(FIRST, &bucket("api", "1h", 6));
    assert_eq!(bench.drain(&api()), 1);
}

#[test]
fn a_longer_window_counts_the_calls_that_the_shorter_one_had_forgotten() {
    let mut bench = Bench::new(&window("count = 2, per = '10s'"));
    for key in 0..6 {
        bench.run(&key.to_string(), api());
    }
    bench.run_until(100.0);
    bench.apply(FIRST, &window("count = 3, per = '1h'"));
    bench.served.clear();
    ["a", "b", "c"].iter().for_each(|key| _ = bench.run(key, api()));
    bench.run_until(4000.0);
    assert_eq!(bench.story(), "a@3610 b@3620 c@3620");
}

#[test]
fn a_looser_policy_applies_at_once_and_a_retry_after_outlasts_new_settings() {
    let mut bench = Bench::new(&window("count = 5, per = '1h'"));
    assert_eq!(bench.drain(&api()), 5);
    bench.run_until(10.0);
    bench.apply(FIRST, &bucket("api", "1s", 5));
    let pass = bench.take(api()).unwrap();
    assert_eq!(bench.drain(&api()), 4);

    bench.report(pass, Outcome::Throttled, Some(SECOND * 600));
    bench.apply(FIRST, &table("api", "rate", "per_key = { every = '1d', burst = 50 }"));
    assert_eq!(bench.drain(&api()), 0);
    bench.run_until(610.0);
    assert_eq!(bench.drain(&api()), 40);
}

#[test]
fn a_call_that_is_dearer_than_the_new_burst_empties_it_and_one_scope_hides_no_call_from_another() {
    let mut bench = Bench::new(&bucket("api", "1h", 100));
    drop(bench.take(api().subject("a").cost(30)).unwrap());
    let both = "overall = { every = '1h', burst = 33 }, per_key = { every = '1h', burst = 2 }";
    bench.apply(FIRST, &table("api", "rate", both));
    assert_eq!(["a", "b", "c"].map(|subject| bench.drain(&api().subject(subject))), [0, 2, 1]);
}

#[test]
fn a_bound_that_all_the_policies_share_holds_over_random_changes_and_restarts() {
    let own = window("count = 20, per = '10m'").replace("[quota.api]", "[[quota.api]]");
    let policies = [
        window("count = 20, per = '10m'"),
        window("count = 20, per = '11m', scope = 'key'"),
        window("count = 19, per = '10m', scope = 'group'"),
        format!("{}{own}", own.replace("10m", "1s")),
    ];
    let mut random = fastrand::Rng::with_seed(12);
    let (mut bench, mut calls) = (Bench::new(&policies[0]), Vec::new());
    for step in 1..400 {
        let second = step * 20;
        bench.run_until(second as f64);
        match random.u8(..8) {
            0 | 1 => bench.apply(FIRST, random.choice(&policies).unwrap()),
            2 => {
                let saved = bench.ledger.save(bench.now, wall(second));
                bench.ledger = Default::default();
                bench.apply(FIRST, random.choice(&policies).unwrap());
                bench.ledger.restore(bench.now, wall(second), &saved);
            }
            _ => {}
        }
        let admitted = (0..random.u8(..6)).filter(|_| bench.take(api().subject("a/b")).is_ok()).count();
        calls.extend(std::iter::repeat_n(Duration::from_secs(second), admitted));
    }
    assert_eq!(busiest(&calls, SECOND * 600), 20);
    assert!(calls.len() > 230, "{} calls, where about 260 fit", calls.len());
}

#[test]
fn apply_refuses_a_config_that_is_out_of_range() {
    let mut config = Config::default();
    config.quotas.insert("api".into(), QuotaConfig::new([]));
    let quotas = Quotas::new();
    assert_says(quotas.apply(&config).unwrap_err(), "quota.api: takes from 1 to 16 policies, not 0");
    assert!(quotas.status().is_empty());
}
