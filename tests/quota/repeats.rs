//! Runs that take more than once.

use paceline::quota::{Quota, Quotas, TakeError};
use paceline::{Cause, Controller, Done, Event, Outcome, Run};
use paceline_test_support::PATIENCE;
use tokio::time::timeout;

use crate::bench::{Bench, FIRST, caller};
use crate::store::{assert_refused, get};
use crate::support::{api, assert_says, bucket, config, status, table};
use crate::valkey::Valkey;

const KEY: &str = "repeats";

/// One run, in which each call succeeds before the next take.
fn run(bench: &mut Bench, takes: &[Quota]) -> Result<(), TakeError> {
    let ended = takes.iter().try_for_each(|want| {
        let pass = bench.ledger.take(bench.now, Some(&caller(KEY)), want.clone())?;
        bench.report(pass, Outcome::Succeeded, None);
        Ok(())
    });
    bench.ledger.settle(bench.now, &caller(KEY), ended.as_ref().is_err_and(TakeError::is_refusal));
    ended
}

/// Runs the key, and again whenever it is woken. Gives the number of runs.
fn run_to_the_end(bench: &mut Bench, takes: &[Quota]) -> Result<usize, TakeError> {
    let mut tenths = 1..6000;
    for runs in 1..10 {
        match run(bench, takes) {
            Err(error) if error.is_refusal() => {}
            ended => return ended.map(|()| runs),
        }
        let mut is_woken = |tenth| !bench.advance(f64::from(tenth) / 10.0, |key| key != KEY).is_empty();
        assert!(tenths.any(&mut is_woken), "it is never woken");
    }
    panic!("it is deferred over and over");
}

fn with_rivals(policy_file: &str, names: &[&str]) -> Bench {
    let mut bench = Bench::new(policy_file);
    for (number, name) in names.iter().cycle().take(20).enumerate() {
        bench.run(&number.to_string(), Quota::named(name));
    }
    bench
}

#[test]
fn a_key_waits_for_all_that_its_run_takes_from_one_quota() {
    let policy_files = [
        bucket("api", "1s", 4),
        table("api", "rate", "overall = { every = '1s', burst = 4 }, refund_on = ['failed']"),
        table("api", "window", "count = 4, per = '4s'"),
        table("api", "adaptive", "initial = 1, max = 1, burst = 4"),
    ];
    let scripts = [
        vec![api(), api()],
        vec![api().cost(2), api(), api()],
        vec![api().subject("y"), api().subject("x"), api().subject("y")],
    ];
    for (policy_file, takes) in
        policy_files.iter().flat_map(|file| scripts.iter().map(move |takes| (file, takes)))
    {
        let mut bench = with_rivals(policy_file, &["api"]);
        let runs = run_to_the_end(&mut bench, takes).unwrap();
        assert!(runs <= takes.len() + 1, "{runs} runs of {takes:?} under {policy_file}");
        assert_eq!((bench.status().waiting, bench.status().held), (0, 0));
    }
}

#[test]
fn a_take_from_another_quota_between_two_from_one_is_waited_for_too() {
    let mut bench = with_rivals(&(bucket("a", "1s", 2) + &bucket("b", "1s", 1)), &["a", "b"]);
    let takes = ["a", "b", "a"].map(Quota::named);
    assert!(run(&mut bench, &takes).is_err());
    // Both lines keep growing, so the key gets nothing that it has not waited for.
    let done = (1..300).any(|second| {
        ["a", "b"].iter().for_each(|name| _ = bench.run(&format!("{name}{second}"), Quota::named(name)));
        !bench.advance(f64::from(second), |key| key != KEY).is_empty() && run(&mut bench, &takes).is_ok()
    });
    assert!(done, "{}", bench.story());
}

#[test]
fn the_rest_of_a_grant_is_kept_from_the_line_until_its_run_ends() {
    let mut bench = Bench::new(&bucket("api", "1m", 2));
    bench.run("first", api());
    assert!(run(&mut bench, &[api(), api()]).unwrap_err().is_refusal());
    bench.run("behind", api());
    assert_eq!(bench.stall_until(120.0), [KEY]);
    assert!(bench.ledger.take(bench.now, Some(&caller(KEY)), api()).is_ok());
    assert!(bench.stall_until(121.0).is_empty());
    bench.ledger.settle(bench.now, &caller(KEY), false);
    assert_eq!(bench.stall_until(121.0), ["behind"]);
}

#[test]
fn a_key_that_comes_late_for_its_grant_still_waits_for_the_sum() {
    let mut bench = Bench::new(&bucket("api", "1m", 2));
    bench.run("first", api());
    assert!(run(&mut bench, &[api(), api()]).unwrap_err().is_refusal());
    assert_eq!(bench.stall_until(130.0), [KEY]);
    assert_eq!(bench.drain(&api()), 2);
    assert!(run(&mut bench, &[api(), api()]).unwrap_err().is_refusal());
    assert!(bench.stall_until(249.0).is_empty());
    assert_eq!(bench.stall_until(250.0), [KEY]);
    assert_eq!(run(&mut bench, &[api(), api()]), Ok(()));
}

#[test]
fn a_key_whose_sum_no_longer_fits_is_woken_to_hear_so() {
    let mut bench = Bench::new(&bucket("api", "1m", 2));
    bench.run("first", api());
    assert!(run(&mut bench, &[api(), api()]).unwrap_err().is_refusal());
    bench.apply(FIRST, &bucket("api", "1m", 1));
    assert_eq!(bench.stall_until(0.0), [KEY]);
    assert_says(run(&mut bench, &[api(), api()]).unwrap_err(), "a cost of 2");
}

#[test]
fn takes_that_can_never_fit_together_are_an_error() {
    for (policy_file, second, words) in [
        (bucket("api", "1s", 1), api(), "a cost of 2 is above the `overall` burst of 1"),
        (bucket("api", "1s", 1), api().subject("x"), "do not fit together"),
        (table("api", "adaptive", ""), api(), "the 2 takes do not fit together"),
    ] {
        let error = run_to_the_end(&mut Bench::new(&policy_file), &[api(), second]).unwrap_err();
        assert_says(&error, words);
        assert_says(&error, "use wait_for");
    }
}

#[test]
fn subjects_that_could_never_be_out_at_once_are_an_error() {
    let mut bench = Bench::new(&table("api", "rate", "max_running_per_group = 1"));
    let error = bench.take(["x", "y"].map(|subject| api().subject(subject))).unwrap_err();
    assert_says(error, "do not fit together");
}

#[test]
fn the_first_of_several_takes_may_be_a_breakers_probe() {
    for second in [api(), api().subject("x")] {
        let mut bench = Bench::new(&table("api", "breaker", "failures = 1"));
        let pass = bench.ledger.take(bench.now, Some(&caller(KEY)), api()).unwrap();
        bench.report(pass, Outcome::Failed, None);
        assert!(bench.ledger.take(bench.now, Some(&caller(KEY)), second.clone()).is_err());
        bench.ledger.settle(bench.now, &caller(KEY), true);
        assert_eq!(bench.stall_until(91.0), [KEY]);
        assert_eq!(run(&mut bench, &[api(), second]), Ok(()));
    }
}

#[tokio::test]
async fn a_run_takes_twice_from_a_store_and_each_take_is_charged() {
    for second in [api(), api().subject("x")] {
        let (valkey, own) = (Valkey::start(), Quotas::new());
        let policy_file = table("api", "window", "count = 5, per = '1d'") + &valkey.store();
        let builder = Controller::builder("twice").config(config(&policy_file)).quotas(own.clone());
        let controller = builder.build().await.unwrap();
        let handle = controller.handle();
        handle.send(Event::new(KEY, Cause::Created)).unwrap();
        let reconcile = move |run: Run| {
            let taken = run.take(api()).and_then(|_| run.take(second.clone()));
            async { Ok(taken.map(|_| Done::ok())?) }
        };
        tokio::spawn(controller.run(reconcile, std::future::pending::<()>()));
        timeout(PATIENCE, handle.settled()).await.unwrap();
        assert_eq!(status(&own).granted, 3, "one in the run that was refused its second, and then both");
        get(&own, api().cost(2)).await;
        assert_refused(&own, api()).await;
    }
}
