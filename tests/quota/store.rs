//! Several sets of quotas that share one Valkey, as the processes of a fleet do.

use std::time::Duration;

use paceline::quota::{Permit, Quota, Quotas, StoreStatus, TakeError};
use paceline::{Cause, Controller, Done, Event, Outcome, Run};
use paceline_test_support::PATIENCE;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{SECOND, api, assert_says, bucket, config, quotas, status, table};
use crate::valkey::Valkey;

fn daily(name: &str, count: u32, valkey: &Valkey) -> String {
    table(name, "window", &format!("count = {count}, per = '1d'")) + &valkey.store()
}

fn store(quotas: &Quotas) -> StoreStatus {
    status(quotas).store.unwrap()
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

pub async fn get(quotas: &Quotas, wants: impl IntoIterator<Item = Quota>) -> Permit {
    timeout(PATIENCE, quotas.wait_for(wants)).await.unwrap().unwrap()
}

/// Waits until the policy has been asked, and fails if it said go.
pub async fn assert_refused(quotas: &Quotas, wants: impl IntoIterator<Item = Quota>) {
    let decisions = || quotas.status().iter().map(|quota| quota.policies[0].decisions).sum::<u64>();
    let before = decisions();
    let answered = async {
        until("the store's answer", || {
            decisions() > before && quotas.status().iter().all(|quota| quota.held == 0)
        })
        .await;
        sleep(SECOND / 5).await;
    };
    tokio::select! {
        biased;
        taken = quotas.wait_for(wants) => panic!("it was not refused: {taken:?}"),
        () = answered => {}
    }
}

#[tokio::test]
async fn sets_that_race_get_exactly_the_budget() {
    let valkey = Valkey::start();
    let fleet = [(); 4].map(|()| quotas(&daily("api", 200, &valkey)));
    for quotas in fleet.iter().cycle().take(16) {
        let quotas = quotas.clone();
        tokio::spawn(async move { while quotas.wait_for(api()).await.is_ok() {} });
    }
    let granted = || fleet.iter().map(|quotas| status(quotas).granted).sum::<u64>();
    until("the budget to be used", || granted() >= 200).await;
    assert_refused(&quotas(&daily("api", 200, &valkey)), api()).await;
    assert_eq!(granted(), 200);
}

#[tokio::test]
async fn a_take_from_two_stores_and_a_local_quota_charges_all_or_none() {
    let (one, other) = (Valkey::start(), Valkey::start());
    let quotas = quotas(&(daily("a", 2, &one) + &daily("b", 1, &other) + &bucket("c", "1d", 2)));
    let all = || ["a", "b", "c"].map(Quota::named);
    get(&quotas, all()).await;
    assert_refused(&quotas, all()).await;
    get(&quotas, [Quota::named("a"), Quota::named("c")]).await;
    assert_refused(&quotas, Quota::named("a")).await;
    assert!(quotas.take(Quota::named("c")).is_err());
}

#[tokio::test]
async fn what_one_process_hears_stops_the_others_for_that_subject_alone() {
    let valkey = Valkey::start();
    let [one, other] = [(); 2].map(|()| quotas(&(table("api", "rate", "") + &valkey.store())));
    get(&one, api().subject("a")).await.report(Outcome::Throttled, Some(SECOND * 3600));
    // The report reaches the store no later than this take.
    get(&one, api().subject("b")).await;
    assert_refused(&other, api().subject("a")).await;
    get(&other, api().subject("b")).await;
}

#[tokio::test]
async fn a_breaker_opens_and_closes_for_the_whole_fleet() {
    let valkey = Valkey::start();
    let policy_file =
        table("api", "breaker", "failures = 1, open_for = '1s', probe_timeout = '1h'") + &valkey.store();
    let [one, other] = [(); 2].map(|()| quotas(&policy_file));
    let (permit, failed) = (get(&one, api()).await, Instant::now());
    permit.report(Outcome::Failed, None);
    let probe = get(&one, api()).await;
    assert!(failed.elapsed() >= SECOND);
    assert_refused(&other, api()).await;
    probe.report(Outcome::Succeeded, None);
    get(&other, api()).await;
}

#[tokio::test]
async fn a_subjects_record_expires_and_an_idle_process_writes_nothing() {
    let valkey = Valkey::start();
    let quotas = quotas(&(table("api", "rate", "per_key = { every = '300ms' }") + &valkey.store()));
    for subject in 0..20 {
        get(&quotas, api().subject(subject.to_string())).await;
    }
    for key in valkey.command::<Vec<String>>("KEYS *").iter().filter(|key| *key != "paceline:all:api") {
        assert!((1..=3600).contains(&valkey.command::<i64>(&format!("TTL {key}"))), "{key}");
    }
    let mut header = Vec::<u8>::new();
    until("a quiet spell", || {
        std::thread::sleep(SECOND * 3 / 2);
        std::mem::replace(&mut header, valkey.command("GET paceline:all:api")) == header
    })
    .await;
    drop(quotas);
    until("its connection to close", || valkey.command::<String>("CLIENT LIST").lines().count() == 1).await;
}

#[tokio::test]
async fn a_connection_that_the_server_closed_is_no_outage() {
    let valkey = Valkey::start();
    let quotas = quotas(&daily("api", 5, &valkey));
    until("a connection", || store(&quotas).healthy).await;
    let errors = store(&quotas).errors;
    assert_eq!(valkey.command::<u32>("CLIENT KILL TYPE normal"), 1);
    get(&quotas, api()).await;
    assert_eq!(store(&quotas).errors, errors);
}

#[tokio::test]
async fn a_store_that_comes_back_with_its_data_is_used_at_once() {
    let mut valkey = Valkey::with(&["--appendonly", "yes", "--appendfsync", "always"]);
    let quotas = quotas(&daily("api", 2, &valkey));
    get(&quotas, api()).await;
    valkey.kill();
    let waiting = tokio::spawn(quotas.wait_for(api()));
    until("the outage", || store(&quotas).problem.is_some()).await;
    assert!(!waiting.is_finished());
    valkey.start_again();
    timeout(PATIENCE, waiting).await.unwrap().unwrap().unwrap();
    assert_refused(&quotas, api()).await;
}

#[tokio::test]
async fn a_dear_call_gets_its_turn_among_cheap_ones_from_every_process() {
    let valkey = Valkey::start();
    let fleet = [(); 2].map(|()| quotas(&(bucket("api", "20ms", 10) + &valkey.store())));
    for quotas in fleet.iter().cycle().take(12) {
        let quotas = quotas.clone();
        tokio::spawn(async move { while quotas.wait_for(api()).await.is_ok() {} });
    }
    until("the bucket to be dry", || fleet.iter().all(|quotas| status(quotas).granted > 10)).await;
    get(&fleet[0], api().cost(10)).await;
}

#[tokio::test]
async fn a_store_that_hangs_holds_up_no_other_quota() {
    let valkey = Valkey::start();
    let quotas = quotas(&(daily("api", 5, &valkey) + &bucket("local", "1s", 5)));
    until("a connection", || store(&quotas).healthy).await;
    valkey.command::<()>("CLIENT PAUSE 600000 ALL");
    let waiting = tokio::spawn(quotas.wait_for(api()));
    until("the question", || status(&quotas).waiting == 1).await;
    assert!(quotas.take(Quota::named("local")).is_ok());
    until("the outage", || store(&quotas).problem.is_some()).await;
    assert!(!waiting.is_finished());
}

#[tokio::test]
async fn a_foreign_value_is_an_outage_and_is_left_alone() {
    let valkey = Valkey::start();
    valkey.command::<()>("SET paceline:all:api mine");
    let quotas = quotas(&daily("api", 5, &valkey));
    until("the outage", || store(&quotas).problem.is_some_and(|problem| problem.contains("did not write")))
        .await;
    assert_eq!(valkey.command::<String>("GET paceline:all:api"), "mine");
}

#[tokio::test]
async fn what_cannot_work_is_an_error_with_a_store_too() {
    let valkey = Valkey::start();
    let quotas = quotas(&daily("api", 5, &valkey));
    assert!(matches!(quotas.take(api()), Err(TakeError::NeedsWait { .. })));
    assert_says(quotas.wait_for(api().cost(6)).await.unwrap_err(), "above the `count` of 5");
}

#[tokio::test]
async fn a_lease_lasts_for_a_slow_run_and_is_kept_from_the_others_meanwhile() {
    let valkey = Valkey::start();
    let (own, policy_file) = (Quotas::new(), daily("api", 1, &valkey));
    let controller =
        Controller::builder("slow").config(config(&policy_file)).quotas(own.clone()).build().await.unwrap();
    let handle = controller.handle();
    handle.send(Event::new("a", Cause::Created)).unwrap();
    let (other, runs) = (quotas(&policy_file), std::sync::atomic::AtomicU32::new(0));
    let reconcile = move |run: Run| {
        let (other, is_second) =
            (other.clone(), runs.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 1);
        async move {
            if is_second {
                assert!(timeout(SECOND * 5 / 2, other.wait_for(api())).await.is_err());
            }
            run.take(api())?;
            Ok(Done::ok())
        }
    };
    tokio::spawn(controller.run(reconcile, std::future::pending::<()>()));
    timeout(PATIENCE, handle.settled()).await.unwrap();
    assert_eq!((status(&own).granted, status(&own).refused), (1, 1));
}
