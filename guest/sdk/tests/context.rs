//! Time, memos and jitter.

use paceline_policy::testing::{at, span};
use paceline_policy::{Context, Instant, Scope, Span};

#[test]
fn time_arithmetic_saturates() {
    let second = span("1s");
    assert_eq!([Span::MAX + second, Span::MAX * 2, second / 0, second.mul_f64(1e30)], [Span::MAX; 4]);
    assert_eq!([second - Span::MAX, at("1s") - at("2s"), second.mul_f64(f64::NAN)], [Span::ZERO; 3]);
    assert_eq!((Instant::MAX + second, at("0s") - Span::MAX), (Instant::MAX, Instant::MIN));
    assert_eq!(span("1000y"), Span::MAX);
}

#[test]
fn doubling_is_exact_until_it_saturates() {
    let nano = Span::from_nanos(1);
    assert_eq!([63, 64, u32::MAX].map(|times| nano.doubled(times).as_nanos()), [1 << 63, u64::MAX, u64::MAX]);
    assert_eq!(Span::ZERO.doubled(u32::MAX), Span::ZERO);
}

#[test]
fn a_memo_keeps_its_types_until_it_expires() {
    let memo = (at("3s"), -7_i64, 0.25, true);
    let mut cx = Context::fake();
    cx.remember(Scope::Key, memo, at("10s"));
    assert_eq!(cx.set_now(at("9s")).recall(Scope::Key), Some(memo));
    assert_eq!(cx.set_now(at("10s")).recall::<u64>(Scope::Key), None);
}

#[test]
fn a_memo_is_shared_within_its_scope() {
    let scopes = [Scope::Key, Scope::Group, Scope::All];
    let mut cx = Context::fake();
    for scope in scopes {
        cx.set_key("a/x").remember(scope, true, Instant::MAX);
    }
    let mut seen_by = |key| scopes.map(|scope| cx.set_key(key).recall(scope).unwrap_or(false));
    assert_eq!(seen_by("a/y"), [false, true, true]);
    assert_eq!(seen_by("b/x"), [false, false, true]);
}

#[test]
fn a_scope_has_one_memo_in_either_form() {
    let mut cx = Context::fake();
    cx.remember(Scope::All, 1_u64, Instant::MAX);
    cx.remember_bytes(Scope::All, b"log", Instant::MAX);
    assert_eq!((cx.recall::<u64>(Scope::All), cx.recall_bytes(Scope::All)), (None, Some(b"log".into())));
    cx.forget(Scope::All);
    assert_eq!(cx.remembered_until(Scope::All), None);
}

#[test]
fn between_reaches_both_ends_and_nothing_else() {
    let mut cx = Context::fake();
    let mut drawn: Vec<_> =
        (0..100).map(|_| cx.between(Span::from_nanos(4), Span::from_nanos(6)).as_nanos()).collect();
    drawn.sort();
    drawn.dedup();
    assert_eq!(drawn, [4, 5, 6]);
}

#[test]
fn no_jitter_is_exact_and_draws_nothing() {
    let (mut cx, odd) = (Context::fake(), Span::from_nanos(u64::MAX - 2));
    assert_eq!([cx.jitter(odd, 0.0), cx.jitter_up(odd, 0.0), cx.jitter_down(odd, 0.0)], [odd; 3]);
    assert_eq!(cx.imports(), 0);
}
