//! What a restart means for a key beyond its saved timers: the process died in its run, or the program is new.

use std::time::Duration;

use super::entry::{Entry, Pending};
use super::start::Started;
use super::{Ending, Id, Judge, Queue};
use crate::config::SLOW_RUN;
use crate::model::{Cause, Instant, Outcome, Pause, Priority, Scope, Urgency};

/// This many deaths in a row during a key's runs are held against it.
const MAX_INTERRUPTIONS: u8 = 3;
/// The floor after that death. It doubles with each further one, up to [`MAX_FLOOR`].
const FIRST_FLOOR: Duration = Duration::from_secs(10);
const MAX_FLOOR: Duration = Duration::from_secs(320);
/// For this long after a restore, suspects run one at a time.
const ISOLATION: Duration = Duration::from_secs(300);
/// How often a suspect looks whether the one before it has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Keeps apart the keys that one more death would be held against, so that it is held against one alone.
pub(super) struct Isolation {
    until: Instant,
    /// When the suspect that is running started.
    pub running_since: Option<Instant>,
}

impl Default for Isolation {
    fn default() -> Self {
        Self { until: Instant::MIN, running_since: None }
    }
}

impl Entry {
    /// Whether a death during its next run would be held against it.
    pub fn is_suspect(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.interruptions >= MAX_INTERRUPTIONS - 1)
    }
}

impl Queue {
    /// Ends a restored run that the process died in. It is owed again, unless that keeps happening: then the key
    /// may be the cause, and it fails, so that it backs off. Either way it does not start again for `wait`.
    pub fn handle_interruption(
        &mut self,
        now: Instant,
        run: Started,
        wait: Duration,
        judge: &mut impl Judge,
    ) {
        let id = run.id;
        let count = self.keys[id].extras.as_ref().map_or(0, |extras| extras.interruptions).saturating_add(1);
        let key = run.key.clone();
        self.keys[id].not_before = self.keys[id].not_before.max(self.cut(now, now + wait));
        let floor = count
            .checked_sub(MAX_INTERRUPTIONS)
            .map(|more| (FIRST_FLOOR * (1 << more.min(8))).min(MAX_FLOOR));
        if floor.is_some() {
            let error = format!("the process died during each of its last {count} runs");
            tracing::warn!(?key, "{error}, so the key backs off");
            // The time for which the process was down is no part of the run.
            if let Some(flight) = self.flight_of(id) {
                flight.started = now;
            }
            let ending = Ending { error: Some(error.into()), hint: floor, ..Outcome::Failed.into() };
            self.handle_finish(now, run, &ending, judge);
        } else {
            self.handle_abort(now, run);
        }
        let Some(id) = self.find(&key) else { return };
        // The floor, since a source may send the event that led to the run again at each start.
        let floor = floor.map(|floor| self.cut(now, now + floor));
        self.keys[id]
            .edit_extras(|extras| (extras.interruptions, extras.floor) = (count, extras.floor.max(floor)));
        self.reschedule(now, id);
    }

    /// Begins a time in which suspects run one at a time.
    pub(super) fn isolate_suspects(&mut self, now: Instant) {
        self.isolation.until = now + ISOLATION;
    }

    /// A pause, if this key is a suspect and another has been running for a short while.
    #[inline]
    pub(super) fn wait_for_other_suspect(&self, now: Instant, id: Id) -> Option<Pause> {
        let started = self.isolation.running_since?;
        let must_wait = now < self.isolation.until && now - started < SLOW_RUN && self.keys[id].is_suspect();
        must_wait.then(|| Pause::new(Scope::Key, now + POLL_INTERVAL))
    }

    /// Gives a failing key one early run at low priority, since the new program may have the fix. Its floor stays.
    pub fn retry_under_new_program(&mut self, now: Instant, id: Id) {
        let entry = &mut self.keys[id];
        if entry.is_failing() {
            let early = Pending::after_restart(now, entry.is_live(), Priority::Low);
            let cause = entry.plan.map_or(early.cause, |plan| plan.cause);
            entry.plan = Some(Pending::merge(entry.plan, Pending { cause, ..early }));
            self.reschedule(now, id);
        }
    }
}

impl Pending {
    /// The plan for a run that a restart owes a key, for no event that is known.
    pub(super) fn after_restart(now: Instant, is_live: bool, priority: Priority) -> Self {
        let cause = if is_live { Cause::Listed } else { Cause::Deleted };
        Self { due: now, urgency: Urgency::Early, priority, cause, since: now, urgent_since: Some(now) }
    }
}
