//! The `fast-slow` backoff policy.

use std::num::NonZeroU32;

use paceline_policy::{Backoff, Context, Finished, Slot, Span, Timer, export};
use retry::{Budget, Rules};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct FastSlow {
    /// The delay after each of the first failures.
    fast: Span,
    /// How many failures in a row get the fast delay.
    fast_attempts: u32,
    /// The delay after each later one.
    slow: Span,
    /// Give up once this many runs in a row have failed, unless the last was throttled. Off unless set.
    max_attempts: Option<NonZeroU32>,
    /// Run a live key again this long after a success with no hint, or after giving up. Off unless set.
    resync: Option<Span>,
    /// An error that contains one of these texts counts as terminal.
    terminal_if: Vec<String>,
    /// Shared by the retries of all keys, so that many which fail together do not flood the other side.
    retry_budget: Budget,
}

impl Default for FastSlow {
    fn default() -> Self {
        Self {
            fast: Span::from_secs(1),
            fast_attempts: 5,
            slow: Span::from_mins(1),
            max_attempts: None,
            resync: None,
            terminal_if: Vec::new(),
            retry_budget: Budget::default(),
        }
    }
}

impl Backoff for FastSlow {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        self.rules().validate()
    }

    fn ignores_plain_success(&self) -> bool {
        self.rules().resync().is_none()
    }

    fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer> {
        self.rules().timer(
            run,
            cx,
            |_| if run.failures() <= self.fast_attempts { self.fast } else { self.slow },
        )
    }
}

impl FastSlow {
    fn rules(&self) -> Rules<'_> {
        let Self { fast, slow, retry_budget: budget, max_attempts, resync, ref terminal_if, .. } = *self;
        Rules { max: fast.max(slow), jitter: 0.0, budget, max_attempts, resync, terminal_if }
    }
}

export!(FastSlow: backoff);

#[cfg(test)]
mod tests {
    use paceline_policy::Outcome;
    use paceline_policy::testing::{self, START, span};

    use super::*;

    fn delay(run: Finished) -> Option<Span> {
        let settings =
            r#"{ "fast": "1s", "fast_attempts": 2, "slow": "1h", "max_attempts": 5, "resync": "1d" }"#;
        let policy: FastSlow = testing::backoff(settings).unwrap();
        policy.after_run(&run, &mut Context::fake()).map(|timer| timer.after)
    }

    #[test]
    fn it_is_fast_then_slow_then_left_to_resync() {
        let delays =
            [1, 2, 3, 4, 5].map(|count| delay(Finished::new(START, Outcome::Failed).with_failures(count)));
        assert_eq!(delays, ["1s", "1s", "1h", "1h", "1d"].map(|text| Some(span(text))));
    }

    #[test]
    fn hints_early_runs_and_resyncs_are_exact() {
        let (run, seven) = (|outcome| Finished::new(START, outcome), Some(span("7s")));
        assert_eq!(delay(run(Outcome::Throttled).with_hint(seven)), seven);
        assert_eq!(delay(run(Outcome::Failed).with_backoff_left(seven)), seven);
        assert_eq!(delay(run(Outcome::Succeeded)), Some(span("1d")));
    }
}
