//! What `exponential` and `fast-slow` share: everything but the curve.

mod budget;

use std::num::NonZeroU32;

pub use budget::Budget;
use paceline_policy::{Context, Finished, Outcome, Span, Timer};

/// The other side has asked us to slow down, and a retry within milliseconds would not.
pub const MIN_THROTTLED_DELAY: Span = Span::from_secs(1);

/// Whether [`MIN_THROTTLED_DELAY`] applies.
pub fn is_throttled_without_hint(run: &Finished) -> bool {
    run.outcome() == Outcome::Throttled && run.hint().is_none()
}

/// The settings that both have.
pub struct Rules<'a> {
    /// The longest delay of the curve.
    pub max: Span,
    pub jitter: f64,
    pub budget: Budget,
    pub max_attempts: Option<NonZeroU32>,
    pub resync: Option<Span>,
    pub terminal_if: &'a [String],
}

impl Rules<'_> {
    pub fn validate(&self) -> Result<(), String> {
        if !(0.0..=1.0).contains(&self.jitter) {
            return Err("`jitter`: expected a fraction from 0 to 1".into());
        }
        if self.terminal_if.iter().any(String::is_empty) {
            return Err("`terminal_if`: an empty text would match every error".into());
        }
        Ok(())
    }

    /// Zero is off too.
    pub fn resync(&self) -> Option<Span> {
        self.resync.filter(|every| !every.is_zero())
    }

    /// The timer after `run`. `curve` gives the delay of a counted failure.
    #[inline]
    pub fn timer(
        &self,
        run: &Finished,
        cx: &mut Context,
        curve: impl FnOnce(&mut Context) -> Span,
    ) -> Option<Timer> {
        let resync = self.resync().filter(|_| run.live());
        let after = if run.succeeded() {
            self.budget.refill(run, cx);
            cx.jitter_down(run.hint().or(resync)?, self.jitter)
        } else if self.gives_up(run, cx) {
            let resync = resync?;
            cx.give_up();
            cx.jitter_down(resync, self.jitter)
        } else {
            self.retry_delay(run, cx, curve)
        };
        Some(Timer::after(after).priority(cx.follow_up_priority()))
    }

    #[inline]
    fn retry_delay(
        &self,
        run: &Finished,
        cx: &mut Context,
        curve: impl FnOnce(&mut Context) -> Span,
    ) -> Span {
        if let (Outcome::Waiting, Some(hint)) = (run.outcome(), run.hint()) {
            return hint;
        }
        let delay = run.backoff_left().unwrap_or_else(|| curve(cx));
        let at_least = run.hint().or(is_throttled_without_hint(run).then_some(MIN_THROTTLED_DELAY));
        let delay = delay.max(at_least.map_or(Span::ZERO, |least| cx.jitter_up(least, self.jitter)));
        // A hint is the other side's own budget, and the retry that an early run cut into has paid already.
        if run.hint().is_some() || run.backoff_left().is_some() {
            return delay;
        }
        self.budget.delay(run, delay, self.max, self.jitter, cx)
    }

    fn gives_up(&self, run: &Finished, cx: &Context) -> bool {
        let exhausted = self.max_attempts.is_some_and(|most| run.failures() >= most.get());
        run.outcome() == Outcome::Terminal
            || (exhausted && run.outcome() != Outcome::Throttled)
            || self.error_is_terminal(cx)
    }

    fn error_is_terminal(&self, cx: &Context) -> bool {
        !self.terminal_if.is_empty()
            && cx
                .error_message()
                .is_some_and(|error| self.terminal_if.iter().any(|text| error.contains(text)))
    }
}
