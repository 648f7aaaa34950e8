//! `reset_after`: the failures that a brief success does not wipe out.
//!
//! The host zeroes a key's count at any success, so the earlier failures live in a memo, which expires once the key
//! has been healthy for long enough.

use paceline_policy::{Context, Finished, Memo, Scope, Span, Timer, Trigger};

/// How long past its timer a failing key's memo is kept, for a retry that is held up or a key that gave up.
const MEMO_MARGIN: Span = Span::from_hours(7 * 24);

#[derive(Clone, Copy, Default)]
struct Streak {
    /// The failures before the key's latest success.
    carried: u32,
    /// Those and the ones since. It equals `carried` while the key is healthy.
    failures: u32,
    /// The delay after the latest of them.
    last_delay: Span,
}

impl Memo for Streak {
    fn pack(self) -> [u64; 4] {
        (self.carried, self.failures, self.last_delay).pack()
    }

    fn unpack(words: [u64; 4]) -> Self {
        let (carried, failures, last_delay) = Memo::unpack(words);
        Self { carried, failures, last_delay }
    }
}

/// Gives the answer of `timer` to `run`, as it would be if brief successes had kept the count.
pub fn carry_over(
    run: &Finished,
    reset_after: Span,
    cx: &mut Context,
    timer: impl FnOnce(&Finished, &mut Context) -> Option<Timer>,
) -> Option<Timer> {
    if cx.last_trigger() == Some(Trigger::Fresh) {
        cx.forget(Scope::Key);
    }
    let streak: Streak = cx.recall(Scope::Key).unwrap_or_default();
    let was_healthy = streak.failures == streak.carried;
    if run.succeeded() {
        // Only the first success starts the clock, or a key that polls would never be forgiven.
        if !was_healthy {
            cx.remember(Scope::Key, Streak { carried: streak.failures, ..streak }, run.ended() + reset_after);
        }
        return timer(run, cx);
    }

    let failures = streak.carried.saturating_add(run.failures());
    let last_delay = if was_healthy && streak.carried > 0 { streak.last_delay } else { run.last_delay() };
    let answer = timer(&run.with_failures(failures).with_last_delay(last_delay), cx);
    let delay = answer.map_or(Span::ZERO, |timer| timer.after);
    let last_delay = if run.backoff_left().is_some() { last_delay } else { delay };
    cx.remember(Scope::Key, Streak { failures, last_delay, ..streak }, run.ended() + delay + MEMO_MARGIN);
    answer
}
