//! Who is served when.

use paceline::Outcome;
use paceline::quota::{Quota, TakeError};

use crate::bench::{Bench, FIRST, caller};
use crate::support::{SECOND, api, assert_says, bucket, table};

fn both() -> [Quota; 2] {
    [Quota::named("a"), Quota::named("b")]
}

#[test]
fn the_line_goes_oldest_first_and_a_newcomer_goes_last() {
    let mut bench = Bench::new(&bucket("api", "1s", 1));
    for key in ["a", "b", "c"] {
        bench.run(key, api());
    }
    let woken = bench.stall_until(1.5);
    assert_eq!(woken, ["b"]);
    assert!(!bench.run("new", api()), "the token is b's");
    assert!(bench.take(api()).unwrap_err().is_refusal());
    bench.run_again("b");
    bench.run_until(10.0);
    assert_eq!(bench.story(), "a@0 b@1.5 c@2.5 new@3.5");
}

#[test]
fn cheap_calls_do_not_starve_a_dear_one() {
    let mut bench = Bench::new(&bucket("api", "1s", 5));
    bench.run("first", api().cost(5));
    bench.run("dear", api().cost(5));
    bench.run_until(2.0);
    bench.run("cheap", api());
    bench.run_until(10.0);
    assert_eq!(bench.story(), "first@0 dear@5 cheap@6");
}

#[test]
fn a_dear_call_that_goes_away_leaves_no_pause_behind() {
    let mut bench = Bench::new(&bucket("api", "1h", 5));
    bench.run("first", api().cost(3));
    assert!(bench.take(api().cost(5)).is_err());
    assert!(bench.run("cheap", api()));
    bench.run("dear", api().cost(5));
    assert!(bench.take(api().cost(5)).is_err());
    assert!(!bench.run("behind", api()));
    bench.run_until(1.0);
    bench.ledger.forget(bench.now, &caller("dear"));
    bench.run_until(1.0);
    assert_eq!(bench.story(), "first@0 cheap@0 behind@1");
}

#[test]
fn a_subject_or_a_group_that_is_out_of_tokens_blocks_no_other() {
    let settings =
        "overall = { every = '1s' }, per_group = { every = '1h', burst = 2 }, per_key = { every = '1h' }";
    let mut bench = Bench::new(&table("api", "rate", settings));
    for (key, subject) in [("1", "a/x"), ("2", "a/x"), ("3", "a/y"), ("4", "a/z"), ("5", "b/x")] {
        bench.run(key, api().subject(subject));
    }
    bench.run_until(60.0);
    assert_eq!(bench.story(), "1@0 3@1 5@2");
    let holdup = bench.ledger.waits_for(bench.now, &caller("2")).unwrap();
    assert_eq!(
        (holdup.detail.as_str(), holdup.left),
        ("quota api (a/x): api is paused", Some(SECOND * 3540))
    );
}

#[test]
fn a_refused_take_charges_none_of_its_quotas() {
    let mut bench = Bench::new(&(bucket("a", "1h", 3) + &bucket("b", "1h", 1)));
    assert!(bench.take(both()).is_ok());
    for _ in 0..10 {
        assert!(matches!(bench.take(both()), Err(TakeError::Refused { quota, .. }) if quota == "b"));
    }
    bench.run("waits for b", both());
    assert_eq!(bench.drain(&Quota::named("a")), 2);
}

#[test]
fn takes_that_name_quotas_in_opposite_orders_all_get_through() {
    let mut bench = Bench::new(&(bucket("a", "1s", 1) + &bucket("b", "1s", 1)));
    bench.run("1", both());
    bench.run("2", both().into_iter().rev());
    bench.run("3", both());
    bench.run_until(10.0);
    assert_eq!(bench.story(), "1@0 2@1 3@2");
}

#[test]
fn a_take_from_two_quotas_is_not_starved_by_takes_from_each() {
    let mut bench = Bench::new(&(bucket("a", "1m", 1) + &bucket("b", "1m", 1)));
    bench.run("a0", Quota::named("a"));
    bench.run_until(30.0);
    bench.run("b0", Quota::named("b"));
    bench.run("both", both());
    for number in 1..100 {
        bench.run(&format!("a{number}"), Quota::named("a"));
        bench.run(&format!("b{number}"), Quota::named("b"));
    }
    bench.run_until(300.0);
    assert_says(bench.story(), "both@");
}

#[test]
fn a_run_that_takes_twice_gets_both_in_the_end() {
    let mut bench = Bench::new(&(bucket("a", "1s", 1) + &bucket("b", "1s", 1)));
    bench.run("b0", Quota::named("b"));
    let run = |bench: &mut Bench| {
        let taken =
            both().into_iter().all(|quota| bench.ledger.take(bench.now, Some(&caller("two")), quota).is_ok());
        bench.ledger.settle(bench.now, &caller("two"), !taken);
        taken
    };
    assert!(!run(&mut bench));
    for number in 1..50 {
        bench.run(&format!("a{number}"), Quota::named("a"));
        bench.run(&format!("b{number}"), Quota::named("b"));
    }
    let done = (1..40)
        .any(|tick| !bench.advance(f64::from(tick) / 4.0, |key| key != "two").is_empty() && run(&mut bench));
    assert!(done, "{}", bench.story());
}

#[test]
fn waiting_keys_cost_runs_and_policy_calls_in_proportion() {
    let per_key = |name, every| table(name, "rate", &format!("per_key = {{ every = '{every}' }}"));
    type Wants = fn(usize) -> Vec<Quota>;
    let shapes: [(String, Wants); 4] = [
        (bucket("api", "1s", 1), |_| vec![api()]),
        (bucket("api", "1s", 1), |number| vec![api().subject(number.to_string())]),
        (per_key("api", "1s"), |number| vec![api().subject((number % 7).to_string())]),
        (bucket("a", "900ms", 1) + &per_key("b", "1s") + &per_key("c", "1m"), |number| {
            both().into_iter().chain(Quota::named("c").subject((number / 2).to_string())).collect()
        }),
    ];
    for (policy_file, wants) in shapes {
        let (mut bench, keys) = (Bench::new(&policy_file), 600);
        (0..keys).for_each(|number| _ = bench.run(&number.to_string(), wants(number)));
        bench.run_until(3000.0);
        assert_eq!(bench.served.len(), keys);
        assert!(bench.runs < 2 * keys, "{} runs under {policy_file}", bench.runs);
        let calls = bench.policy_calls() as usize / wants(0).len();
        assert!(calls < 10 * keys, "{calls} calls under {policy_file}");
    }
}

#[test]
fn a_new_policy_ends_every_pause_and_a_long_line_drains_in_proportion() {
    let mut bench = Bench::new(&bucket("api", "1h", 1));
    (0..1500).for_each(|number| _ = bench.run(&number.to_string(), api()));
    bench.run_until(1.0);
    bench.apply(FIRST, &table("api", "rate", ""));
    bench.run_until(1.0);
    assert!(bench.served.iter().map(|(key, _)| key.parse::<usize>().unwrap()).eq(0..1500));
    assert!(bench.policy_calls() < 10 * 1500, "{}", bench.policy_calls());
}

#[test]
fn a_hint_and_a_pause_are_cut_to_max_delay() {
    let mut bench = Bench::new(&format!("max_delay = '1m'\n{}", table("api", "rate", "")));
    let pass = bench.take(api()).unwrap();
    bench.report(pass, Outcome::Throttled, Some(SECOND * 1_000_000));
    bench.run("a", api());
    bench.run_until(100.0);
    assert_eq!(bench.story(), "a@60");

    let mut bench = Bench::new(&format!("max_delay = '1m'\n{}", bucket("api", "1h", 1)));
    assert!(bench.take(api()).is_ok());
    assert!(
        matches!(bench.take(api()), Err(TakeError::Refused { retry_after, .. }) if retry_after == Some(SECOND * 60))
    );
}

#[test]
fn what_can_never_fit_is_an_error_even_behind_a_pause() {
    let chain = "[[quota.api]]\npolicy = 'rate'\nsettings = { overall = { every = '1h', burst = 9 } }\n\
                 [[quota.api]]\npolicy = 'window'\nsettings = { count = 5, per = '1s' }\n";
    let mut bench = Bench::new(&(bucket("one", "1h", 1) + chain));
    assert_eq!(bench.drain(&api()), 5);
    assert_says(bench.take(api().cost(10)).unwrap_err(), r#"quota "api" can never admit a cost of 10"#);
    assert_says(bench.take(api().cost(6)).unwrap_err(), "a cost of 6 is above the `count` of 5");
    assert_says(bench.take([api().cost(3), api().cost(3)]).unwrap_err(), "a cost of 6");
    let two_subjects = ["x", "y"].map(|subject| Quota::named("one").subject(subject));
    assert_says(bench.take(two_subjects).unwrap_err(), "the 2 subjects of this take do not fit together");
    assert_eq!(bench.drain(&Quota::named("one")), 1);
}

#[test]
fn a_waiter_that_no_longer_fits_is_woken_to_hear_so() {
    let mut bench = Bench::new(&bucket("api", "1h", 5));
    bench.run("a", api().cost(5));
    bench.run("b", api().cost(5));
    bench.apply(FIRST, &bucket("api", "1h", 2));
    assert_eq!(bench.stall_until(0.0), ["b"]);
    assert_says(bench.ledger.take(bench.now, Some(&caller("b")), api().cost(5)).unwrap_err(), "burst of 2");
}

#[test]
fn an_idle_ledger_sets_no_timer_and_keeps_no_waiter() {
    let mut bench = Bench::new(&table("api", "rate", "per_key = { every = '1s' }"));
    (0..200).for_each(|number| _ = bench.run(&number.to_string(), api().subject((number / 2).to_string())));
    bench.run_until(60.0);
    assert_eq!(bench.served.len(), 200);
    assert_eq!(bench.ledger.poll_timeout(), None);
    let status = bench.status();
    assert_eq!(
        (status.waiting, status.held, status.in_use, status.granted, status.refused),
        (0, 0, 0, 200, 100)
    );
    assert_eq!(status.waited_seconds, 100.0);
}
