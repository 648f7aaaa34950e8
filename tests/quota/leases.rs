//! Leases that are out when a stored quota is paused.

use std::sync::Arc;

use paceline::quota::{Permit, Quota, Quotas};
use paceline::{Cause, Controller, Done, Event, Failure, Outcome, Run};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::store::{assert_refused, get, until};
use crate::support::{SECOND, api, bucket, config, quotas, status};
use crate::valkey::Valkey;

const HOUR: std::time::Duration = SECOND.saturating_mul(3600);

/// Five calls a day, and then `second`.
fn window_and(second: &str, valkey: &Valkey) -> String {
    let window = "[[quota.api]]\npolicy = 'window'\nsettings = { count = 5, per = '1d' }";
    format!("{window}\n{}[[quota.api]]\n{second}\n", valkey.store())
}

/// A wait whose lease the store has set aside. It is spent when the future is awaited.
async fn leased(quotas: &Quotas, want: Quota) -> impl Future<Output = Permit> {
    let mut waiting = Box::pin(quotas.wait_for(want));
    assert!(futures_util::poll!(&mut waiting).is_pending());
    settle_with_store(quotas).await;
    async { waiting.await.unwrap() }
}

/// Returns when the store has dealt with all that came before.
async fn settle_with_store(quotas: &Quotas) {
    get(quotas, api().subject("nobody").cost(0)).await;
}

#[tokio::test]
async fn a_429_stops_the_keys_of_its_subject_that_already_hold_leases() {
    let valkey = Valkey::start();
    let policy_file = format!("workers = 1\n{}", window_and("policy = 'rate'", &valkey));
    let own = Quotas::new();
    let builder = Controller::builder("one").config(config(&policy_file)).quotas(own.clone());
    let (controller, calls) = (builder.build().await.unwrap(), Arc::<Mutex<Vec<String>>>::default());
    for key in ["a/1", "a/2", "a/3", "a/4", "b/1"] {
        controller.handle().send(Event::new(key, Cause::Created)).unwrap();
    }
    let (log, quotas) = (calls.clone(), own.clone());
    let reconcile = move |run: Run| {
        let (log, quotas) = (log.clone(), quotas.clone());
        async move {
            let subject = &run.key()[..1];
            run.take(api().subject(subject))?;
            log.lock().push(subject.into());
            if subject == "b" {
                return Ok(Done::ok());
            }
            settle_with_store(&quotas).await;
            Err(Failure::throttled("429").retry_after(HOUR))
        }
    };
    tokio::spawn(controller.run(reconcile, std::future::pending::<()>()));
    until("every key to call or to wait", || {
        let (status, calls) = (status(&own), calls.lock());
        status.throttled > 0 && status.held == 0 && status.waiting + calls.len() == 5 && calls.len() > 1
    })
    .await;
    calls.lock().sort();
    assert_eq!(*calls.lock(), ["a", "b"]);
}

#[tokio::test]
async fn a_breaker_that_opens_takes_back_the_leases_of_every_process() {
    let valkey = Valkey::start();
    let policy_file = window_and("policy = 'breaker'\nsettings = { failures = 1, open_for = '1h' }", &valkey);
    let [one, other] = [(); 2].map(|()| quotas(&policy_file));
    let (permit, late) = (get(&one, api()).await, leased(&other, api()).await);
    permit.report(Outcome::Failed, None);
    until("the lease to be taken back", || status(&other).held == 0).await;
    assert_eq!(status(&other).lapsed, 0);
    assert!(timeout(SECOND / 5, late).await.is_err());
}

#[tokio::test]
async fn a_lease_that_is_spent_during_a_pause_heard_elsewhere_still_counts() {
    let valkeys = [(); 2].map(|()| Valkey::start());
    let in_one_link = bucket("api", "1d", 5) + &valkeys[1].store();
    for policy_file in [window_and("policy = 'rate'", &valkeys[0]), in_one_link] {
        let [one, other] = [(); 2].map(|()| quotas(&policy_file));
        let (a, b) = (api().subject("a"), api().subject("b"));
        let (permit, late) = (get(&one, a.clone()).await, leased(&other, a.cost(3)).await);
        permit.report(Outcome::Throttled, Some(HOUR));
        settle_with_store(&one).await;
        // On a stalled machine the lease has been renewed by now, and so taken back.
        let left = if timeout(SECOND, late).await.is_ok() { 1 } else { 4 };
        settle_with_store(&other).await;
        assert_refused(&one, b.clone().cost(left + 1)).await;
        get(&one, b.cost(left)).await;
    }
}
