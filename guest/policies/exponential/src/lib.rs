//! The `exponential` backoff policy.

mod streak;

use std::num::NonZeroU32;

use paceline_policy::{Backoff, Context, Finished, Slot, Span, Timer, export};
use retry::{Budget, MIN_THROTTLED_DELAY, Rules, is_throttled_without_hint};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Exponential {
    /// The delay after the first failure.
    base: Span,
    /// What each further failure multiplies the delay by.
    factor: f64,
    /// The longest delay, unless a hint asks for more.
    max: Span,
    /// The fraction of a delay by which it varies at random, from 0 to 1.
    jitter: f64,
    /// Give up once this many runs in a row have failed, unless the last was throttled. Off unless set.
    max_attempts: Option<NonZeroU32>,
    /// Run a live key again this long after a success with no hint, or after giving up. Off unless set.
    resync: Option<Span>,
    /// An error that contains one of these texts counts as terminal.
    terminal_if: Vec<String>,
    /// A key keeps its failure count until it has been healthy for this long, or is edited. Off unless set.
    reset_after: Option<Span>,
    /// Shared by the retries of all keys, so that many which fail together do not flood the other side.
    retry_budget: Budget,
}

impl Default for Exponential {
    fn default() -> Self {
        Self {
            base: Span::from_millis(5),
            factor: 2.0,
            max: Span::from_secs(1000),
            jitter: 0.1,
            max_attempts: None,
            resync: None,
            terminal_if: Vec::new(),
            reset_after: None,
            retry_budget: Budget::default(),
        }
    }
}

impl Backoff for Exponential {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        if self.factor < 1.0 {
            return Err("`factor`: expected a number that is 1 or more".into());
        }
        self.reset_after.take_if(|after| after.is_zero());
        self.rules().validate()
    }

    fn ignores_plain_success(&self) -> bool {
        self.rules().resync().is_none() && self.reset_after.is_none()
    }

    fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer> {
        let timer = |run: &Finished, cx: &mut Context| self.rules().timer(run, cx, |cx| self.delay(run, cx));
        match self.reset_after {
            Some(reset_after) => streak::carry_over(run, reset_after, cx, timer),
            None => timer(run, cx),
        }
    }
}

impl Exponential {
    fn rules(&self) -> Rules<'_> {
        let Self { max, jitter, retry_budget: budget, max_attempts, resync, ref terminal_if, .. } = *self;
        Rules { max, jitter, budget, max_attempts, resync, terminal_if }
    }

    fn delay(&self, run: &Finished, cx: &mut Context) -> Span {
        let base =
            if is_throttled_without_hint(run) { self.base.max(MIN_THROTTLED_DELAY) } else { self.base };
        let steps = run.failures().saturating_sub(1).try_into().unwrap_or(i32::MAX);
        // Failures that piled up under a small base must not become days under a large one. The bound leaves
        // room for `factor` to act on a delay that jitter shortened.
        let max_growth = (self.factor / (1.0 - self.jitter).max(0.5)).max(4.0);
        let ramp = base.max(run.last_delay().mul_f64(max_growth));
        let delay = base.mul_f64(self.factor.powi(steps)).min(ramp).min(self.max);
        // The range is cut, not the draw, or half the keys at `max` would retry in the same instant.
        let spread = delay.mul_f64(self.jitter);
        cx.between(delay - spread, (delay + spread).min(self.max))
    }
}

export!(Exponential: backoff);

#[cfg(test)]
mod tests;
