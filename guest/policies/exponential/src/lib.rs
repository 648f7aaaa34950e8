//! The `exponential` backoff policy.

use std::num::NonZeroU32;

use paceline_policy::{Backoff, Context, Finished, Slot, Span, Timer, export};
use retry::Rules;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Exponential {
    /// The delay after the first failure.
    base: Span,
    /// The longest delay, unless a hint asks for more.
    max: Span,
    /// The fraction of a delay by which it varies at random, from 0 to 1.
    jitter: f64,
    /// Give up once this many runs in a row have failed, unless the last was throttled. Off unless set.
    max_attempts: Option<NonZeroU32>,
    /// Run a healthy key again this long after a success with no hint. Off unless set.
    resync: Option<Span>,
    /// An error that contains one of these texts counts as terminal.
    terminal_if: Vec<String>,
}

impl Default for Exponential {
    fn default() -> Self {
        Self {
            base: Span::from_millis(5),
            max: Span::from_secs(1000),
            jitter: 0.1,
            max_attempts: None,
            resync: None,
            terminal_if: Vec::new(),
        }
    }
}

impl Backoff for Exponential {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        self.rules().validate()
    }

    fn ignores_plain_success(&self) -> bool {
        self.rules().resync().is_none()
    }

    fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer> {
        self.rules().timer(run, cx, |cx| {
            // Failures that piled up under a small base must not become days under a large one.
            let ramp = self.base.max(run.last_delay() * 4);
            let delay = self.base.doubled(run.failures().saturating_sub(1)).min(ramp);
            cx.jitter(delay, self.jitter).min(self.max)
        })
    }
}

impl Exponential {
    fn rules(&self) -> Rules<'_> {
        let Self { jitter, max_attempts, resync, ref terminal_if, .. } = *self;
        Rules { jitter, max_attempts, resync, terminal_if }
    }
}

export!(Exponential: backoff);

#[cfg(test)]
mod tests;
