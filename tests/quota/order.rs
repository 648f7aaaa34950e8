//! The order of a line: by priority, then groups in turn, then the oldest.

use std::sync::Arc;

use paceline::internals::Priority::{High, Low, Normal};
use paceline::quota::{Quota, Quotas};
use paceline::{Cause, Done, Event, Handle, Outcome, Run};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::bench::Bench;
use crate::controllers::{builder, start};
use crate::store::until;
use crate::support::{SECOND, api, bucket, quotas, status, table};
use crate::valkey::Valkey;

/// The first letter of each key that was admitted.
fn initials(bench: &Bench) -> String {
    bench.served.iter().map(|(key, _)| &key[..1]).collect()
}

/// A bench whose quotas `names` have no token left.
fn drained(policy_file: &str, names: &[&str]) -> Bench {
    let mut bench = Bench::new(policy_file);
    names.iter().for_each(|name| _ = bench.drain(&Quota::named(name)));
    bench
}

fn both() -> [Quota; 2] {
    [Quota::named("a"), Quota::named("b")]
}

#[test]
fn the_lower_levels_share_the_ninth_and_tenth_turns_whatever_the_waiters_take() {
    type Wants = fn(usize) -> Vec<Quota>;
    let per_key = table("a", "rate", "per_key = { every = '1s' }");
    let shapes: [(String, Wants); 4] = [
        (bucket("a", "1s", 1), |_| vec![Quota::named("a")]),
        (bucket("a", "1s", 1), |number| vec![Quota::named("a").subject(number.to_string())]),
        (per_key, |_| vec![Quota::named("a")]),
        (bucket("a", "1s", 1) + &bucket("b", "700ms", 1), |_| both().into()),
    ];
    for (policy_file, wants) in shapes {
        let mut bench = drained(&policy_file, &["a"]);
        for (name, priority) in [("l", Low), ("n", Normal), ("h", High)] {
            (0..30).for_each(|number| _ = bench.run_at(priority, &format!("{name}{number}"), wants(number)));
        }
        bench.run_until(20.0);
        assert_eq!(initials(&bench), "hhhhhhhhnlhhhhhhhhnl", "under {policy_file}");
    }
}

#[test]
fn a_busy_quota_uses_up_no_turns_of_another() {
    let mut bench = drained(&(bucket("a", "1s", 1) + &bucket("b", "100ms", 1)), &["a", "b"]);
    for number in 0..200 {
        bench.run_at(Low, &format!("l{number}"), Quota::named("a"));
        bench.run_at(High, &format!("h{number}"), Quota::named("a"));
        bench.run_at([Low, High][number % 2], &format!("-{number}"), Quota::named("b"));
    }
    bench.run_until(20.0);
    assert_eq!(initials(&bench).replace('-', ""), "hhhhhhhhhlhhhhhhhhhl");
}

#[test]
fn groups_take_turns_and_a_promoted_key_joins_at_the_back_of_its_new_level() {
    let mut bench = drained(&bucket("api", "1s", 1), &["api"]);
    bench.run_at(Low, "a/promoted", api());
    for key in ["a/1", "a/2", "b/1", "bare", "b/2", "a/promoted"] {
        bench.run_at(Normal, key, api());
    }
    bench.run_until(6.0);
    assert_eq!(bench.story(), "a/1@1 b/1@2 bare@3 a/2@4 b/2@5 a/promoted@6");
}

#[test]
fn a_key_that_is_refused_again_and_again_keeps_its_groups_turn() {
    let mut bench = drained(&bucket("api", "1s", 1), &["api"]);
    for number in 0..30 {
        bench.run_at(High, &format!("{}/{number}", number % 3), api());
    }
    bench.run_at(High, "edited/x", api());
    for second in 1..=4 {
        assert!(!bench.run_again("edited/x"));
        bench.run_until(second.into());
    }
    assert_eq!(initials(&bench), "012e");
}

#[test]
fn keys_whose_grants_a_429_voided_still_take_turns_with_other_groups() {
    let mut bench = Bench::new(&bucket("api", "1s", 20));
    let (first, second) = (bench.take(api()).unwrap(), bench.take(api()).unwrap());
    bench.report(first, Outcome::Throttled, Some(SECOND * 10));
    (0..20).for_each(|number| _ = bench.run_at(Normal, &format!("big/{number}"), api()));
    let woken = bench.stall_until(10.0);
    assert_eq!(woken.len(), 20);
    bench.report(second, Outcome::Throttled, Some(SECOND * 10));
    assert!(woken.iter().all(|key| !bench.run_again(key)));
    bench.run_at(Normal, "small/x", api());
    bench.run_until(20.0);
    assert!(initials(&bench).starts_with("bsb"), "{}", bench.story());
}

#[test]
fn a_group_with_many_paused_subjects_has_one_turn_like_any_other() {
    let settings = "overall = { every = '1s' }, per_key = { every = '50s' }";
    let mut bench = Bench::new(&table("api", "rate", settings));
    for number in 0..600 {
        bench.run_at(Normal, &format!("big/{number}"), api().subject((number / 6).to_string()));
    }
    for round in 1..20 {
        let (second, key) = (f64::from(round) * 23.0 + 0.5, format!("small/{round}"));
        bench.run_until(second);
        bench.run_at(Normal, &key, api().subject(&key));
        bench.run_until(second + 2.0);
        assert!(bench.story().contains(&format!("{key}@")), "{key} is not in {}", bench.story());
    }
    assert_eq!(bench.served.len(), 440, "a grant was wasted");
}

#[test]
fn a_cheap_edit_does_not_wait_out_a_costly_takes_pause_nor_starve_it() {
    let mut bench = drained(&bucket("api", "1s", 20), &["api"]);
    bench.run_at(Low, "costly", api().cost(20));
    bench.run_until(5.0);
    (0..100).for_each(|number| _ = bench.run_at(High, &format!("h{number}"), api()));
    bench.run_until(60.0);
    assert!(bench.story().starts_with("h0@5 "), "{}", bench.story());
    assert!(bench.story().contains(" costly@"), "{}", bench.story());
}

#[test]
fn a_low_take_from_two_quotas_is_not_starved_by_high_takes_from_each() {
    for offset in [0.0, 0.5] {
        let mut bench = drained(&(bucket("a", "1s", 1) + &bucket("b", "1s", 1)), &["a"]);
        bench.run_until(offset);
        for number in 0..100 {
            bench.run_at(High, &format!("a{number}"), Quota::named("a"));
            bench.run_at(High, &format!("b{number}"), Quota::named("b"));
        }
        bench.run_at(Low, "both", both());
        bench.run_until(35.0);
        assert!(bench.story().contains("both@"), "{}", bench.story());
    }
}

#[test]
fn any_mix_of_waiters_drains_with_two_runs_each() {
    let settings = "overall = { every = '1s', burst = 3 }, per_key = { every = '4s', burst = 3 }";
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new(&(table("a", "rate", settings) + &bucket("b", "1500ms", 1)));
        for number in 0..150 {
            let a = Quota::named("a").subject(random.u8(..12).to_string()).cost(random.u32(1..=3));
            let wants = [vec![a.clone()], vec![Quota::named("b")], vec![a, Quota::named("b")]];
            let (priority, key) =
                (random.choice([Low, Normal, High]).unwrap(), format!("{}/{number}", random.u8(3..8)));
            bench.run_at(priority, &key, random.choice(wants).unwrap());
            bench.run_until(f64::from(number) / 4.0);
        }
        bench.run_until(1000.0);
        assert_eq!(bench.served.len(), 150, "seed {seed}");
        assert!(bench.runs <= 300, "seed {seed}: {} runs", bench.runs);
    }
}

#[test]
fn no_low_take_starves_under_a_stream_of_edits_that_never_lets_up() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bucket =
            |scope| format!("{scope} = {{ every = '{}ms', burst = 3 }}", random.u32(1..=4) * 500);
        let a = table("a", "rate", &format!("{}, {}", bucket("overall"), bucket("per_key")));
        let policy_file = a + &table("b", "rate", &bucket("overall"));
        let mut bench = Bench::new(&policy_file);
        let a = |subject: u8| Quota::named("a").subject(subject.to_string());
        let (subjects, groups) = (random.u8(1..4), random.u8(1..4));
        let costly = a(0).cost(random.u32(1..=3));
        let wants = [vec![costly.clone()], vec![costly, Quota::named("b").cost(random.u32(1..=3))]];
        let wants = random.choice(wants).unwrap();
        let is_served = (0..400).any(|tick| {
            let seen = bench.served.len();
            if tick == 20 {
                bench.run_at(Low, "9/low", wants.clone());
            }
            for (name, want) in [("a", a(random.u8(..subjects))), ("b", Quota::named("b"))] {
                bench.run_at(High, &format!("{}/{name}{tick}", 3 + random.u8(..groups)), want);
            }
            bench.run_until(f64::from(tick + 1) / 2.0);
            bench.served[seen..].iter().any(|(key, _)| key == "9/low")
        });
        assert!(is_served, "seed {seed}: {wants:?} beside {subjects} subjects under {policy_file}");
    }
}

type Calls = Arc<Mutex<Vec<String>>>;

/// A controller whose runs take from `api`, by waiting in place or by being deferred.
async fn taker(builder: paceline::Builder, calls: &Calls, waits: bool) -> Handle {
    let calls = calls.clone();
    let reconcile = move |run: Run| {
        let calls = calls.clone();
        async move {
            let _permit = if waits { run.wait_for(api()).await? } else { run.take(api())? };
            calls.lock().push(run.key().into());
            Ok(Done::ok())
        }
    };
    start(builder, &[], reconcile).await
}

fn send(handle: &Handle, prefix: &str, count: usize, cause: Cause) {
    (0..count).for_each(|number| handle.send(Event::new(format!("{prefix}{number}"), cause)).unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_edit_passes_another_controllers_backlog_whether_runs_wait_or_are_deferred() {
    for waits in [false, true] {
        let (quotas, calls) = (Quotas::new(), Calls::default());
        let policy_file = format!("workers = 20\n{}", bucket("api", "10s", 1));
        let first = taker(builder(&policy_file, &quotas), &calls, waits).await;
        let second = taker(builder("", &quotas), &calls, waits).await;
        send(&first, "a/old-", 10, Cause::Listed);
        sleep(SECOND).await;
        send(&second, "a/edit-", 1, Cause::Changed);
        sleep(SECOND * 20).await;
        assert_eq!(*calls.lock(), ["a/old-0", "a/edit-0", "a/old-1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deferred_key_moves_up_when_it_is_edited_and_stays_there_over_a_restart() {
    let (policy_file, calls) = (bucket("api", "1h", 1), Calls::default());
    let old = taker(builder(&policy_file, &Quotas::new()), &calls, false).await;
    send(&old, "a/", 10, Cause::Listed);
    sleep(SECOND).await;
    for key in ["a/7", "a/9"] {
        old.send(Event::new(key, Cause::Changed)).unwrap();
    }
    sleep(SECOND * 3600).await;
    assert_eq!(*calls.lock(), ["a/0", "a/7"]);

    let calls = Calls::default();
    let _new = taker(builder(&policy_file, &Quotas::new()).state(old.save().await), &calls, false).await;
    sleep(SECOND * 3601).await;
    assert_eq!(*calls.lock(), ["a/9"]);
}

#[tokio::test(start_paused = true)]
async fn the_groups_that_take_turns_are_the_controllers_own() {
    let calls = Calls::default();
    let builder = builder(&bucket("api", "10s", 1), &Quotas::new()).group_by(|key| &key[..1]);
    let handle = taker(builder, &calls, false).await;
    send(&handle, "b", 10, Cause::Created);
    sleep(SECOND).await;
    send(&handle, "s", 2, Cause::Created);
    sleep(SECOND * 40).await;
    assert_eq!(*calls.lock(), ["b0", "b1", "s0", "b2", "s1"]);
}

#[tokio::test(start_paused = true)]
async fn waiters_outside_a_run_take_turns_by_their_subjects_groups() {
    let (quotas, calls) = (quotas(&bucket("api", "10s", 1)), Calls::default());
    for subject in ["big/0", "big/1", "big/2", "big/3", "small/0"] {
        let (turn, calls) = (quotas.wait_for(api().subject(subject)), calls.clone());
        tokio::spawn(async move { turn.await.map(|_| calls.lock().push(subject.into())) });
        sleep(SECOND).await;
    }
    sleep(SECOND * 40).await;
    assert_eq!(*calls.lock(), ["big/0", "big/1", "small/0", "big/2", "big/3"]);
}

#[tokio::test]
async fn with_a_store_an_edit_and_a_small_tenant_pass_a_backlog() {
    let (valkey, quotas, calls) = (Valkey::start(), Quotas::new(), Calls::default());
    let handle = taker(builder(&(bucket("api", "300ms", 1) + &valkey.store()), &quotas), &calls, false).await;
    let granted = async |count| until("the grants", || calls.lock().len() >= count).await;
    send(&handle, "big/", 40, Cause::Listed);
    granted(2).await;
    send(&handle, "small/", 1, Cause::Listed);
    send(&handle, "big/edit-", 1, Cause::Changed);
    until("both to be refused", || status(&quotas).refused >= 42).await;
    // Two may be with the store already, and the big tenant has one turn.
    let before = calls.lock().len();
    granted(before + 6).await;
    let calls = calls.lock();
    assert!(["big/edit-0", "small/0"].iter().all(|key| calls.contains(&key.to_string())), "{calls:?}");
}

/// Gives the calls that fifty keys of a broken tenant make before its breaker has opened.
async fn calls_of_a_broken_tenant(policy_file: &str, quota: fn(&Run) -> Quota) -> usize {
    let (quotas, calls) = (Quotas::new(), Calls::default());
    let log = calls.clone();
    let reconcile = move |run: Run| {
        let taken = run.take(quota(&run)).map(|_| log.lock().push(run.key().into()));
        let is_broken = run.key().starts_with("broken/");
        async move {
            taken?;
            if is_broken { Err(paceline::Failure::new("403")) } else { Ok(Done::ok()) }
        }
    };
    let handle = start(builder(policy_file, &quotas), &[], reconcile).await;
    send(&handle, "broken/", 50, Cause::Created);
    let wait_until = async |holds: &dyn Fn() -> bool| {
        for _ in 0..250 {
            sleep(SECOND / 10).await;
            if holds() {
                return;
            }
        }
        panic!("{:?}", calls.lock());
    };
    wait_until(&|| calls.lock().len() >= 5 && handle.status().keys.deferred == 50).await;
    send(&handle, "fine/", 2, Cause::Created);
    wait_until(&|| calls.lock().iter().filter(|key| key.starts_with("fine/")).count() == 2).await;
    calls.lock().len() - 2
}

#[tokio::test(start_paused = true)]
async fn a_broken_tenant_opens_a_quotas_breaker_for_itself_alone() {
    let quotas: [fn(&Run) -> Quota; 3] =
        [|run| api().subject(run.key()), |_| api().subject("account"), |_| api()];
    for quota in quotas {
        let failed = calls_of_a_broken_tenant(&table("api", "breaker", ""), quota).await;
        assert!((5..10).contains(&failed), "{failed}");
    }
}

#[tokio::test]
async fn it_does_so_in_a_store_too() {
    let valkey = crate::valkey::Valkey::start();
    let failed = calls_of_a_broken_tenant(&(table("api", "breaker", "") + &valkey.store()), |_| api()).await;
    assert!((5..30).contains(&failed), "{failed}");
}
