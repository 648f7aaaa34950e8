//! `cancel_on`: events that end a run in flight.

use std::sync::Arc;

use paceline::{Cause, Done, Event, Failure, Outcome, Run};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::harness::*;

const CANCEL_ON_EDITS: &str = "cancel_on = ['changed', 'deleted']";

async fn hang_unless_edited(run: Run) -> Verdict {
    if run.cause() != Some(Cause::Changed) {
        std::future::pending::<()>().await;
    }
    Ok(Done::ok())
}

fn outcomes(live: &Live) -> Vec<Outcome> {
    live.handle.explain("a").unwrap().runs.into_iter().map(|run| run.outcome).collect()
}

#[tokio::test(start_paused = true)]
async fn only_somebody_elses_event_with_a_listed_cause_cancels_a_run() {
    let live = Live::start(builder(CANCEL_ON_EDITS), hang_unless_edited).await;
    live.send("a", Cause::Created);
    live.until(10).await;
    live.send("a", Cause::Status);
    live.send("b", Cause::Changed);
    live.handle.send(Event::new("a", Cause::Changed).self_caused(true)).unwrap();
    live.until(20).await;
    live.send("a", Cause::Changed);
    live.until(30).await;
    assert_eq!(live.starts("a"), [0, 20]);
    assert_eq!(outcomes(&live), [Outcome::Cancelled, Outcome::Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_swap_turns_it_on_for_the_runs_in_flight() {
    let live = Live::start(builder(""), hang_unless_edited).await;
    live.send("a", Cause::Created);
    live.until(10).await;
    live.handle.apply(config(CANCEL_ON_EDITS), "by hand").await.unwrap();
    live.send("a", Cause::Changed);
    live.until(20).await;
    assert_eq!(outcomes(&live), [Outcome::Cancelled, Outcome::Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_run_keeps_its_key_until_its_work_has_ended() {
    let reconcile = async |run: Run| {
        let work = tokio::spawn(async move {
            run.cancelled().await;
            sleep(SECOND * 20).await;
        });
        Ok(work.await.map(|()| Done::ok())?)
    };
    let live = Live::start(builder(CANCEL_ON_EDITS), reconcile).await;
    live.send("a", Cause::Created);
    live.until(10).await;
    live.send("a", Cause::Changed);
    live.until(40).await;
    assert_eq!(live.starts("a"), [0, 30]);
    assert_eq!(live.handle.explain("a").unwrap().failures, 0);
}

/// The outcome of a run that blocks its thread until it is cancelled, and then returns `verdict`.
async fn outcome_of_blocking_work(verdict: fn() -> Verdict) -> Outcome {
    let started = Arc::new(Notify::new());
    let has_started = started.clone();
    let reconcile = move |run: Run| {
        if run.cause() == Some(Cause::Created) {
            has_started.notify_one();
            tokio::task::block_in_place(|| {
                while !run.is_cancelled() {
                    std::thread::sleep(SECOND / 1000);
                }
            });
        }
        std::future::ready(verdict())
    };
    let live = Live::start(builder(CANCEL_ON_EDITS), reconcile).await;
    live.send("a", Cause::Created);
    started.notified().await;
    live.send("a", Cause::Changed);
    while outcomes(&live).is_empty() {
        sleep(SECOND / 100).await;
    }
    outcomes(&live)[0]
}

#[tokio::test(flavor = "multi_thread")]
async fn what_blocking_work_returns_once_it_is_cancelled_counts_only_if_it_was_throttled() {
    assert_eq!(outcome_of_blocking_work(|| Err(Failure::terminal("stopped"))).await, Outcome::Cancelled);
    assert_eq!(outcome_of_blocking_work(|| Ok(Done::ok())).await, Outcome::Cancelled);
    assert_eq!(outcome_of_blocking_work(|| Err(Failure::throttled("429"))).await, Outcome::Throttled);
}
