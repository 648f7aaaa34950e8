//! An event arrives.

use smol_str::SmolStr;

use super::Queue;
use super::entry::{Entry, Pending, Place, Presence};
use super::judge::Judge;
use crate::model::{Arrival, Cause, Digests, Event, EventError, Instant, Plan, Urgency};
use crate::table::Id;

impl Queue {
    /// Whether the event would change nothing, in which case the caller need not even read its clock.
    pub fn absorbs(&self, event: &Event) -> bool {
        self.keys.find(&event.key).is_some_and(|id| self.is_repeat(&self.keys[id], event))
    }

    /// An event for this key is about to arrive.
    pub fn foresee(&self, key: &str) {
        self.keys.prefetch_search(key);
    }

    pub fn handle_event(
        &mut self,
        now: Instant,
        event: Event,
        judge: &mut impl Judge,
    ) -> Result<(), EventError> {
        event.check_size()?;
        self.report_forgotten(judge);
        let id = match self.keys.search(&event.key) {
            Ok(id) if self.is_repeat(&self.keys[id], &event) => return Ok(()),
            Ok(id) => id,
            Err(_) if self.keys.len() >= self.max_keys => {
                return Err(EventError::TooManyKeys { key: event.key.into(), limit: self.max_keys });
            }
            Err(vacancy) => self.add(vacancy, event.key.clone()),
        };
        let self_caused = event.self_caused;
        if self.keys[id].is_replaced_by(&event) {
            self.start_afresh(now, id, judge);
        }
        let (cause, looks_different) = self.take_note(id, event);
        self.cancel_run(id, cause, self_caused);

        let entry = &self.keys[id];
        let arrival = Arrival {
            now,
            cause,
            self_caused,
            failures: entry.counts.failures,
            early_runs: entry.counts.early_runs.into(),
            fresh_runs: entry.counts.fresh_runs.into(),
            last_run: if matches!(entry.place, Place::Running(_)) { Some(now) } else { entry.last_run },
            pending_since: entry.pending_since(),
        };
        let plan = judge.on_event(entry.about(id, &self.line.groups[entry.group].name), &arrival);

        let urgency = plan.map(|plan| plan.urgency);
        let wakes = match entry.place {
            Place::Paused { wake_on_event } => {
                wake_on_event && (looks_different || urgency > entry.plan.map(|plan| plan.urgency))
            }
            Place::Deferred => {
                plan.is_some_and(|plan| entry.outranks_its_deferred_run(plan.urgency, plan.priority))
            }
            _ => false,
        };
        if wakes {
            self.stop_waiting(now, id);
        }
        if let Some(plan) = plan {
            self.accept(id, &arrival, plan);
        }
        self.reschedule(now, id);
        Ok(())
    }

    fn is_repeat(&self, entry: &Entry, event: &Event) -> bool {
        entry.repeats.contains(self.dedup_epoch, event.cause, event.self_caused)
            && event.labels.as_ref().is_none_or(|labels| labels == entry.labels())
            && (event.version.is_none() || event.version.as_ref() == version_of(entry))
            && event.digests.or(digests_of(entry)) == digests_of(entry)
    }

    /// Records what is true whatever `dedup` says. Gives the cause to plan with, and whether the object's
    /// labels or liveness changed.
    fn take_note(&mut self, id: Id, event: Event) -> (Cause, bool) {
        let entry = &mut self.keys[id];
        let saved = entry.extras.as_ref().filter(|_| event.cause == Cause::Listed);
        let cause = match saved.and_then(|saved| saved.change_in(&event)) {
            Some(change) => change,
            // With no version to say otherwise, an object that is listed after its deletion is another one.
            None if (event.cause, entry.presence) == (Cause::Listed, Presence::Deleted)
                && event.version.is_none() =>
            {
                Cause::Changed
            }
            None => event.cause,
        };

        let was_live = entry.is_live();
        if event.cause != Cause::Related {
            entry.presence = match (cause, entry.presence) {
                // A stream of deletions alone must not keep clearing the memos that limit it.
                (Cause::Deleted, Presence::Absent) => Presence::Absent,
                (Cause::Deleted, _) => Presence::Deleted,
                _ => Presence::Live,
            };
            if let Place::Running(flight) = entry.place {
                let flight = self.flights[flight.get()].as_mut().expect("a running key has a flight");
                flight.deleted |= cause == Cause::Deleted;
                flight.named_since = true;
            }
        }
        let labels = event.labels.filter(|labels| labels != entry.labels());
        let looks_different = labels.is_some() || entry.is_live() != was_live;
        if looks_different {
            entry.repeats.clear();
        }
        let has_version = event.version.is_some() || event.digests != Digests::default();
        if labels.is_some() || has_version || cause == Cause::Deleted {
            entry.edit_extras(|extras| {
                extras.labels = labels.unwrap_or_else(|| extras.labels.clone());
                extras.has_format_1_version &= event.version.is_none();
                // An object that is listed after its deletion is news, whatever its version.
                let older = extras
                    .version
                    .take()
                    .map(|older| if cause == Cause::Deleted { SmolStr::default() } else { older });
                extras.version = event.version.or(older);
                extras.digests = event.digests.or(extras.digests);
                extras.floor.take_if(|_| cause == Cause::Deleted);
            });
        }
        (cause, looks_different)
    }

    /// A new object inherits neither the memos of its predecessor nor the pause that they led to.
    fn start_afresh(&mut self, now: Instant, id: Id, judge: &mut impl Judge) {
        judge.forget_memos(id, &self.keys[id].key);
        if matches!(self.keys[id].place, Place::Paused { .. }) {
            self.stop_waiting(now, id);
        }
    }

    /// A run's own write never cancels it, or it could never end.
    fn cancel_run(&mut self, id: Id, cause: Cause, self_caused: bool) {
        let entry = &self.keys[id];
        if matches!(entry.place, Place::Running(_))
            && !self_caused
            && self.cancel_on.contains(&cause)
            && !self.cancelled.contains(&entry.key)
        {
            self.cancelled.push(entry.key.clone());
        }
    }

    fn accept(&mut self, id: Id, arrival: &Arrival, plan: Plan) {
        let entry = &mut self.keys[id];
        let newer = Pending {
            // A key that was not due a moment ago has not been waiting for a worker since before.
            due: plan.due.max(entry.plan.map_or(Instant::MIN, |older| older.due.min(arrival.now))),
            urgency: plan.urgency,
            priority: plan.priority,
            cause: arrival.cause,
            since: arrival.now,
            urgent_since: (plan.urgency > Urgency::Wait).then_some(arrival.now),
        };
        let mut merged = Pending::merge(entry.plan, newer);
        if plan.hastens {
            merged.due = merged.due.min(newer.due);
        }
        // A repeat of an earlier kind would have something to add again.
        let moved = entry.plan.is_some_and(|older| {
            older.cause != merged.cause || older.due.max(arrival.now) != merged.due.max(arrival.now)
        });
        if moved {
            entry.repeats.clear();
        }
        if plan.absorbs_repeats {
            entry.repeats.insert(self.dedup_epoch, arrival.cause, arrival.self_caused);
        }
        entry.plan = Some(merged);
    }
}

impl Entry {
    /// Whether `event` tells of a new object under this key.
    fn is_replaced_by(&self, event: &Event) -> bool {
        match self.presence {
            Presence::Deleted => !matches!(event.cause, Cause::Related | Cause::Deleted),
            _ if event.cause != Cause::Created => false,
            // It may have been deleted and forgotten.
            Presence::Absent => true,
            // The source missed the deletion, unless it is only repeating itself.
            Presence::Live | Presence::Unlisted => {
                version_of(self).zip(event.version.as_ref()).is_some_and(|(old, new)| old != new)
            }
        }
    }
}

fn digests_of(entry: &Entry) -> Digests {
    entry.extras.as_ref().map(|extras| extras.digests).unwrap_or_default()
}

fn version_of(entry: &Entry) -> Option<&SmolStr> {
    entry.extras.as_ref()?.version.as_ref()
}
