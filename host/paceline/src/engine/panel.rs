//! Who answers the queue: each slot's policy, the fallback behind it and the shadow beside it.

use std::time::Duration;

use smol_str::SmolStr;

use super::fallback;
use super::holds::Holds;
use super::shadow::Shadow;
use crate::model::{About, Admission, Arrival, FinishedRun, Instant, Pause, Plan, Scope, Start, Timer};
use crate::policy::{Chain, Guest};
use crate::queue::{Id, Judge};

/// A `limit` that only ever says "in a moment" would be asked in a hot loop. After this many such answers
/// with no start, it is asked once per `MOMENT`.
const MOST_MOMENTS: u32 = 1024;
const MOMENT: Duration = Duration::from_millis(1);

pub struct Panel {
    pub dedup: Guest,
    pub limit: Chain,
    pub backoff: Guest,
    pub shadows: Shadows,
    pub holds: Holds,
    pub limit_fallback: fallback::Limit,
    pub moments: u32,
}

#[derive(Default)]
pub struct Shadows {
    pub dedup: Option<Shadow<Guest>>,
    pub limit: Option<Shadow<Chain>>,
    pub backoff: Option<Shadow<Guest>>,
}

impl Panel {
    pub fn next_sweep(&self) -> Option<Instant> {
        let earlier = |a: Option<Instant>, b: Option<Instant>| a.zip(b).map(|(a, b)| a.min(b)).or(a).or(b);
        let mut next = earlier(self.dedup.next_sweep(), self.backoff.next_sweep());
        next = earlier(next, self.limit.next_sweep());
        for shadow in self.shadows.dedup.iter().chain(&self.shadows.backoff) {
            next = earlier(next, shadow.policy.next_sweep());
        }
        earlier(next, self.shadows.limit.as_ref().and_then(|shadow| shadow.policy.next_sweep()))
    }

    pub fn sweep(&mut self, now: Instant) {
        self.guests().for_each(|guest| guest.sweep(now));
    }

    fn guests(&mut self) -> impl Iterator<Item = &mut Guest> {
        let Shadows { dedup, limit, backoff } = &mut self.shadows;
        let shadows = dedup.iter_mut().chain(backoff).map(|shadow| &mut shadow.policy);
        let links = limit.iter_mut().map(|shadow| &mut shadow.policy).chain([&mut self.limit]);
        [&mut self.dedup, &mut self.backoff]
            .into_iter()
            .chain(shadows)
            .chain(links.flat_map(Chain::links_mut))
    }

    fn ask_limit(&mut self, about: About<'_>, start: &Start) -> Option<Pause> {
        let pause = match self.limit.admit(about, start) {
            Ok(Admission::Go) => {
                self.limit.commit();
                None
            }
            Ok(Admission::Wait(pause)) => Some(pause),
            Ok(Admission::Never(_)) | Err(_) => return self.limit_fallback.admit(start),
        };
        self.limit_fallback.policy_answered();
        pause
    }
}

impl Judge for Panel {
    fn on_event(&mut self, about: About<'_>, arrival: &Arrival) -> Option<Plan> {
        let plan = self.dedup.on_event(about, arrival).unwrap_or_else(|_| Some(fallback::on_event(arrival)));
        if let Some(shadow) = &mut self.shadows.dedup {
            shadow.on_event(about, arrival, plan);
        }
        plan
    }

    fn admit(&mut self, about: About<'_>, start: &Start) -> Option<Pause> {
        if let Some(until) = self.holds.held_until(start.now, about.key) {
            return Some(Pause::new(Scope::Key, until));
        }
        let pause = self.ask_limit(about, start);
        if let Some(shadow) = &mut self.shadows.limit {
            shadow.admit(about, start, pause);
        }
        let is_moment = pause.is_some_and(|pause| pause.until - start.now < MOMENT);
        self.moments = if is_moment { self.moments.saturating_add(1) } else { 0 };
        if self.moments > MOST_MOMENTS { Some(Pause::new(Scope::All, start.now + MOMENT)) } else { pause }
    }

    fn foresee(&self, seat: Id) {
        self.limit.links().iter().for_each(|link| link.foresee(seat));
    }

    fn vacate(&mut self, seat: Id, key: &str) {
        self.guests().for_each(|guest| guest.vacate(seat, key));
    }

    fn forget_memos(&mut self, seat: Id, key: &SmolStr) {
        self.guests().for_each(|guest| guest.forget_key(seat, key));
    }

    fn on_finish(&mut self, about: About<'_>, run: &FinishedRun) {
        self.limit.on_finish(about, run);
        if let Some(shadow) = &mut self.shadows.limit {
            shadow.policy.on_finish(about, run);
        }
    }

    fn after_run(&mut self, about: About<'_>, run: &FinishedRun) -> Option<Timer> {
        let timer = self
            .backoff
            .after_run(about, run)
            .unwrap_or_else(|_| fallback::after_run(run, about.state.last_priority));
        if let Some(shadow) = &mut self.shadows.backoff {
            shadow.after_run(about, run, timer);
        }
        timer
    }

    fn take_advances(&mut self) -> u32 {
        self.backoff.take_advances()
    }

    fn replay(&mut self, about: About<'_>, run: &FinishedRun, standing: Option<Timer>) -> Option<Timer> {
        self.backoff.after_run(about, run).unwrap_or(standing)
    }
}
