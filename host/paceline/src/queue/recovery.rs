//! What a restart means for a key beyond its saved timers: the process died in its run, or the program is new.

use super::entry::Pending;
use super::start::Started;
use super::{Ending, Id, Judge, Queue};
use crate::model::{Cause, Instant, Outcome, Priority, Urgency};

/// This many deaths in a row during a key's runs are held against it.
const MAX_INTERRUPTIONS: u8 = 3;

impl Queue {
    /// Ends a restored run that the process died in. It is owed again, unless that keeps happening: then the key
    /// may be the cause, and it fails, so that it backs off.
    pub fn handle_interruption(&mut self, now: Instant, run: Started, judge: &mut impl Judge) {
        let id = run.id;
        let count = self.keys[id].extras.as_ref().map_or(0, |extras| extras.interruptions).saturating_add(1);
        let key = run.key.clone();
        if count < MAX_INTERRUPTIONS {
            self.handle_abort(now, run);
        } else {
            let error = format!("the process died during each of its last {count} runs");
            tracing::warn!(?key, "{error}, so the key backs off");
            // The time for which the process was down is no part of the run.
            self.flight_of(id).into_iter().for_each(|flight| flight.started = now);
            self.handle_finish(
                now,
                run,
                &Ending { error: Some(error.into()), ..Outcome::Failed.into() },
                judge,
            );
        }
        if let Some(id) = self.find(&key) {
            self.keys[id].edit_extras(|extras| extras.interruptions = count);
        }
    }

    /// Gives a failing key one early run at low priority, since the new program may have the fix. Its floor stays.
    pub fn retry_under_new_program(&mut self, now: Instant, id: Id) {
        let entry = &mut self.keys[id];
        if entry.is_failing() {
            let early = Pending::after_restart(now, entry.live, Priority::Low);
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
