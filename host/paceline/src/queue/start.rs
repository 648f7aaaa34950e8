//! A worker is free.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::entry::{Counts, Entry, FlightIndex, Pending, Place, TimerKind};
use super::judge::Judge;
use super::timers::Sleeper;
use super::{BATCH, Queue, SPACING};
use crate::model::{Cause, Instant, Pause, Priority, Scope, Start, Trigger, Urgency};
use crate::table::Id;

/// Why a run started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Why {
    /// An event's plan fell due.
    Event,
    /// An event ran a failing key before its retry.
    Early,
    /// A failing key's timer fired, or `max_delay` has passed since it gave up.
    Retry,
    /// A healthy key's timer fired.
    Timer,
    /// An operator released the key.
    Release,
}

impl Why {
    /// The name that logs use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Event => "event",
            Self::Early => "early",
            Self::Retry => "retry",
            Self::Timer => "timer",
            Self::Release => "release",
        }
    }
}

/// A run in flight. Its key stays taken until this is handed back.
#[derive(Debug)]
#[must_use]
pub struct Started {
    /// The key to reconcile.
    pub key: SmolStr,
    /// The key's group.
    pub group: SmolStr,
    /// The priority at which it was due.
    pub priority: Priority,
    /// Of the most urgent event that it serves.
    pub cause: Option<Cause>,
    /// Unsuccessful runs in a row before this one.
    pub failures: u32,
    /// Why it started.
    pub why: Why,
    /// When it started.
    pub at: Instant,
    /// How long it was due before that.
    pub waited: Duration,
    /// The process has died in its last runs, and the next death would be held against it.
    pub(crate) is_suspect: bool,
    pub(super) id: Id,
}

/// What a start changed, so that it can be undone, and what has happened since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flight {
    pub started: Instant,
    pub why: Why,
    pub served: Option<Pending>,
    pub counts_before: Counts,
    pub released: bool,
    pub deleted: bool,
    /// A source has spoken of the object, and knows better than the run whether it is gone.
    pub named_since: bool,
    /// Its quotas admitted it before it had ended as deferred.
    pub resumed: bool,
}

impl Flight {
    pub fn new(started: Instant, why: Why, served: Option<Pending>, counts_before: Counts) -> Self {
        Self {
            started,
            why,
            served,
            counts_before,
            released: false,
            deleted: false,
            named_since: false,
            resumed: false,
        }
    }

    fn trigger(&self) -> Trigger {
        match (self.why, self.served.map(|plan| plan.urgency)) {
            (Why::Release, _) | (_, Some(Urgency::Fresh)) => Trigger::Fresh,
            (Why::Retry, _) => Trigger::Retry,
            (_, Some(Urgency::Early)) => Trigger::Early,
            (_, Some(Urgency::Wait)) => Trigger::Wait,
            (_, None) => Trigger::Timer,
        }
    }

    /// The key's plan as it would be had this run not started, given the `newer` one of events since.
    pub fn undone_plan(&self, newer: Option<Pending>) -> Option<Pending> {
        newer.map(|newer| Pending::merge(self.served, newer)).or(self.served)
    }
}

impl Queue {
    /// Whether `poll_start` has a key to ask about.
    pub fn has_candidate(&self) -> bool {
        self.pause_of_all.is_none() && self.line.has_next()
    }

    /// Starts the next run that `limit` allows. Call it only when a worker is free.
    pub fn poll_start(&mut self, now: Instant, judge: &mut impl Judge) -> Option<Started> {
        self.report_forgotten(judge);
        self.pause_of_all.take_if(|pause| pause.until <= now);
        for _ in 0..BATCH {
            let id = self.line.next().filter(|_| self.pause_of_all.is_none())?;
            let entry = &self.keys[id];
            let Place::InLine(priority) = entry.place else { unreachable!("the line holds it") };
            let group = &self.line.groups[entry.group];
            // In a long line, keys have left the cache. This one's turn hides the wait for the next.
            if let Some(follower) = entry.links.next() {
                self.keys.prefetch(follower);
                judge.foresee(follower);
            }
            let start = Start {
                now,
                cost: 1,
                cause: entry.plan.map(|plan| plan.cause),
                priority,
                failures: if is_fresh(entry) { 0 } else { entry.counts.failures },
                last_run: entry.last_run,
                running: self.running() as u32,
                running_in_group: group.running,
                live: entry.is_live(),
            };
            let isolated = self.wait_for_other_suspect(now, id);
            match isolated.or_else(|| judge.admit(entry.about(id, &group.name), &start)) {
                None => return Some(self.start(now, id, priority)),
                Some(pause) => self.pause(now, id, pause),
            }
        }
        self.more_to_ask = true;
        None
    }

    fn pause(&mut self, now: Instant, id: Id, pause: Pause) {
        let until = self.cut(now, pause.until).max(now + Duration::from_nanos(1));
        match pause.scope {
            Scope::All => self.pause_of_all = Some(Pause { until, ..pause }),
            Scope::Group => {
                let group = self.keys[id].group;
                self.line.pause(group, Pause { until, ..pause });
                self.timers.set(Sleeper::Group(group), until);
            }
            Scope::Key => {
                self.keys[id].not_before = until;
                self.move_to(id, Place::Paused { wake_on_event: pause.wake_on_event });
                self.reschedule(now, id);
            }
        }
    }

    fn start(&mut self, now: Instant, id: Id, priority: Priority) -> Started {
        let entry = &mut self.keys[id];
        let waited = entry.due(self.max_delay).map_or(Duration::ZERO, |due| now - due);
        let (why, counts_before) = (why(entry, now, self.max_delay), entry.counts);
        if is_fresh(entry) {
            entry.counts.failures = 0;
            entry.counts.fresh_runs = entry.counts.fresh_runs.saturating_add(1);
        }
        entry.counts.early_runs =
            if why == Why::Early { entry.counts.early_runs.saturating_add(1) } else { 0 };
        entry.not_before = now + SPACING;
        entry.repeats.clear();
        let (served, group) = (entry.plan.take(), entry.group);

        let started = self.take_off(id, Flight::new(now, why, served, counts_before));
        self.line.count_start(group, priority);
        if started.is_suspect {
            self.isolation.running_since = Some(now);
        }
        Started { waited, priority, ..started }
    }

    pub(super) fn take_off(&mut self, id: Id, flight: Flight) -> Started {
        let entry = &mut self.keys[id];
        entry.starts = entry.starts.wrapping_add(1);
        entry.last_trigger = Some(flight.trigger());
        // An early run stands in for the retry, so it does not lower the priority of those that follow.
        let is_for_timer = entry.timer_has_fired(flight.started) || entry.is_failing();
        let by_timer = entry.timer.filter(|_| is_for_timer).map(|_| entry.timer_priority);
        let priority = flight.served.map(|plan| plan.priority).max(by_timer);
        entry.last_priority = priority.unwrap_or(entry.last_priority);
        let started = Started {
            key: entry.key.clone(),
            group: self.line.groups[entry.group].name.clone(),
            priority: flight.served.map(|plan| plan.priority).unwrap_or_default(),
            cause: flight.served.map(|plan| plan.cause),
            failures: entry.counts.failures,
            why: flight.why,
            at: flight.started,
            waited: Duration::ZERO,
            is_suspect: entry.is_suspect(),
            id,
        };
        let index = self.free_flights.pop().unwrap_or_else(|| {
            self.flights.push(None);
            FlightIndex::new(self.flights.len() - 1)
        });
        self.flights[index.get()] = Some(flight);
        self.move_to(id, Place::Running(index));
        self.timers.cancel(Sleeper::Key(id));
        started
    }

    pub(super) fn flight_of(&mut self, id: Id) -> Option<&mut Flight> {
        let Place::Running(index) = self.keys[id].place else { return None };
        self.flights[index.get()].as_mut()
    }
}

fn is_fresh(entry: &Entry) -> bool {
    entry.plan.is_some_and(|plan| plan.urgency == Urgency::Fresh)
}

fn why(entry: &Entry, now: Instant, max_delay: Duration) -> Why {
    match (entry.is_failing() && !is_fresh(entry), entry.is_retry_due(now, max_delay)) {
        (true, true) => Why::Retry,
        (true, false) => Why::Early,
        (false, _) if entry.timer_kind == TimerKind::Release => Why::Release,
        (false, _) if entry.plan.is_some() => Why::Event,
        (false, _) => Why::Timer,
    }
}
