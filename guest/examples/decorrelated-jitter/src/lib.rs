//! A backoff whose delays depend on the last delay, not on the count of failures. Keys that failed together
//! drift further apart with each retry.

use paceline_policy::{Backoff, Context, Finished, Outcome, Slot, Span, Timer, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct DecorrelatedJitter {
    /// The shortest delay.
    base: Span,
    /// The longest delay, unless the other side asks for more.
    max: Span,
}

impl Default for DecorrelatedJitter {
    fn default() -> Self {
        Self { base: Span::from_secs(1), max: Span::from_mins(15) }
    }
}

impl Backoff for DecorrelatedJitter {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        if self.base.is_zero() || self.base > self.max {
            return Err(format!("`base` must be above zero and at most `max` ({})", self.max));
        }
        Ok(())
    }

    fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer> {
        match run.outcome() {
            Outcome::Succeeded => return run.hint().map(Timer::after),
            Outcome::Terminal => return None,
            Outcome::Waiting | Outcome::Failed | Outcome::Throttled => {}
        }
        // The host keeps the last delay, so there is nothing to remember. Before a first failure, it was
        // no retry's delay but perhaps a poll's.
        let last = if run.failures() > 1 { run.last_delay().max(self.base) } else { self.base };
        let delay = run.backoff_left().unwrap_or_else(|| cx.between(self.base, (last * 3).min(self.max)));
        Some(Timer::after(delay.max(run.hint().unwrap_or_default())))
    }
}

export!(DecorrelatedJitter: backoff);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, START, span};

    use super::*;

    #[test]
    fn a_delay_lies_between_base_and_three_times_the_last() {
        let policy: DecorrelatedJitter = testing::backoff(r#"{ "base": "1s" }"#).unwrap();
        let run = Finished::new(START, Outcome::Failed).with_failures(2).with_last_delay(span("10s"));
        let mut cx = Context::fake();
        let delays: Vec<_> = (0..200).map(|_| policy.after_run(&run, &mut cx).unwrap().after).collect();
        assert!(delays.iter().all(|delay| (span("1s")..=span("30s")).contains(delay)));
        assert!(delays.iter().any(|&delay| delay < span("3s")));
        assert!(delays.iter().any(|&delay| delay > span("28s")));
    }
}
