use paceline_policy::Outcome::{self, *};
use paceline_policy::Trigger;
use paceline_policy::testing::{self, START, span};

use super::*;

const EXACT: &str = r#"{ "base": "10s", "max": "1m", "jitter": 0, "max_attempts": 9, "resync": "1h" }"#;

fn run(outcome: Outcome) -> Finished {
    Finished::new(START, outcome)
}

fn hinted(outcome: Outcome, hint: &str) -> Finished {
    run(outcome).with_hint(Some(span(hint)))
}

fn failure(count: u32, last_delay: &str) -> Finished {
    run(Failed).with_failures(count).with_last_delay(span(last_delay))
}

fn delay(settings: &str, run: Finished) -> Option<Span> {
    let policy: Exponential = testing::backoff(settings).unwrap();
    policy.after_run(&run, &mut Context::fake()).map(|timer| timer.after)
}

/// Asserts that the delays stay in a range, and come within a twentieth of both its ends.
#[track_caller]
fn assert_spread(settings: &str, run: Finished, low: &str, high: &str) {
    let policy = testing::backoff::<Exponential>(settings).unwrap();
    let delay = |seed| policy.after_run(&run, Context::fake().set_seed(seed)).unwrap().after;
    let mut delays: Vec<_> = (0..500).map(delay).collect();
    delays.sort();
    let (low, high) = (span(low), span(high));
    let margin = (high - low) / 20;
    assert!((low..=low + margin).contains(&delays[0]), "the shortest is {}", delays[0]);
    assert!((high - margin..=high).contains(&delays[499]), "the longest is {}", delays[499]);
}

#[test]
fn the_delay_doubles_up_to_max() {
    for (count, last, next) in [(1, "0s", "10s"), (2, "10s", "20s"), (3, "20s", "40s"), (4, "40s", "1m")] {
        assert_eq!(delay(EXACT, failure(count, last)), Some(span(next)));
    }
}

#[test]
fn a_delay_is_at_most_four_times_the_last_but_never_under_base() {
    assert_eq!(delay(EXACT, failure(8, "3s")), Some(span("12s")));
    assert_eq!(delay(EXACT, failure(8, "0s")), Some(span("10s")));
}

#[test]
fn jitter_goes_both_ways_but_not_past_max() {
    assert_spread("{}", failure(1, "0s"), "4.5ms", "5.5ms");
    assert_spread(r#"{ "base": "1000s" }"#, failure(1, "0s"), "900s", "1000s");
}

#[test]
fn an_early_run_keeps_what_was_left_unless_its_hint_is_longer() {
    let left = Some(span("7s"));
    assert_eq!(delay("{}", failure(5, "1m").with_backoff_left(left)), left);
    assert_eq!(delay(EXACT, hinted(Failed, "1s").with_backoff_left(left)), left);
    assert_eq!(delay(EXACT, hinted(Failed, "9s").with_backoff_left(left)), Some(span("9s")));
}

#[test]
fn a_hint_beats_max_and_jitter_only_lengthens_it() {
    assert_spread("{}", hinted(Throttled, "100m"), "100m", "110m");
    assert_eq!(delay(EXACT, hinted(Throttled, "1s")), Some(span("10s")));
}

#[test]
fn waiting_with_a_hint_waits_exactly_that() {
    assert_eq!(delay(r#"{ "base": "1m" }"#, hinted(Waiting, "3s")), Some(span("3s")));
    assert_eq!(delay(EXACT, run(Waiting)), Some(span("10s")));
}

#[test]
fn it_gives_up_on_terminal_and_at_max_attempts_unless_throttled() {
    let (policy, resync) = (testing::backoff::<Exponential>(EXACT).unwrap(), Some(span("1h")));
    let answer = |run| {
        let mut cx = Context::fake();
        (policy.after_run(&run, &mut cx).map(|timer| timer.after), cx.gave_up())
    };
    assert_eq!(answer(hinted(Terminal, "1s")), (resync, true));
    assert_eq!(answer(failure(8, "1m")), (Some(span("1m")), false));
    assert_eq!(answer(failure(9, "1m")), (resync, true));
    assert_eq!(answer(hinted(Waiting, "1s").with_failures(9)), (resync, true));
    assert_eq!(answer(failure(9, "1m").with_outcome(Throttled)), (Some(span("1m")), false));
    assert_eq!(answer(run(Terminal).with_live(false)).0, None);
    assert_eq!(delay("{}", run(Terminal)), None);
}

#[test]
fn throttled_with_no_hint_waits_a_second_whatever_base_and_max_say() {
    assert_spread("{}", run(Throttled), "1s", "1.1s");
    assert_spread(r#"{ "max": "10ms" }"#, run(Throttled), "1s", "1.1s");
    assert_spread("{}", failure(3, "2s").with_outcome(Throttled), "3.6s", "4.4s");
}

#[test]
fn past_the_burst_retries_wait_for_the_budget_and_one_that_waited_and_succeeds_gives_back_two_tokens() {
    let (policy, mut cx) = (testing::backoff::<Exponential>(r#"{ "jitter": 0 }"#).unwrap(), Context::fake());
    let mut end = |run: Finished, has_waited| {
        let timer = policy.after_run(&run, cx.start_run(Trigger::Retry).set_awaits_budget(has_waited));
        (timer.map(|timer| timer.after), cx.allowed_advance(), cx.advanced_retries())
    };
    let answers: Vec<_> = (0..103).map(|_| end(run(Failed), false)).collect();
    assert_eq!(answers[99], (Some(span("5ms")), None, 0));
    assert_eq!(answers[102], (Some(span("300ms")), Some(span("5ms")), 0));
    assert_eq!(end(run(Succeeded), false), (None, None, 0));
    assert_eq!(end(run(Succeeded), true), (None, None, 2));
    assert_eq!(end(run(Failed), false).0, Some(span("200ms")));
}

#[test]
fn failures_that_a_brief_success_kept_count_toward_max_attempts() {
    let settings = r#"{ "reset_after": "1m", "max_attempts": 2 }"#;
    let (policy, mut cx) = (testing::backoff::<Exponential>(settings).unwrap(), Context::fake());
    let has_timer =
        [Failed, Succeeded, Failed].map(|outcome| policy.after_run(&run(outcome), &mut cx).is_some());
    assert_eq!(has_timer, [true, false, false]);
}

#[test]
fn an_error_that_contains_a_listed_text_is_terminal() {
    let policy: Exponential = testing::backoff(r#"{ "terminal_if": ["NXDOMAIN", "forbidden"] }"#).unwrap();
    let retries = |error| policy.after_run(&run(Failed), Context::fake().set_error_message(error)).is_some();
    assert!(!retries(Some("403: forbidden by policy")));
    assert!(retries(Some("timed out")));
    assert!(retries(None));
}

#[test]
fn after_success_comes_the_hint_or_else_resync_for_a_live_key() {
    assert_eq!(delay(EXACT, hinted(Succeeded, "0s")), Some(Span::ZERO));
    assert_eq!(delay(EXACT, hinted(Succeeded, "2h").with_live(false)), Some(span("2h")));
    assert_eq!(delay(EXACT, run(Succeeded)), Some(span("1h")));
    assert_eq!(delay(EXACT, run(Succeeded).with_live(false)), None);
    assert_eq!(delay(r#"{ "resync": "0s" }"#, run(Succeeded)), None);
}

#[test]
fn after_success_jitter_only_shortens() {
    assert_spread("{}", hinted(Succeeded, "100s"), "90s", "100s");
    assert_spread(r#"{ "resync": "100s" }"#, run(Succeeded), "90s", "100s");
}

#[test]
fn it_calls_the_host_only_for_the_priority_jitter_and_the_budget() {
    let plain = r#"{ "jitter": 0, "retry_budget": { "every": "0s" } }"#;
    for (settings, outcome, imports) in [(plain, Succeeded, 0), (plain, Failed, 1), ("{}", Failed, 4)] {
        let mut cx = Context::fake();
        testing::backoff::<Exponential>(settings).unwrap().after_run(&run(outcome), &mut cx);
        assert_eq!(cx.imports(), imports, "{outcome:?} under {settings}");
    }
}

#[test]
fn huge_counts_and_times_saturate() {
    let endless = run(Failed).with_failures(u32::MAX).with_last_delay(Span::MAX);
    assert_spread("{}", endless, "900s", "1000s");
    assert_eq!(delay("{}", endless.with_hint(Some(Span::MAX))), Some(Span::MAX));
    assert_eq!(delay(EXACT, failure(0, "0s")), Some(span("10s")));
}

#[test]
fn bad_settings_are_refused_by_name() {
    let error = |settings| testing::backoff::<Exponential>(settings).err().unwrap();
    assert_eq!(error(r#"{ "jitter": 10 }"#), "`jitter`: expected a fraction from 0 to 1");
    assert_eq!(error(r#"{ "factor": 0.5 }"#), "`factor`: expected a number that is 1 or more");
    assert!(error(r#"{ "retry_budget": { "burst": 0 } }"#).contains("retry_budget.burst"));
    assert_eq!(error(r#"{ "terminal_if": [""] }"#), "`terminal_if`: an empty text would match every error");
}
