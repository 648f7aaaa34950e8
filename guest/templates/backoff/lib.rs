//! A backoff policy: each failure adds a fixed step to the delay.

use paceline_policy::{Backoff, Context, Finished, Outcome, Span, Timer, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Linear {
    /// What each failure adds to the delay.
    step: Span,
}

impl Default for Linear {
    fn default() -> Self {
        Self { step: Span::from_secs(5) }
    }
}

impl Backoff for Linear {
    fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer> {
        let delay = match run.outcome() {
            Outcome::Succeeded => run.hint()?,
            Outcome::Terminal => return None,
            Outcome::Waiting | Outcome::Failed | Outcome::Throttled => {
                // A run that an event brought forward leaves the retry where it was.
                let left = run.backoff_left();
                let delay = left.unwrap_or_else(|| cx.jitter(self.step * run.failures(), 0.1));
                delay.max(run.hint().unwrap_or_default())
            }
        };
        Some(Timer::after(delay))
    }
}

export!(Linear: backoff);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at, span};

    use super::*;

    #[test]
    fn the_third_failure_waits_about_three_steps() {
        let policy: Linear = testing::backoff(r#"{ "step": "10s" }"#).unwrap();
        let run = Finished::new(at("0s"), Outcome::Failed).with_failures(3);
        let timer = policy.after_run(&run, &mut Context::fake()).unwrap();
        assert!((span("27s")..=span("33s")).contains(&timer.after));
    }
}
