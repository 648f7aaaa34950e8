use paceline_policy::Outcome;
use paceline_policy::testing::{self, at, span};

use super::*;

fn window(settings: &str) -> (Window, Context) {
    (testing::quota(settings).unwrap(), Context::fake())
}

fn ask(window: &Window, cx: &mut Context, now: Instant, cost: u32) -> Admission {
    window.admit(&Start::new(now).with_cost(cost), cx.set_now(now))
}

#[test]
fn a_greedy_caller_gets_three_hundred_in_three_hours() {
    let (window, mut cx) = window(r#"{"count": 300, "per": "3h"}"#);
    let seconds = (0..3 * 3600).map(|second| at("0s") + Span::from_secs(second));
    assert_eq!(seconds.filter(|now| ask(&window, &mut cx, *now, 1) == Admission::Go).count(), 300);
    assert_eq!(ask(&window, &mut cx, at("3h"), 1), Admission::Go);
    assert_eq!(ask(&window, &mut cx, at("3h"), 2), Admission::wait(Scope::All, at("3h2s")));
}

#[test]
fn it_admits_exactly_what_fits() {
    let (window, mut cx) = window(r#"{"count": 20, "per": "1s"}"#);
    let (mut now, mut made) = (at("0s"), Vec::new());
    for _ in 0..5000 {
        now += Span::from_millis(cx.random_below(4) * 50);
        let cost = 1 + cx.random_below(6) as u32;
        made.retain(|(then, _)| *then + span("1s") > now);
        let fits = made.iter().map(|(_, cost)| cost).sum::<u32>() + cost <= 20;
        assert_eq!(ask(&window, &mut cx, now, cost) == Admission::Go, fits);
        made.extend(fits.then_some((now, cost)));
    }
}

#[test]
fn a_large_count_keeps_its_bound_in_a_small_memo() {
    let (window, mut cx) = window(r#"{"count": 1500, "per": "1s"}"#);
    let tries = (0..6000).map(|step| at("0s") + Span::from_nanos(step * 500_000));
    let made: Vec<_> = tries.filter(|now| ask(&window, &mut cx, *now, 1) == Admission::Go).collect();
    assert!(made.windows(1501).all(|calls| calls[1500] - calls[0] >= span("1s")));
    assert_eq!(made.len(), 4500);
    assert!(cx.recall_bytes(Scope::All).unwrap().len() <= 12 * 1026);
}

#[test]
fn with_a_margin_the_bound_holds_where_the_calls_arrive() {
    let most_in_a_second = |settings| {
        let (window, mut cx) = window(settings);
        let (mut in_flight, mut arrivals) = (Vec::<(Instant, Span)>::new(), Vec::new());
        for now in (0..20_000).map(|millis| at("0s") + Span::from_millis(millis)) {
            for (_, took) in in_flight.extract_if(.., |(ends, _)| *ends <= now) {
                let call = Finished::new(now, Outcome::Succeeded).with_took(took);
                if window.wanted() {
                    window.on_finish(&call, cx.set_now(now));
                }
            }
            if ask(&window, &mut cx, now, 1) == Admission::Go {
                let there = Span::from_millis(cx.random_below(100));
                let took = there + Span::from_millis(1 + cx.random_below(200));
                arrivals.push(now + there);
                in_flight.push((now + took, took));
            }
        }
        assert!(arrivals.len() >= 50 * 18, "{}", arrivals.len());
        let within =
            |from: &Instant| arrivals.iter().filter(|at| (*from..*from + span("1s")).contains(at)).count();
        arrivals.iter().map(within).max().unwrap()
    };
    assert!(most_in_a_second(r#"{"count": 50, "per": "1s"}"#) > 50);
    assert_eq!(most_in_a_second(r#"{"count": 50, "per": "1s", "margin": "100ms"}"#), 50);
}

#[test]
fn each_key_has_its_own_window_and_its_memo_goes_with_it() {
    let (window, mut cx) = window(r#"{"count": 1, "per": "1m", "scope": "key"}"#);
    assert_eq!(ask(&window, cx.set_key("a"), at("0s"), 1), Admission::Go);
    assert_eq!(ask(&window, cx.set_key("a"), at("1s"), 1), Admission::wait(Scope::Key, at("1m")));
    assert_eq!(ask(&window, cx.set_key("b"), at("1s"), 1), Admission::Go);
    assert_eq!(cx.remembered_until(Scope::Key), Some(at("61s")));
}

#[test]
fn a_lower_count_waits_for_what_was_used_before_it() {
    let (wide, mut cx) = window(r#"{"count": 3, "per": "1m"}"#);
    for time in ["0s", "1s", "2s"] {
        assert_eq!(ask(&wide, &mut cx, at(time), 1), Admission::Go);
    }
    let (narrow, _) = window(r#"{"count": 1, "per": "1m"}"#);
    assert_eq!(ask(&narrow, &mut cx, at("3s"), 1), Admission::wait(Scope::All, at("62s")));
}

#[test]
fn extreme_inputs_get_answers() {
    let (window, mut cx) = window(r#"{"count": 4294967295, "per": "182500d", "margin": "182500d"}"#);
    cx.remember_bytes(Scope::All, &[0; 7], Instant::MAX);
    assert_eq!(ask(&window, &mut cx, at("0s"), u32::MAX), Admission::Go);
    window.on_finish(
        &Finished::new(at("1s"), Outcome::Failed).with_took(Span::MAX).with_cost(u32::MAX),
        &mut cx,
    );
    assert!(matches!(ask(&window, &mut cx, at("2s"), 1), Admission::Wait(_)));
    assert_eq!(ask(&window, &mut cx, at("2s"), 0), Admission::Go);
}

#[test]
fn what_cannot_work_is_named() {
    let (window, mut cx) = window("{}");
    let never = Admission::Never("a cost of 11 is above the `count` of 10".into());
    assert_eq!(ask(&window, &mut cx, at("0s"), 11), never);
    for (settings, named) in [
        (r#"{"count": 5}"#, "`per`"),
        (r#"{"count": 0, "per": "1s"}"#, "count"),
        (r#"{"count": 5, "per": "0s"}"#, "`per`"),
        (r#"{"margin": "2s"}"#, "`margin`"),
    ] {
        assert!(testing::limit::<Window>(settings).err().unwrap().contains(named), "{settings}");
    }
}
