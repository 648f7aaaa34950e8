//! The rules of a key's life that scenarios cannot reach through the standard policies.

use super::*;
use crate::model::{EventError, Scope};
use crate::queue::Why;

#[test]
fn repeats_are_not_asked_about_until_the_labels_the_policy_or_the_key_change() {
    let mut bench = Bench::new();
    let send = |bench: &mut Bench, tier| {
        bench.plan(Event::new("a", Cause::Changed).labels([("tier", tier)]), Urgency::Fresh, Priority::High);
        bench.judge.arrivals.len()
    };
    assert_eq!([send(&mut bench, "free"), send(&mut bench, "free"), send(&mut bench, "gold")], [1, 1, 2]);
    bench.queue.handle_new_dedup();
    assert_eq!([send(&mut bench, "gold"), send(&mut bench, "gold")], [3, 3]);
    let started = bench.next_start();
    assert_eq!([send(&mut bench, "gold"), send(&mut bench, "gold")], [4, 4]);
    bench.finish(started, Outcome::Succeeded);
    assert_eq!(send(&mut bench, "gold"), 5);
}

#[test]
fn an_object_that_comes_back_is_live_although_its_event_is_a_repeat() {
    let mut bench = Bench::new();
    for cause in [Cause::Created, Cause::Deleted, Cause::Created] {
        bench.send("a", cause, Urgency::Fresh);
    }
    let started = bench.next_start();
    assert_eq!(started.cause, Some(Cause::Created));
    bench.finish(started, Outcome::Succeeded);
    assert!(bench.judge.runs[0].live);
}

#[test]
fn a_plan_is_cut_to_max_delay_from_its_oldest_event() {
    let mut bench = Bench::new();
    let (urgency, priority) = (Urgency::Early, Priority::Normal);
    bench.judge.plan =
        Some(Plan { due: Instant::MAX, urgency, priority, absorbs_repeats: false, hastens: false });
    for seconds in [0, 500, 999] {
        bench.queue.handle_event(at(seconds), Event::new("a", Cause::Changed), &mut bench.judge).unwrap();
    }
    assert_eq!(bench.next_start().at, at(1000));
}

#[test]
fn a_waiting_event_with_no_timer_runs_max_delay_after_the_last_run() {
    let mut bench = Bench::new();
    bench.judge.retry = None;
    bench.fail(Outcome::Terminal);
    bench.advance(at(5));
    bench.send("a", Cause::Status, Urgency::Wait);
    let started = bench.next_start();
    assert_eq!((started.at, started.why), (at(1000), Why::Retry));
}

#[test]
fn only_a_deletion_during_the_throttled_run_or_later_lifts_the_floor() {
    let mut bench = Bench::new();
    bench.send("a", Cause::Deleted, Urgency::Fresh);
    let started = bench.next_start();
    bench.finish(started, throttled(50));
    bench.send("a", Cause::Related, Urgency::Early);
    let started = bench.next_start();
    assert_eq!(started.at, at(50));

    bench.send("a", Cause::Deleted, Urgency::Fresh);
    bench.advance(at(51));
    bench.finish(started, throttled(50));
    assert_eq!(bench.next_start().at, at(51));
}

#[test]
fn a_swap_during_an_early_run_moves_the_retry() {
    let mut bench = Bench::new();
    bench.fail(Outcome::Failed);
    bench.advance(at(10));
    bench.send("a", Cause::Related, Urgency::Early);
    let early = bench.next_start();
    bench.swap_backoff(SECOND * 30);
    bench.finish(early, Outcome::Failed);
    let retry = bench.next_start();
    assert_eq!((retry.at, retry.why, retry.failures), (at(30), Why::Retry, 1));
}

#[test]
fn a_replay_carries_the_hint_of_a_later_early_run() {
    let mut bench = Bench::new();
    bench.fail(Outcome::Failed);
    bench.advance(at(10));
    bench.send("a", Cause::Related, Urgency::Early);
    let early = bench.next_start();
    bench.finish(early, throttled(60));
    bench.swap_backoff(SECOND);
    let replay = bench.judge.runs.last().unwrap();
    assert_eq!((replay.replay, replay.ended, replay.hint), (true, at(0), Some(SECOND * 70)));
}

#[test]
fn a_deferred_run_changes_nothing_and_waits_for_its_grant_or_a_fresh_event() {
    let mut bench = Bench::new();
    bench.fail(Outcome::Failed);
    let retry = bench.next_start();
    bench.finish(retry, Outcome::Deferred);
    bench.send("a", Cause::Related, Urgency::Early);
    bench.advance(at(200));
    assert!(bench.start().is_none());

    bench.queue.handle_grant(bench.now, 0);
    let retry = bench.next_start();
    assert_eq!((retry.at, retry.why, retry.failures, bench.judge.runs.len()), (at(200), Why::Retry, 1, 1));

    bench.finish(retry, Outcome::Deferred);
    bench.advance(at(210));
    bench.send("a", Cause::Changed, Urgency::Fresh);
    let fresh = bench.next_start();
    assert_eq!((fresh.at, fresh.failures), (at(210), 0));
}

#[test]
fn a_pause_that_wakes_on_events_ends_for_a_deletion_and_not_for_a_repeat() {
    let mut bench = Bench::new();
    bench.judge.pause = Some(Pause { wake_on_event: true, ..Pause::new(Scope::Key, at(500)) });
    bench.send("a", Cause::Created, Urgency::Fresh);
    assert!(bench.start().is_none());
    bench.judge.pause = None;
    bench.send("a", Cause::Changed, Urgency::Fresh);
    assert!(bench.start().is_none());
    bench.send("a", Cause::Deleted, Urgency::Fresh);
    assert_eq!(bench.start().unwrap().cause, Some(Cause::Deleted));
}

#[test]
fn a_new_limit_ends_the_pauses_of_every_scope() {
    for scope in [Scope::Key, Scope::Group, Scope::All] {
        let mut bench = Bench::new();
        bench.judge.pause = Some(Pause::new(scope, at(500)));
        (0..1000).for_each(|n| bench.send(&format!("{n}/a"), Cause::Created, Urgency::Fresh));
        while bench.queue.has_candidate() {
            assert!(bench.start().is_none());
        }
        assert_eq!(bench.judge.admissions, if scope == Scope::All { 1 } else { 1000 });

        bench.judge.pause = None;
        bench.queue.handle_new_limit();
        bench.advance(at(1));
        assert_eq!(std::iter::from_fn(|| bench.start()).count(), 1000, "{scope:?}");
    }
}

#[test]
fn gone_forgets_a_key_unless_its_source_spoke_during_the_run() {
    for (is_recreated, keys) in [(false, 0), (true, 1)] {
        let mut bench = Bench::new();
        bench.send("a", Cause::Changed, Urgency::Fresh);
        let started = bench.next_start();
        if is_recreated {
            bench.judge.plan = None;
            bench.queue.handle_event(bench.now, Event::new("a", Cause::Created), &mut bench.judge).unwrap();
        }
        bench.finish(started, Ending { gone: true, ..Outcome::Succeeded.into() });
        assert_eq!(bench.queue.counts().total, 1, "its last start is under 1 ms old");
        bench.advance(at(1));
        assert_eq!(bench.queue.counts().total, keys);
    }
}

#[test]
fn a_listed_object_whose_version_differs_arrives_as_changed() {
    let mut bench = Bench::new();
    for version in ["1", "1", "2"] {
        bench.plan(Event::new("a", Cause::Listed).version(version), Urgency::Wait, Priority::Low);
    }
    let causes: Vec<_> = bench.judge.arrivals.iter().map(|arrival| arrival.cause).collect();
    assert_eq!(causes, [Cause::Listed, Cause::Changed]);
}

#[test]
fn events_past_a_limit_are_refused_and_change_nothing() {
    let mut bench = Bench::new();
    bench.queue.set_bounds(MAX_DELAY, 1);
    bench.send("a", Cause::Created, Urgency::Fresh);
    let mut refusal = |event| bench.queue.handle_event(at(0), event, &mut bench.judge).unwrap_err();
    assert!(matches!(refusal(Event::new("b", Cause::Created)), EventError::TooManyKeys { limit: 1, .. }));
    let labelled = Event::new("a", Cause::Changed).labels([("big", "x".repeat(Event::MAX_LABEL_BYTES))]);
    assert!(matches!(refusal(labelled), EventError::TooLong { part: "labels", .. }));
    let long = Event::new("x".repeat(Event::MAX_KEY_BYTES + 1), Cause::Created);
    assert!(matches!(refusal(long), EventError::TooLong { part: "key", .. }));
    assert_eq!((bench.queue.counts().total, bench.judge.arrivals.len()), (1, 1));
}
