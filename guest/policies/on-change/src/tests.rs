use paceline_policy::Cause::*;
use paceline_policy::Trigger;
use paceline_policy::testing::{self, at, span};

use super::*;

fn plan_in(cx: &mut Context, settings: &str, event: Event) -> Option<Plan> {
    testing::dedup::<OnChange>(settings).unwrap().on_event(&event, cx.set_now(event.now()))
}

fn plan(settings: &str, event: Event) -> Option<Plan> {
    plan_in(&mut Context::fake(), settings, event)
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
        (&[Metadata, Status, Related], (Urgency::Early, Priority::Normal)),
        (&[Listed, Resync], (Urgency::Wait, Priority::Low)),
    ] {
        for &cause in causes {
            assert_eq!(class("{}", event("1s", cause)), expected, "{cause:?}");
        }
    }
}

#[test]
fn news_for_a_healthy_key_needs_no_import_so_that_the_host_can_reuse_the_verdict() {
    for cause in [Listed, Created, Changed, Metadata, Status, Related, Resync, Deleted] {
        let mut cx = Context::fake();
        plan_in(&mut cx, "{}", event("5s", cause).with_last_run(Some(at("1s"))));
        assert_eq!(cx.imports(), 0, "{cause:?}");
    }
}

#[test]
fn a_status_event_is_an_echo_for_a_second_after_a_run() {
    assert_eq!(class("{}", after_failure("101s", Status)).0, Urgency::Wait);
    assert_eq!(class("{}", after_failure("101001ms", Status)).0, Urgency::Early);
    assert_eq!(class(r#"{ "early_on": [] }"#, after_failure("200s", Status)).0, Urgency::Early);
}

#[test]
fn only_a_status_event_that_a_list_names_wakes_a_key_that_gave_up() {
    for (settings, expected) in [("{}", Urgency::Wait), (r#"{ "early_on": ["status"] }"#, Urgency::Early)] {
        let plan = plan_in(Context::fake().set_gave_up(true), settings, after_failure("200s", Status));
        assert_eq!(plan.unwrap().urgency, expected);
    }
}

#[test]
fn an_echo_waits_for_a_retry_that_the_budget_or_throttling_holds_back_and_news_does_not() {
    let urgencies = |cx: &mut Context| {
        ["101s", "102s"].map(|time| plan_in(cx, "{}", after_failure(time, Related)).unwrap().urgency)
    };
    let expected = [Urgency::Wait, Urgency::Early];
    assert_eq!(urgencies(Context::fake().set_awaits_budget(true)), expected);
    assert_eq!(urgencies(Context::fake().set_last_outcome(Some(Outcome::Throttled))), expected);
}

#[test]
fn only_news_outside_quiet_on_hastens_a_pending_plan() {
    let hastens = |event: Event| {
        let mut cx = Context::fake();
        let settings = r#"{ "quiet": "1m", "quiet_on": ["changed"] }"#;
        plan_in(&mut cx, settings, event.with_pending_since(Some(at("0s"))));
        cx.hastened()
    };
    assert!(hastens(event("1s", Related)));
    assert!(!hastens(event("1s", Changed)));
    assert!(!hastens(event("1s", Related).with_self_caused(true)));
    assert!(!hastens(after_failure("200s", Resync)));
}

#[test]
fn an_echo_has_the_priority_of_the_run_that_it_follows_but_not_high() {
    for (last, expected) in [(Priority::Low, Priority::Low), (Priority::High, Priority::Normal)] {
        let mut cx = Context::fake();
        let plan = plan_in(cx.set_last_priority(last), "{}", after_failure("100s", Status)).unwrap();
        assert_eq!(plan.priority, expected);
    }
}

#[test]
fn news_has_a_burst_of_twenty_and_then_one_run_in_36_seconds_with_no_further_debt() {
    let mut cx = Context::fake();
    let mut due = || plan_in(cx.start_run(Trigger::Early), "{}", after_failure("200s", Status)).unwrap().due;
    let dues: Vec<_> = (0..23).map(|_| due()).collect();
    assert_eq!(dues[19..], ["200s", "236s", "236s", "236s"].map(at));
}

#[test]
fn a_healthy_key_gets_five_runs_for_echoes_and_then_gaps_that_double_to_five_minutes() {
    let (mut cx, mut now) = (Context::fake(), at("0s"));
    let mut gaps = Vec::new();
    for run in 0..18 {
        cx.start_run(if run == 0 { Trigger::Fresh } else { Trigger::Wait });
        let echo = Event::new(now, Status).with_last_run(Some(now));
        let due = plan_in(&mut cx, "{}", echo).unwrap().due;
        gaps.push(due - now);
        now = due;
    }
    assert_eq!(gaps[..8], ["0s", "0s", "0s", "0s", "0s", "250ms", "500ms", "1s"].map(span));
    assert_eq!(gaps[15..], ["256s", "5m", "5m"].map(span));
}

#[test]
fn only_a_listing_soon_after_a_success_is_skipped() {
    let is_skipped = |event| plan(r#"{ "skip_listed_within": "1m" }"#, event).is_none();
    let listing = event("160s", Listed).with_last_run(Some(at("100s")));
    assert!(is_skipped(listing));
    for runs in [
        listing.with_now(at("161s")),
        listing.with_now(at("100s")),
        listing.with_failures(1),
        listing.with_last_run(None),
        listing.with_cause(Resync),
    ] {
        assert!(!is_skipped(runs), "{runs:?}");
    }
}

#[test]
fn quiet_on_without_quiet_is_refused() {
    let error = testing::dedup::<OnChange>(r#"{ "quiet_on": ["related"] }"#).err().unwrap();
    assert_eq!(error, "`quiet_on` does nothing without `quiet`");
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
    assert!(absorbs("{}", after_failure("102s", Related).with_early_runs(3)));
    assert!(absorbs("{}", after_failure("100s", Status).with_self_caused(true)));
    assert!(absorbs(quiet, pending("9s")), "the ceiling is reached");

    assert!(!absorbs(quiet, pending("8s")));
    assert!(!absorbs("{}", after_failure("100s", Related).with_early_runs(3)), "a later one is news");
    assert!(!absorbs("{}", after_failure("100s", Status)), "a later one is news");
    assert!(!absorbs("{}", after_failure("100.5s", Changed).with_fresh_runs(5)), "a later one is fresh");
}

#[test]
fn the_end_of_time_saturates() {
    let event = Event::new(Instant::MAX, Related).with_failures(1).with_early_runs(u32::MAX);
    let plan = plan(r#"{ "quiet": "182500d" }"#, event.with_last_run(Some(Instant::MAX)));
    assert_eq!(plan.unwrap().due, Instant::MAX);
}
