use paceline_policy::testing::{self, at, span};

use super::*;

#[derive(Clone, Copy, Debug)]
enum Server {
    /// A token bucket that holds this many seconds' worth.
    Bucket(f64),
    /// A count that starts again every second.
    EachSecond,
}

/// A caller that always has more, for a minute at `limit` and one at half of it. Gives the share of the limit
/// that each minute reached, and the share of all calls that were refused.
fn race(server: Server, limit: f64, hint: Option<Span>) -> ([f64; 2], f64) {
    let (policy, mut cx) = (testing::quota::<Adaptive>("{}").unwrap(), Context::fake());
    let (mut tokens, mut served, mut refused) = (limit, [0.0; 2], 0.0);
    let mut in_flight = Vec::<Finished>::new();
    for millis in 0..120_000 {
        let (now, half) = (at("0s") + Span::from_millis(millis), millis as usize / 60_000);
        let limit = limit / (1 + half) as f64;
        tokens = match server {
            Server::Bucket(seconds) => (tokens + limit / 1000.0).min((limit * seconds).max(2.0)),
            Server::EachSecond if millis % 1000 == 0 => limit,
            Server::EachSecond => tokens,
        };
        for call in in_flight.extract_if(.., |call| call.ended() <= now) {
            policy.on_finish(&call, cx.set_now(now));
        }
        while policy.admit(&Start::new(now), cx.set_now(now)) == Admission::Go {
            let call = Finished::new(now + span("20ms"), Outcome::Succeeded).with_took(span("20ms"));
            if tokens >= 1.0 {
                tokens -= 1.0;
                served[half] += 1.0 / (60.0 * limit);
                in_flight.push(call);
            } else {
                refused += 1.0;
                in_flight.push(call.with_outcome(Outcome::Throttled).with_hint(hint));
            }
        }
    }
    (served, refused / (refused + 60.0 * limit * (served[0] + served[1] / 2.0)))
}

#[test]
fn it_finds_a_hidden_limit_and_follows_it_down() {
    for server in [Server::Bucket(0.05), Server::Bucket(1.0), Server::Bucket(5.0), Server::EachSecond] {
        for limit in [10.0, 40.0, 100.0, 500.0] {
            let (reached, refused) = race(server, limit, None);
            let good = reached.iter().all(|share| *share >= 0.8) && refused < 0.05;
            assert!(good, "{server:?} at {limit}: reached {reached:?}, refused {refused}");
        }
    }
}

#[test]
fn it_does_so_while_it_sits_out_every_retry_after() {
    for limit in [10.0, 40.0, 100.0, 500.0] {
        let (reached, refused) = race(Server::Bucket(1.0), limit, Some(span("1s")));
        let good = reached.iter().all(|share| *share >= 0.8) && refused < 0.05;
        assert!(good, "at {limit}: reached {reached:?}, refused {refused}");
    }
}

fn call(policy: &Adaptive, cx: &mut Context, now: Instant, outcome: Outcome) {
    assert_eq!(policy.admit(&Start::new(now), cx.set_now(now)), Admission::Go);
    policy.on_finish(&Finished::new(now, outcome), cx);
}

#[test]
fn one_stray_refusal_does_not_hold_it_down() {
    let (policy, mut cx) = (testing::quota::<Adaptive>("{}").unwrap(), Context::fake());
    let mut now = at("0s");
    call(&policy, &mut cx, now, Outcome::Throttled);
    while policy.read(&cx).rate < 100.0 {
        now = policy.read(&cx).clear_at;
        call(&policy, &mut cx, now, Outcome::Succeeded);
    }
    assert!(now < at("30s"), "{:?}", now - at("0s"));
}

#[test]
fn a_rate_that_is_not_used_does_not_grow() {
    let (policy, mut cx) = (testing::quota::<Adaptive>("{}").unwrap(), Context::fake());
    for second in 0..100 {
        call(&policy, &mut cx, at("0s") + Span::from_secs(second), Outcome::Succeeded);
    }
    assert_eq!(policy.read(&cx).rate, 10.0);
}

#[test]
fn calls_that_were_out_together_cut_once_and_a_hint_is_kept() {
    let (policy, mut cx) =
        (testing::limit::<Adaptive>(r#"{"cut": 0.5, "burst": 5}"#).unwrap(), Context::fake());
    for _ in 0..5 {
        let throttled = Finished::new(at("1s"), Outcome::Throttled).with_took(span("1s"));
        policy.on_finish(&throttled.with_hint(Some(span("1m"))), cx.set_now(at("1s")));
    }
    assert_eq!(policy.read(&cx).rate, 5.0);
    assert_eq!(policy.admit(&Start::new(at("2s")), &mut cx), Admission::wait(Scope::All, at("61s")));
}

#[test]
fn extreme_inputs_get_answers() {
    let settings =
        r#"{"min": 1e-9, "initial": 1e-300, "max": 1e9, "burst": 4294967295, "forget_after": "182500d"}"#;
    let (policy, mut cx) = (testing::quota::<Adaptive>(settings).unwrap(), Context::fake());
    for second in 0..300 {
        let now = at("0s") + Span::from_secs(second);
        if let Admission::Wait(pause) = policy.admit(&Start::new(now).with_cost(u32::MAX), cx.set_now(now)) {
            assert!(pause.until > now);
        }
        policy.on_finish(&Finished::new(now, Outcome::Throttled).with_hint(Some(Span::MAX)), &mut cx);
    }
    assert_eq!(policy.read(&cx).rate, 1e-9);
}

#[test]
fn settings_that_cannot_work_are_named() {
    for (settings, named) in [
        (r#"{"min": 0}"#, "`min`"),
        (r#"{"min": 5, "max": 4}"#, "`max`"),
        (r#"{"initial": -1}"#, "`initial`"),
        (r#"{"cut": 1}"#, "`cut`"),
    ] {
        assert!(testing::quota::<Adaptive>(settings).err().unwrap().contains(named), "{settings}");
    }
}
