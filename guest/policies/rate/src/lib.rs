//! The `rate` limit and quota policy.

mod bucket;

use std::num::NonZeroU32;

use paceline_policy::{
    Admission, Context, Feedback, Finished, GroupUse, Instant, Limit, Outcome, Pause, Scope, Slot, Span,
    Start, export,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::bucket::{Bucket, Level, Meter};

/// What bounds a loop in which every run succeeds.
const PER_KEY: Bucket = Bucket { every: Some(Span::from_secs(1)), burst: NonZeroU32::new(50).unwrap() };

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Rate {
    /// One bucket for everything. Off unless set.
    overall: Option<Bucket>,
    /// A bucket for each group. Off unless set.
    per_group: Option<Bucket>,
    /// A bucket for each key or subject. Unless set: every 1s with a burst of 50, and off in a quota.
    per_key: Option<Bucket>,
    /// The shortest gap from the end of a key's run to its next start.
    rest: Span,
    /// How many runs of one group may be in flight. Off unless set.
    max_running_per_group: Option<NonZeroU32>,
    /// Outcomes that give the tokens back.
    refund_on: Vec<Outcome>,

    /// Widest first. A scope that needs no memo has none.
    #[serde(skip)]
    meters: [Option<Meter>; 3],
    #[serde(skip)]
    is_quota: bool,
}

impl Limit for Rate {
    fn configure(&mut self, slot: Slot, cx: &mut Context) -> Result<(), String> {
        self.is_quota = slot == Slot::Quota;
        if self.is_quota && !self.rest.is_zero() {
            return Err("`rest` is for the runs of a key; in a quota, space calls with `per_key`".into());
        }
        let per_key = self.per_key.or((!self.is_quota).then_some(PER_KEY));
        let meters = [
            Meter::new(Scope::All, "overall", self.overall.unwrap_or_default())?,
            Meter::new(Scope::Group, "per_group", self.per_group.unwrap_or_default())?,
            Meter::new(Scope::Key, "per_key", per_key.unwrap_or_default())?,
        ];
        self.meters = meters.map(|meter| (meter.is_on() || self.holds(&meter)).then_some(meter));
        if self.meters[1].is_none() && self.max_running_per_group.is_none() {
            cx.declare_group_use(GroupUse::Unused);
        }
        Ok(())
    }

    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        let cost = start.cost();
        for meter in self.meters.iter().flatten() {
            if let Some(burst) = meter.too_small_for(cost) {
                let setting = meter.setting;
                return Admission::Never(format!(
                    "a cost of {cost} is above the `{setting}` burst of {burst}"
                ));
            }
        }

        let mut levels = [None; 3];
        for (index, scope) in [Scope::All, Scope::Group, Scope::Key].into_iter().enumerate() {
            let metered = self.meters[index].as_ref().map(|meter| (meter, meter.read(start.now(), cx)));
            if let Some(pause) = self.refusal(scope, metered, start) {
                return Admission::Wait(pause);
            }
            levels[index] = metered;
        }

        for (meter, level) in levels.iter_mut().flatten().filter(|(meter, _)| meter.is_on()) {
            level.take(cost);
            meter.write(*level, cx);
        }
        Admission::Go
    }
}

impl Feedback for Rate {
    fn wanted(&self) -> bool {
        self.is_quota || !self.refund_on.is_empty()
    }

    fn on_finish(&self, run: &Finished, cx: &mut Context) {
        let refund = self.refund_on.contains(&run.outcome());
        let retry_after = run.hint().filter(|_| run.outcome() == Outcome::Throttled);
        for meter in self.meters.iter().flatten() {
            let retry_after = retry_after.filter(|_| self.holds(meter));
            let refund = refund && meter.is_on();
            if !refund && retry_after.is_none() {
                continue;
            }
            let mut level = meter.read(run.ended(), cx);
            if refund {
                level.give_back(run.cost());
            }
            if let Some(wait) = retry_after {
                level.held_until = level.held_until.max(run.ended() + wait);
            }
            meter.write(level, cx);
        }
    }
}

impl Rate {
    /// Whether this meter's memo carries a Retry-After.
    fn holds(&self, meter: &Meter) -> bool {
        self.is_quota && meter.scope == Scope::Key
    }

    fn refusal(&self, scope: Scope, metered: Option<(&Meter, Level)>, start: &Start) -> Option<Pause> {
        let refilled = metered.and_then(|(meter, level)| meter.short_until(level, start.cost()));
        let held = metered.map(|(_, level)| level.held_until);
        let rested = start.last_run().filter(|_| scope == Scope::Key && !self.rest.is_zero());
        let until = refilled.max(held).max(rested.map(|ended| ended + self.rest));

        if let Some(until) = until.filter(|&until| until > start.now()) {
            let pause = Pause::new(scope, until);
            return Some(if self.refund_on.is_empty() { pause } else { pause.wake_on_finish() });
        }
        let full = scope == Scope::Group
            && self.max_running_per_group.is_some_and(|most| start.running_in_group() >= most.get());
        full.then(|| Pause::new(scope, Instant::MAX).wake_on_finish())
    }
}

export!(Rate: limit, feedback);

#[cfg(test)]
mod tests;
