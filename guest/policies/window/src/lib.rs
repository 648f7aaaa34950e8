//! The `window` limit and quota policy.

mod log;

use std::num::NonZeroU32;

use paceline_policy::{
    Admission, Context, Feedback, Finished, GroupUse, Instant, Limit, Scope, Slot, Span, Start, export,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::log::Log;

/// Up to this count each start is logged at its instant. Above it, at the end of one of this many slices of
/// the span, which keeps the bound and the size of the memo.
const SLICES: u32 = 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Window {
    /// The most starts, or units of cost, in any span of `per`. With neither set: 10 per 1s.
    count: Option<NonZeroU32>,
    /// The length of the span.
    per: Option<Span>,
    /// What has a window of its own: everything together, each group, or each key or subject.
    scope: Scope,
    /// Counts a call from its end, but no more than this after its start. Calls that reach the other side
    /// within this time then keep the bound on its clock too. At most `per`.
    margin: Span,
}

impl Default for Window {
    fn default() -> Self {
        Self { count: None, per: None, scope: Scope::All, margin: Span::ZERO }
    }
}

impl Window {
    fn count(&self) -> u32 {
        self.count.map_or(10, NonZeroU32::get)
    }

    fn per(&self) -> Span {
        self.per.unwrap_or(Span::from_secs(1))
    }

    fn read(&self, now: Instant, cx: &Context) -> Log {
        Log::new(cx.recall_bytes(self.scope).unwrap_or_default(), |at| at + self.per() <= now)
    }

    fn write(&self, mut log: Log, at: Instant, units: u32, cx: &mut Context) {
        let slice = if self.count() > SLICES { (self.per() / SLICES).as_nanos().max(1) } else { 1 };
        log.add(Instant::from_nanos(at.as_nanos().div_ceil(slice).saturating_mul(slice)), units);
        cx.remember_bytes(self.scope, log.as_bytes(), log.latest() + self.per());
    }
}

impl Limit for Window {
    fn configure(&mut self, _: Slot, cx: &mut Context) -> Result<(), String> {
        if self.count.is_some() != self.per.is_some() {
            return Err(r#"set both `count` and `per`, as in { count = 300, per = "3h" }"#.into());
        }
        if self.per().is_zero() {
            return Err("`per` must be longer than 0s".into());
        }
        if self.margin > self.per() {
            return Err("`margin` must be no longer than `per`".into());
        }
        if self.scope != Scope::Group {
            cx.declare_group_use(GroupUse::Unused);
        }
        Ok(())
    }

    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        let (cost, count) = (start.cost(), self.count());
        let Some(others) = count.checked_sub(cost) else {
            return Admission::Never(format!("a cost of {cost} is above the `count` of {count}"));
        };
        if cost == 0 {
            return Admission::Go;
        }
        let log = self.read(start.now(), cx);
        if let Some(last_to_leave) = log.latest_beyond(others) {
            return Admission::wait(self.scope, last_to_leave + self.per());
        }
        self.write(log, start.now(), cost, cx);
        Admission::Go
    }
}

impl Feedback for Window {
    fn wanted(&self) -> bool {
        !self.margin.is_zero()
    }

    fn on_finish(&self, run: &Finished, cx: &mut Context) {
        let started = run.ended() - run.took();
        let arrived_by = run.ended().min(started + self.margin);
        if run.cost() == 0 || arrived_by == started || arrived_by + self.per() <= run.ended() {
            return;
        }
        let mut log = self.read(run.ended(), cx);
        if started + self.per() > run.ended() {
            // Units are alike. If these are another call's, this call's own are no earlier, and stand for them.
            log.remove_from(started, run.cost());
        }
        self.write(log, arrived_by, run.cost(), cx);
    }
}

export!(Window: limit, feedback);

#[cfg(test)]
mod tests;
