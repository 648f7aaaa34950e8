use paceline_policy::Cause::*;
use paceline_policy::testing::{self, at};

use super::*;

fn plan(settings: &str, event: Event) -> Option<Plan> {
    let mut cx = Context::fake();
    let plan = testing::dedup::<OnChange>(settings).unwrap().on_event(&event, &mut cx);
    assert_eq!(cx.imports(), 0);
    plan
}

fn class(settings: &str, event: Event) -> (Urgency, Priority) {
    let plan = plan(settings, event).unwrap();
    (plan.urgency, plan.priority)
}

fn event(time: &str, cause: Cause) -> Event {
    Event::new(at(time), cause)
}

/// An event for a failing key whose last run ended at 100 s.
fn after_failure(time: &str, cause: Cause) -> Event {
    event(time, cause).with_failures(1).with_last_run(Some(at("100s")))
}

#[test]
fn each_cause_has_its_urgency_and_priority() {
    for (causes, expected) in [
        (&[Created, Changed, Deleted][..], (Urgency::Fresh, Priority::High)),
        (&[Metadata, Related], (Urgency::Early, Priority::Normal)),
        (&[Status], (Urgency::Wait, Priority::Normal)),
        (&[Listed, Resync], (Urgency::Wait, Priority::Low)),
    ] {
        for &cause in causes {
            assert_eq!(class("{}", event("1s", cause)), expected, "{cause:?}");
        }
    }
}

#[test]
fn the_first_rule_that_matches_wins() {
    let settings = r#"{ "ignore": ["deleted"], "fresh_on": ["deleted", "related", "resync"] }"#;
    assert_eq!(plan(settings, event("1s", Deleted).with_self_caused(true)), None);
    assert_eq!(
        class(settings, event("1s", Related).with_self_caused(true)),
        (Urgency::Wait, Priority::Normal)
    );
    assert_eq!(class(settings, event("1s", Related)), (Urgency::Fresh, Priority::High));
    assert_eq!(class(settings, event("1s", Resync)), (Urgency::Fresh, Priority::Low));
}

#[test]
fn its_own_deletion_is_still_fresh() {
    assert_eq!(class("{}", event("1s", Deleted).with_self_caused(true)).0, Urgency::Fresh);
}

#[test]
fn quiet_puts_a_run_off_until_max_wait() {
    let due =
        |settings, time| plan(settings, event(time, Changed).with_pending_since(Some(at("0s")))).unwrap().due;
    assert_eq!(due(r#"{ "quiet": "1s" }"#, "3s"), at("4s"));
    assert_eq!(due(r#"{ "quiet": "1s" }"#, "9.5s"), at("10s"));
    assert_eq!(due(r#"{ "quiet": "1s", "max_wait": "3.5s" }"#, "3s"), at("3.5s"));
}

#[test]
fn max_wait_bounds_a_first_event_too() {
    assert_eq!(plan(r#"{ "quiet": "5s", "max_wait": "2s" }"#, event("1s", Changed)).unwrap().due, at("3s"));
}

#[test]
fn early_runs_are_spaced_fourfold_whatever_max_wait_says() {
    for (early_runs, due) in
        [(0, "100s"), (1, "101s"), (2, "104s"), (3, "116s"), (5, "356s"), (6, "1100s"), (u32::MAX, "1100s")]
    {
        let event = after_failure("100s", Related).with_early_runs(early_runs);
        assert_eq!(plan(r#"{ "max_wait": "1ms" }"#, event).unwrap().due, at(due), "after {early_runs}");
    }
}

#[test]
fn spacing_holds_back_neither_an_edit_nor_a_healthy_key() {
    let related = after_failure("101s", Related).with_early_runs(4);
    assert_eq!(plan("{}", related.with_cause(Changed)).unwrap().due, at("101s"));
    assert_eq!(plan("{}", related.with_failures(0)).unwrap().due, at("101s"));
}

#[test]
fn after_five_fresh_runs_a_change_right_after_a_run_is_only_early() {
    let echo = after_failure("100.5s", Changed).with_fresh_runs(5);
    assert_eq!(class("{}", echo), (Urgency::Early, Priority::Normal));
    assert_eq!(plan("{}", echo.with_early_runs(2)).unwrap().due, at("104s"));
    for trusted in [
        echo.with_fresh_runs(4),
        echo.with_now(at("101001ms")),
        echo.with_cause(Created),
        echo.with_cause(Deleted),
    ] {
        assert_eq!(class("{}", trusted).0, Urgency::Fresh, "{trusted:?}");
    }
}

#[test]
fn repeats_are_absorbed_only_when_they_cannot_change_the_plan() {
    let absorbs = |settings, event| plan(settings, event).unwrap().absorbs_repeats;
    let quiet = r#"{ "quiet": "1s" }"#;
    let pending = |time| event(time, Changed).with_pending_since(Some(at("0s")));

    assert!(absorbs("{}", event("1s", Changed)));
    assert!(absorbs("{}", after_failure("101s", Related).with_early_runs(3)));
    assert!(absorbs(quiet, pending("9s")), "the ceiling is reached");

    assert!(!absorbs(quiet, pending("8s")));
    assert!(!absorbs("{}", after_failure("100s", Related).with_early_runs(3)), "a run is in flight");
    assert!(!absorbs("{}", after_failure("100.5s", Changed).with_fresh_runs(5)), "a later one is fresh");
}

#[test]
fn the_end_of_time_saturates() {
    let event = Event::new(Instant::MAX, Related).with_failures(1).with_early_runs(u32::MAX);
    let plan = plan(r#"{ "quiet": "182500d" }"#, event.with_last_run(Some(Instant::MAX)));
    assert_eq!(plan.unwrap().due, Instant::MAX);
}
