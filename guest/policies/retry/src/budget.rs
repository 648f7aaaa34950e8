//! The budget that all keys' retries share.
//!
//! A failure takes a token, on credit if there is none, and its timer is set for when that token will be there.
//! A success after such a wait shows that the outage may be over, so it gives tokens back and has the host bring as
//! many timers forward. Each of those that succeeds does the same, so a backlog clears at the speed of its runs.
//!
//! While first failures are rare, their retries go ahead of the line, and still take a token. Otherwise one
//! tenant's outage would make every other key wait minutes after a single conflict.

use std::num::NonZeroU32;

use paceline_policy::{Context, Finished, Instant, Scope, Span};
use schemars::JsonSchema;
use serde::Deserialize;

/// The tokens that such a success gives back: its own, and one more, so that recovery gathers speed.
const REFUND: u32 = 2;

/// First failures are rare while they would fit in a budget of this share of the rate and the burst.
const FIRST_RETRY_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Budget {
    /// How often a token comes back. At 0s the budget is off.
    every: Span,
    /// How many retries may go with no wait.
    burst: NonZeroU32,
    /// The longest that a retry waits for the budget.
    max_wait: Span,
}

/// The rate and the burst are client-go's.
impl Default for Budget {
    fn default() -> Self {
        Self {
            every: Span::from_millis(100),
            burst: const { NonZeroU32::new(100).unwrap() },
            max_wait: Span::from_mins(5),
        }
    }
}

/// The memo counts tokens and not time, so that other settings read it at their own rate.
#[derive(Clone, Copy)]
struct Spent {
    at: Instant,
    tokens: f64,
    /// The first failures that count against [`FIRST_RETRY_SHARE`].
    first_failures: f64,
}

impl Spent {
    fn less(self, tokens: f64, first_failures: f64) -> Self {
        Self {
            at: self.at,
            tokens: (self.tokens - tokens).max(0.0),
            first_failures: (self.first_failures - first_failures).max(0.0),
        }
    }
}

impl Budget {
    /// The delay of a retry whose own backoff is `own`. The budget does not take it past `max`.
    #[inline]
    pub(crate) fn delay(&self, run: &Finished, own: Span, max: Span, jitter: f64, cx: &mut Context) -> Span {
        let cap = self.max_wait.min(max);
        if self.every.is_zero() || own >= cap {
            return own;
        }
        let wait = if run.replay() { Some(self.wait_so_far(run, cx)) } else { self.take(run, cap, cx) };
        let wait = wait.filter(|&wait| wait <= cap).unwrap_or_else(|| cx.jitter_down(cap, jitter));
        if wait > own {
            cx.allow_advance(own);
        }
        wait.max(own)
    }

    /// For a replay. A key that is waiting keeps its place, unless the line now ends sooner. With no memo, the line
    /// is that of another policy, and its end is not known.
    fn wait_so_far(&self, run: &Finished, cx: &Context) -> Span {
        if !cx.awaits_budget() {
            return Span::ZERO;
        }
        let line_ends = self.recall(run.ended(), cx).map_or(Instant::MAX, |spent| self.repaid_at(spent));
        (line_ends - run.ended()).min(run.last_delay())
    }

    /// Takes a token, and gives the wait for it. Past `cap` it takes none, so that the debt never outgrows that.
    fn take(&self, run: &Finished, cap: Span, cx: &mut Context) -> Option<Span> {
        let unspent = Spent { at: run.ended(), tokens: 0.0, first_failures: 0.0 };
        let mut spent = self.recall(run.ended(), cx).unwrap_or(unspent);
        let mut goes_ahead = false;
        if run.attempts() <= 1 {
            // Those that are refused count too, up to twice the burst, so that a steady stream gets no extra rate.
            let burst = f64::from(self.burst.get()) * FIRST_RETRY_SHARE;
            spent.first_failures = (spent.first_failures + 1.0).min(2.0 * burst.max(1.0));
            goes_ahead = spent.first_failures <= burst;
        }
        let taken = Spent { tokens: spent.tokens + 1.0, ..spent };
        let wait = Some(self.repaid_at(taken) - run.ended()).filter(|&wait| wait <= cap);
        self.remember(if wait.is_some() { taken } else { spent }, cx);
        if goes_ahead { Some(Span::ZERO) } else { wait }
    }

    /// Hears of a success. Only that of a key which waited counts: other keys say nothing about those that wait.
    #[inline]
    pub(crate) fn refill(&self, run: &Finished, cx: &mut Context) {
        if self.every.is_zero() || !cx.awaits_budget() {
            return;
        }
        if let Some(spent) = self.recall(run.ended(), cx) {
            self.remember(spent.less(REFUND.into(), 0.0), cx);
        }
        cx.advance_retries(REFUND);
    }

    /// What is spent at `now`, or at the latest write if that is later, as it is in a replay.
    fn recall(&self, now: Instant, cx: &Context) -> Option<Spent> {
        let (at, tokens, first_failures): (Instant, f64, f64) = cx.recall(Scope::All)?;
        let returned = (now - at).as_nanos() as f64 / self.every.as_nanos() as f64;
        Some(Spent { at: at.max(now), tokens, first_failures }.less(returned, returned * FIRST_RETRY_SHARE))
    }

    fn remember(&self, Spent { at, tokens, first_failures }: Spent, cx: &mut Context) {
        let until = at + self.every.mul_f64(tokens.max(first_failures / FIRST_RETRY_SHARE));
        cx.remember(Scope::All, (at, tokens, first_failures), until);
    }

    /// When the tokens that were taken on credit will have come, or the beginning of time if there are none.
    fn repaid_at(&self, spent: Spent) -> Instant {
        let owed = spent.tokens - f64::from(self.burst.get());
        if owed > 0.0 { spent.at + self.every.mul_f64(owed) } else { Instant::MIN }
    }
}
