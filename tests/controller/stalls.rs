//! Runs that hang, keys that get no worker, and sources that go blind.

use std::future::pending;
use std::time::Duration;

use paceline::{Cause, Done, Run};

use crate::harness::*;

async fn hang_if_told(run: Run) -> Verdict {
    match run.key().split_once('/') {
        Some(("hung", _)) => pending().await,
        Some((seconds, _)) => tokio::time::sleep(SECOND * seconds.parse().unwrap()).await,
        None => {}
    }
    Ok(Done::ok())
}

fn send_many(live: &Live, prefix: &str, count: usize) {
    (0..count).for_each(|number| live.send(&format!("{prefix}/{number}"), Cause::Listed));
}

#[tokio::test(start_paused = true)]
async fn slow_runs_stop_counting_toward_the_default_workers_up_to_64_in_flight() {
    let live = Live::start(builder(""), hang_if_told).await;
    send_many(&live, "hung", 100);
    let mut in_flight = Vec::new();
    for seconds in [29, 31, 61, 449, 451, 3600] {
        live.until(seconds).await;
        in_flight.push(live.handle.status().keys.running);
    }
    assert_eq!(in_flight, [4, 8, 12, 60, 64, 64]);
    assert_eq!(live.runs(), 64, "none was ended for being slow");
}

#[tokio::test(start_paused = true)]
async fn no_more_than_four_runs_that_are_not_slow_go_on_once_slow_ones_have_ended() {
    let live = Live::start(builder(""), hang_if_told).await;
    send_many(&live, "35", 4);
    live.until(1).await;
    send_many(&live, "20", 8);
    live.until(100).await;
    let starts = Vec::from_iter((0..8).flat_map(|number| live.starts(&format!("20/{number}"))));
    assert_eq!(starts, [30, 30, 30, 30, 50, 50, 50, 50]);
    assert_eq!(live.handle.status().workers, 4);
}

#[tokio::test(start_paused = true)]
async fn a_number_that_is_set_is_a_hard_cap_and_what_it_holds_up_is_reported() {
    let live = Live::start(builder("workers = 4"), hang_if_told).await;
    send_many(&live, "1000", 4);
    live.until(100).await;
    live.send("healthy", Cause::Changed);
    let mut reports = Vec::new();
    for seconds in [299, 301, 399, 406, 1006] {
        live.until(seconds).await;
        let status = live.handle.status();
        reports.push((status.stuck_runs.len(), status.starved_keys));
    }
    assert_eq!(reports, [(0, 0), (4, 0), (4, 0), (4, 1), (0, 0)]);
    assert_eq!(live.starts("healthy"), [1000]);
    assert_eq!(paceline::internals::Measurements::of(&live.handle).tallies.stuck_runs, 4);
}

#[tokio::test(start_paused = true)]
async fn keys_behind_runs_that_keep_turning_slow_are_reported_too() {
    let live = Live::start(builder(""), hang_if_told).await;
    send_many(&live, "40", 200);
    live.until(315).await;
    let status = live.handle.status();
    assert!(status.keys.due > 100);
    assert_eq!(status.starved_keys, status.keys.due);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_for_30_seconds_makes_the_controller_unready_until_it_works_or_is_dropped() {
    let live = Live::start(builder(""), succeed).await;
    let (source, is_ready) = (live.handle.source("widgets"), || live.handle.status().is_ready());
    source.failing(Duration::from_secs(10), "503");
    live.until(19).await;
    source.failing(Duration::ZERO, "403");
    assert!(is_ready());
    live.until(20).await;
    assert!(!is_ready());
    assert_eq!(live.handle.status().sources[0].problem.as_deref(), Some("403"));

    source.working();
    assert!(is_ready());
    source.failing(Duration::from_secs(60), "silent");
    assert!(!is_ready());
    drop(source);
    assert!(is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_gave_up_and_was_forgotten_still_counts_when_all_has_settled() {
    let reconcile = async |run: Run| match run.key() {
        "gone" => Err(paceline::Failure::terminal("no")),
        _ => hang_if_told(run).await,
    };
    let live = Live::start(builder("max_delay = '1s'"), reconcile).await;
    live.send("gone", Cause::Deleted);
    live.send("5/slow", Cause::Changed);
    assert_eq!(live.handle.settled().await.gave_up, 1);
    assert!(live.handle.explain("gone").is_none());
}

/// The thread that blocks stands for a stopped process: the timer and the answer are both overdue when it goes on.
#[tokio::test]
async fn a_pause_of_the_process_is_no_timeout() {
    let reconcile = async |_: Run| {
        tokio::spawn(async { std::thread::sleep(SECOND * 3 / 2) }).await?;
        tokio::time::sleep(SECOND / 50).await;
        Ok(Done::ok())
    };
    let live = Live::start(builder("timeout = '1s'\nbackoff.settings.max_attempts = 1"), reconcile).await;
    live.send("a", Cause::Changed);
    assert_eq!(live.handle.settled().await.gave_up, 0);
    assert_eq!(live.runs(), 1);
}
