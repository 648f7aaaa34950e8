//! A quota policy: calls are spaced by their cost, and all of them wait when one is throttled.

use paceline_policy::{Admission, Context, Feedback, Finished, Instant, Limit};
use paceline_policy::{Outcome, Scope, Span, Start, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Polite {
    /// How long a call of cost 1 holds back the next.
    gap: Span,
    /// How long calls wait after one is throttled with no Retry-After.
    cool_down: Span,
}

impl Default for Polite {
    fn default() -> Self {
        Self { gap: Span::from_secs(1), cool_down: Span::from_secs(30) }
    }
}

impl Limit for Polite {
    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        // The memo expires at the instant that it holds, so one that is there is in the future.
        if let Some(next) = cx.recall(Scope::All) {
            return Admission::wait(Scope::All, next);
        }
        hold_until(start.now() + self.gap * start.cost(), cx);
        Admission::Go
    }
}

impl Feedback for Polite {
    fn on_finish(&self, call: &Finished, cx: &mut Context) {
        if call.outcome() == Outcome::Throttled {
            let next = call.ended() + call.hint().unwrap_or(self.cool_down);
            hold_until(cx.recall(Scope::All).unwrap_or(next).max(next), cx);
        }
    }
}

fn hold_until(next: Instant, cx: &mut Context) {
    cx.remember(Scope::All, next, next);
}

export!(Polite: limit, feedback);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at};

    use super::*;

    #[test]
    fn a_throttled_call_holds_back_the_next() {
        let policy: Polite = testing::quota(r#"{ "cool_down": "1m" }"#).unwrap();
        let mut cx = Context::fake();
        policy.on_finish(&Finished::new(at("0s"), Outcome::Throttled), &mut cx);

        let mut ask = |now| policy.admit(&Start::new(now), cx.set_now(now));
        assert_eq!(ask(at("59s")), Admission::wait(Scope::All, at("1m")));
        assert_eq!(ask(at("1m")), Admission::Go);
    }
}
