//! Quotas under live controllers, on tokio's paused clock.

use std::sync::Arc;

use paceline::quota::Quotas;
use paceline::{Builder, Cause, Controller, Done, Event, Failure, Handle, Outcome, Run};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::support::{SECOND, api, bucket, config, status, table};

pub fn builder(policy_file: &str, quotas: &Quotas) -> Builder {
    Controller::builder("test").config(config(policy_file)).quotas(quotas.clone())
}

pub async fn start<Running>(
    builder: Builder,
    keys: &[&str],
    reconcile: impl Fn(Run) -> Running + Send + Sync + 'static,
) -> Handle
where
    Running: Future<Output = Result<Done, Failure>> + Send + 'static,
{
    let controller = builder.build().await.unwrap();
    let handle = controller.handle();
    keys.iter().for_each(|key| handle.send(Event::new(key, Cause::Created)).unwrap());
    tokio::spawn(controller.run(reconcile, std::future::pending::<()>()));
    handle
}

#[tokio::test(start_paused = true)]
async fn two_controllers_share_one_budget_and_one_line() {
    let (quotas, origin, calls) = (Quotas::new(), Instant::now(), Arc::<Mutex<Vec<_>>>::default());
    let log = calls.clone();
    let reconcile = move |run: Run| {
        let taken =
            run.take(api()).map(|_| log.lock().push(format!("{}@{}", run.key(), origin.elapsed().as_secs())));
        async { Ok(taken.map(|()| Done::ok())?) }
    };
    let first = start(builder(&bucket("api", "10s", 1), &quotas), &["a", "b"], reconcile.clone()).await;
    sleep(SECOND).await;
    // Its own policy file need not name the quota.
    let second = start(builder("", &quotas), &["c"], reconcile).await;
    sleep(SECOND).await;
    first.send(Event::new("d", Cause::Created)).unwrap();
    let explained = serde_json::to_value(second.explain("c")).unwrap();
    assert_eq!(explained["decided_by"], "rate");
    assert_eq!(explained["detail"], "quota api: api is paused");
    assert_eq!(explained["seconds_left"].as_f64().map(f64::round), Some(8.0));
    first.settled().await;
    assert_eq!(*calls.lock(), ["a@0", "b@10", "c@20", "d@30"]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_permit_hears_the_outcome_of_its_run_and_a_reported_one_does_not() {
    for (reported, throttled) in [(false, 1), (true, 0)] {
        let quotas = Quotas::new();
        start(builder(&table("api", "rate", ""), &quotas), &["a"], move |run: Run| async move {
            let permit = run.wait_for(api()).await?;
            if reported {
                permit.report(Outcome::Succeeded, None);
            }
            Err(Failure::throttled("429").retry_after(SECOND * 60))
        })
        .await;
        sleep(SECOND).await;
        assert_eq!((status(&quotas).throttled, status(&quotas).in_use), (throttled, 0));
        assert_eq!(quotas.take(api()).is_ok(), reported);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_times_out_in_line_leaves_it() {
    let quotas = Quotas::new();
    let policy_file =
        format!("timeout = '5s'\n[backoff]\nsettings = {{ base = '10m' }}\n{}", bucket("api", "1h", 1));
    start(builder(&policy_file, &quotas), &["a", "b"], |run: Run| async move {
        run.wait_for(api()).await?;
        Ok(Done::ok())
    })
    .await;
    sleep(SECOND).await;
    assert_eq!(status(&quotas).waiting, 1);
    sleep(SECOND * 10).await;
    assert_eq!((status(&quotas).waiting, status(&quotas).granted), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn what_was_used_is_saved_with_the_state_and_a_live_swap_keeps_it() {
    let window = |count| table("api", "window", &format!("count = {count}, per = '1d'"));
    let reconcile = |run: Run| async move { Ok(run.take(api()).map(|_| Done::ok())?) };
    let old = start(builder(&window(2), &Quotas::new()), &["a", "b", "c", "d"], reconcile).await;
    sleep(SECOND).await;

    let quotas = Quotas::new();
    let new = start(builder(&window(2), &quotas).state(old.save().await), &[], reconcile).await;
    sleep(SECOND).await;
    assert_eq!((status(&quotas).granted, status(&quotas).waiting), (0, 2));
    new.apply(config(&window(3)), "test").await.unwrap();
    sleep(SECOND).await;
    assert_eq!((status(&quotas).granted, status(&quotas).waiting), (1, 1));
}
