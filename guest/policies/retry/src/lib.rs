//! What `exponential` and `fast-slow` share: everything but the curve.

use std::num::NonZeroU32;

use paceline_policy::{Context, Finished, Outcome, Span, Timer};

/// The settings that both have.
pub struct Rules<'a> {
    pub jitter: f64,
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
        if run.succeeded() {
            let resync = self.resync().filter(|_| run.live());
            return run.hint().or(resync).map(|after| Timer::after(cx.jitter_down(after, self.jitter)));
        }
        if self.gives_up(run, cx) {
            return None;
        }
        if let (Outcome::Waiting, Some(hint)) = (run.outcome(), run.hint()) {
            return Some(Timer::after(hint));
        }
        let delay = run.backoff_left().unwrap_or_else(|| curve(cx));
        let at_least = run.hint().map_or(Span::ZERO, |hint| cx.jitter_up(hint, self.jitter));
        Some(Timer::after(delay.max(at_least)))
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
