//! The default policies in incidents, where the live driver has a part. `tests/scenarios/incidents` has the rest.

use paceline::status::WaitsFor;
use paceline::{Cause, Done, Event, Failure, Run};
use tokio::time::Instant;

use crate::harness::*;

async fn terminal(_: Run) -> Verdict {
    Err(Failure::terminal("no such zone"))
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_ten_retries_a_second_and_its_backlog_clears_when_it_ends() {
    let ends = Instant::now() + SECOND * 30;
    let reconcile =
        move |_| async move { if Instant::now() < ends { Err("down".into()) } else { Ok(Done::ok()) } };
    let live = Live::start(builder(""), reconcile).await;
    (0..1000).for_each(|number| live.send(&format!("a/{number}"), Cause::Created));
    live.until(29).await;
    assert!((1380..=1400).contains(&live.runs()), "{} runs", live.runs());
    live.until(31).await;
    assert_eq!(live.handle.status().keys.backing_off, 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_left_to_its_resync_has_given_up_and_settles() {
    let live = Live::start(builder("backoff.settings = { resync = '1m', jitter = 0 }"), terminal).await;
    live.send("a", Cause::Created);
    assert_eq!(live.handle.settled().await.gave_up, 1);
    live.until(150).await;
    assert_eq!(live.starts("a"), [0, 60, 120]);
    assert_eq!(live.handle.status().keys.gave_up, 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_resync_is_due_does_not_settle_before_it_has_run() {
    let policies = "backoff.settings = { resync = '1m', jitter = 0 }";
    let first = Live::start(builder(policies), terminal).await;
    first.send("a", Cause::Created);
    first.until(1).await;
    let state = first.stop().await.save().await;

    let second = Live::start(builder(policies).wait_for_sync(), succeed).await;
    second.handle.restore(state).await;
    second.until(100).await;
    second.handle.synced();
    assert_eq!(second.handle.settled().await.gave_up, 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_gave_up_waits_for_an_event_and_is_let_go_when_its_last_run_finds_it_gone() {
    let reconcile =
        |run: Run| async move { if run.failures() == 0 { terminal(run).await } else { Ok(Done::gone()) } };
    let live = Live::start(builder("max_delay = '1h'"), reconcile).await;
    live.send("a", Cause::Created);
    live.until(3599).await;
    assert_eq!(live.handle.explain("a").unwrap().waits_for, WaitsFor::Event);
    live.until(3601).await;
    assert_eq!((live.starts("a"), live.handle.status().keys.total), (vec![0, 3600], 0));
}

#[tokio::test(start_paused = true)]
async fn a_creation_with_another_version_is_a_new_object_although_its_source_missed_the_deletion() {
    let live = Live::start(builder("limit.settings.per_key = { every = '1h' }"), succeed).await;
    for (second, version) in [(0, "uid-1"), (10, "uid-1"), (20, "uid-2")] {
        live.until(second).await;
        live.handle.send(Event::new("a", Cause::Created).version(version)).unwrap();
    }
    live.until(30).await;
    assert_eq!(live.starts("a"), [0, 20]);
}
