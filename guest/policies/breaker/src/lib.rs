//! The `breaker` limit and quota policy.

use std::num::NonZeroU32;

use paceline_policy::{
    Admission, Context, Feedback, Finished, Instant, Limit, Memo, Outcome, Pause, Scope, Slot, Span, Start,
    export,
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Breaker {
    /// How many failures in a row open it.
    failures: NonZeroU32,
    /// How long it stays open before a probe, unless a hint says longer.
    open_for: Span,
    /// How long to wait for a probe's outcome before the next probe.
    probe_timeout: Span,
    /// The outcomes that are failures. Any other closes it.
    fail_on: Vec<Outcome>,
    /// What has a breaker of its own: everything together, each group, or each key or subject.
    scope: Scope,
    /// After this long with no call, it is closed and its failures are forgotten.
    forget_after: Span,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failures: const { NonZeroU32::new(5).unwrap() },
            open_for: Span::from_secs(30),
            probe_timeout: Span::from_mins(1),
            fail_on: vec![Outcome::Failed, Outcome::Throttled],
            scope: Scope::All,
            forget_after: Span::from_hours(1),
        }
    }
}

/// A breaker with no failures has no memo.
#[derive(Clone, Copy)]
struct Trouble {
    failures: u32,
    failed_at: Instant,
    /// While it is open, when the next probe may go.
    next_probe: Instant,
    probing: bool,
}

impl Memo for Trouble {
    fn pack(self) -> [u64; 4] {
        (self.failures, self.failed_at, self.next_probe, self.probing).pack()
    }

    fn unpack(words: [u64; 4]) -> Self {
        let (failures, failed_at, next_probe, probing) = Memo::unpack(words);
        Self { failures, failed_at, next_probe, probing }
    }
}

impl Breaker {
    fn is_open(&self, trouble: &Trouble) -> bool {
        trouble.failures >= self.failures.get()
    }

    fn write(&self, trouble: Trouble, cx: &mut Context) {
        cx.remember(self.scope, trouble, trouble.next_probe + self.forget_after);
    }
}

impl Limit for Breaker {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        if self.fail_on.is_empty() || self.fail_on.contains(&Outcome::Succeeded) {
            return Err("`fail_on` must list at least one outcome, and not `succeeded`".into());
        }
        if self.open_for.is_zero() || self.probe_timeout.is_zero() || self.forget_after.is_zero() {
            return Err("`open_for`, `probe_timeout` and `forget_after` must be longer than 0s".into());
        }
        Ok(())
    }

    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        let Some(trouble) = cx.recall(self.scope).filter(|trouble| self.is_open(trouble)) else {
            return Admission::Go;
        };
        if trouble.next_probe > start.now() {
            let pause = Pause::new(self.scope, trouble.next_probe);
            return Admission::Wait(if trouble.probing { pause.wake_on_finish() } else { pause });
        }
        self.write(Trouble { next_probe: start.now() + self.probe_timeout, probing: true, ..trouble }, cx);
        Admission::Go
    }
}

impl Feedback for Breaker {
    fn on_finish(&self, run: &Finished, cx: &mut Context) {
        let trouble = cx.recall::<Trouble>(self.scope);
        // A call that was out when it opened is no probe.
        if trouble
            .is_some_and(|trouble| self.is_open(&trouble) && run.ended() - run.took() <= trouble.failed_at)
        {
            return;
        }
        if self.fail_on.contains(&run.outcome()) {
            let failures = trouble.map_or(0, |trouble| trouble.failures).saturating_add(1);
            let next_probe = run.ended() + self.open_for.max(run.hint().unwrap_or_default());
            self.write(Trouble { failures, failed_at: run.ended(), next_probe, probing: false }, cx);
        } else if trouble.is_some() {
            cx.forget(self.scope);
        }
    }
}

export!(Breaker: limit, feedback);

#[cfg(test)]
mod tests;
