use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use paceline::status::{Phase, WaitsFor};
use paceline::{Cause, Done, Event, Failure, Handle, Run};
use tokio::time::sleep;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_failing_key_backs_off_although_each_failure_writes_its_status() {
    let live = Live::start(builder(TEN_SECOND_BACKOFF), fail).await;
    live.send("a", Cause::Created);
    for second in [0, 10, 30, 70] {
        live.until(second).await;
        sleep(SECOND / 2).await;
        live.send("a", Cause::Status);
    }
    live.until(100).await;
    assert_eq!(live.starts("a"), [0, 10, 30, 70]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_and_takes_no_worker_with_it() {
    let reconcile = |run: Run| {
        assert!(run.failures() != 0, "before the future");
        async move {
            assert!(run.failures() != 1, "in the future");
            Ok(Done::ok())
        }
    };
    let live = Live::start(builder(&format!("workers = 1\n{TEN_SECOND_BACKOFF}")), reconcile).await;
    live.send("a", Cause::Created);
    live.until(100).await;
    assert_eq!(live.starts("a"), [0, 10, 30]);
    let errors: Vec<_> =
        live.handle.explain("a").unwrap().runs.into_iter().filter_map(|run| run.error).collect();
    assert_eq!(
        errors,
        ["before the future", "in the future"].map(|at| format!("the reconciler panicked: {at}"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_that_timed_out_keeps_its_key_until_its_work_has_ended() {
    let reconcile = async |run: Run| {
        let work = tokio::spawn(async move {
            run.cancelled().await;
            sleep(SECOND * 20).await;
            drop(run);
        });
        work.await?;
        Ok(Done::ok())
    };
    let live = Live::start(builder(&format!("timeout = '5s'\n{TEN_SECOND_BACKOFF}")), reconcile).await;
    live.send("a", Cause::Created);
    live.until(10).await;
    live.send("a", Cause::Changed);
    live.until(26).await;
    assert_eq!(live.starts("a"), [0, 25]);
    assert_eq!(live.handle.explain("a").unwrap().last_error.unwrap(), "timed out after 5s");
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_until_the_sources_have_synced() {
    let live = Live::start(builder("").wait_for_sync(), succeed).await;
    live.send("a", Cause::Listed);
    live.until(60).await;
    assert_eq!(live.handle.status().phase, Phase::Syncing);
    assert_eq!(live.handle.explain("a").unwrap().waits_for, WaitsFor::Controller);
    live.handle.synced();
    live.until(61).await;
    assert_eq!(live.starts("a"), [60]);
}

async fn slow(_: Run) -> Verdict {
    sleep(SECOND * 10).await;
    Ok(Done::ok())
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_runs_finish_and_starts_no_more() {
    let live = Live::start(builder("workers = 2"), slow).await;
    ["a", "b", "c"].into_iter().for_each(|key| live.send(key, Cause::Created));
    live.until(1).await;
    let status = live.stop().await.status();
    assert_eq!((status.phase, status.keys.running, status.keys.pending), (Phase::Stopped, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn the_number_of_workers_changes_while_it_runs() {
    let live = Live::start(builder("workers = 1"), slow).await;
    (0..8).for_each(|n| live.send(&n.to_string(), Cause::Created));
    live.until(5).await;
    live.handle.apply(config("workers = 3"), "more").await.unwrap();
    live.until(12).await;
    live.handle.apply(config("workers = 1"), "fewer").await.unwrap();
    live.until(100).await;
    let starts: Vec<_> = (0..8).flat_map(|n| live.starts(&n.to_string())).collect();
    assert_eq!(starts, [0, 5, 5, 10, 20, 30, 40, 50]);
}

#[tokio::test(start_paused = true)]
async fn settled_waits_for_retries_and_counts_the_keys_that_gave_up() {
    let reconcile = async |run: Run| match (run.key(), run.failures()) {
        ("hopeless", _) => Err(Failure::terminal("never")),
        (_, 0) => Ok(Done::waiting_for(SECOND * 30)),
        _ => Ok(Done::again_in(SECOND * 3600)),
    };
    let live = Live::start(builder(""), reconcile).await;
    live.send("hopeless", Cause::Created);
    live.send("slow", Cause::Created);
    assert_eq!(live.handle.settled().await.gave_up, 1);
    assert_eq!(live.starts("slow"), [0, 30]);
}

#[tokio::test(start_paused = true)]
async fn an_error_is_kept_with_its_sources_and_cut_to_a_bound() {
    let reconcile = async |run: Run| match run.key() {
        "chain" => Err(anyhow::anyhow!("refused").context("cannot connect").into()),
        _ => Err("é".repeat(100_000).into()),
    };
    let live = Live::start(builder(TEN_SECOND_BACKOFF), reconcile).await;
    live.send("chain", Cause::Created);
    live.send("long", Cause::Created);
    live.until(1).await;
    let error = |key| live.handle.explain(key).unwrap().last_error.unwrap();
    assert_eq!((error("chain").as_str(), error("long").len()), ("cannot connect: refused", 2048));
}

#[tokio::test(start_paused = true)]
async fn the_embedder_says_what_a_group_is() {
    let builder = builder("[limit]\nsettings = { max_running_per_group = 1 }").group_by(|key| &key[..1]);
    let live = Live::start(builder, slow).await;
    ["a1", "a2", "b1"].into_iter().for_each(|key| live.send(key, Cause::Created));
    live.until(30).await;
    assert_eq!(["a1", "a2", "b1"].map(|key| live.starts(key)), [[0], [10], [0]]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_controller_has_no_timer_left() {
    let live = Live::start(builder(""), succeed).await;
    live.send("a", Cause::Created);
    live.until(60).await;
    let wakes = || tokio::runtime::Handle::current().metrics().worker_park_count(0);
    let before = wakes();
    live.until(3600).await;
    // tokio's timer wheel takes a few steps to reach the test's own alarm.
    assert!(wakes() - before < 10, "{} wakes in an idle hour", wakes() - before);
}

/// Brisk runs all go to one worker. Those that then block its thread must still get the others.
#[tokio::test(flavor = "multi_thread", worker_threads = 6)]
async fn runs_that_block_their_threads_go_side_by_side_after_brisk_ones() {
    let met = Arc::new(AtomicUsize::new(0));
    let count = met.clone();
    let reconcile = move |run: Run| {
        if run.key().starts_with("blocks") {
            count.fetch_add(1, Ordering::Relaxed);
            paceline_test_support::wait_until("the others", || count.load(Ordering::Relaxed) == 4);
        }
        succeed(run)
    };
    let live = Live::start(builder("").wait_for_sync(), reconcile).await;
    let keys = (0..1000).map(|n| format!("brisk-{n}")).chain((0..4).map(|n| format!("blocks-{n}")));
    keys.for_each(|key| live.handle.send(Event::new(key, Cause::Created)).unwrap());
    live.handle.synced();
    paceline_test_support::wait_until("four runs at once", || met.load(Ordering::Relaxed) == 4);
}

/// Sources that find the lock taken leave their events for its next holder.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn events_from_many_threads_are_all_served_or_refused_for_want_of_room() {
    let live = Live::start(builder("max_keys = 18_000"), succeed).await;
    let send = |source: usize| {
        let keys = (0..6000).map(|number| format!("{source}/{number}"));
        keys.filter(|key| live.handle.send(Event::new(key, Cause::Created)).is_ok()).count()
    };
    let accepted: usize = std::thread::scope(|scope| {
        let sources: Vec<_> = (0..4).map(|source| scope.spawn(move || send(source))).collect();
        sources.into_iter().map(|source| source.join().unwrap()).sum()
    });
    paceline_test_support::wait_until("a run for each", || live.runs() == accepted);
    assert_eq!(live.handle.status().keys.total, accepted);
    assert_eq!(accepted, 18_000);
}

/// While one worker takes brisk runs, sources wake nobody: they count on it to come for their events.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn an_event_left_for_a_worker_that_then_blocks_is_served_by_another() {
    for backlog in [0, 1000] {
        let (source, served) = (Arc::new(OnceLock::<Handle>::new()), Arc::new(AtomicUsize::new(0)));
        let (events, count) = (source.clone(), served.clone());
        let reconcile = move |run: Run| {
            if run.key() == "blocks" {
                events.wait().send(Event::new("late", Cause::Created)).unwrap();
                paceline_test_support::wait_until("the late run", || count.load(Ordering::Relaxed) > 0);
            }
            count.fetch_add(usize::from(run.key() == "late"), Ordering::Relaxed);
            succeed(run)
        };
        let live = Live::start(builder("").wait_for_sync(), reconcile).await;
        source.set(live.handle.clone()).unwrap();
        (0..1000).for_each(|n| live.send(&format!("before-{n}"), Cause::Created));
        live.send("blocks", Cause::Created);
        (0..backlog).for_each(|n| live.send(&format!("after-{n}"), Cause::Created));
        live.handle.synced();
        // Any call on the handle would take the event in.
        paceline_test_support::wait_until("the late run", || served.load(Ordering::Relaxed) > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn runs_that_never_wait_let_other_tasks_have_the_thread() {
    for seems_to_wait in [false, true] {
        let reconcile = move |run| async move {
            if seems_to_wait {
                tokio::task::yield_now().await;
            }
            succeed(run).await
        };
        let live = Live::start(builder("workers = 1"), reconcile).await;
        (0..10_000).for_each(|n| live.send(&n.to_string(), Cause::Created));
        while live.runs() == 0 {
            tokio::task::yield_now().await;
        }
        assert!(live.runs() < 10_000, "seems_to_wait = {seems_to_wait}");
    }
}
