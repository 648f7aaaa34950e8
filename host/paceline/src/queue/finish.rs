//! A run ends.

use std::time::Duration;

use arcstr::ArcStr;

use super::Queue;
use super::entry::{Counts, Entry, Place, Presence, TimerKind};
use super::judge::Judge;
use super::start::{Flight, Started, Why};
use crate::model::{FinishedRun, Instant, Outcome, Timer, Urgency, nanos};
use crate::table::Id;

/// What the reconciler reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    /// How it went.
    pub outcome: Outcome,
    /// Its requeue-after, or the other side's Retry-After.
    pub hint: Option<Duration>,
    /// What went wrong.
    pub error: Option<ArcStr>,
    /// The object no longer exists.
    pub gone: bool,
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, hint: None, error: None, gone: false }
    }
}

impl Queue {
    /// Gives the time of the key's timer, if the run set one.
    pub fn handle_finish(
        &mut self,
        now: Instant,
        started: Started,
        ending: &Ending,
        judge: &mut impl Judge,
    ) -> Option<Instant> {
        if ending.outcome == Outcome::Cancelled {
            self.handle_abort(now, started);
            return None;
        }
        let id = started.id;
        let flight = self.land(&started);
        let timer = if ending.outcome == Outcome::Deferred {
            let entry = &self.keys[id];
            let is_outranked =
                entry.plan.is_some_and(|plan| entry.outranks_its_deferred_run(plan.urgency, plan.priority));
            undo_start(&mut self.keys[id], &flight);
            if !(is_outranked || flight.resumed || flight.released) {
                self.move_to(id, Place::Deferred);
            }
            None
        } else {
            self.judge_run(now, id, &flight, ending, judge)
        };
        if flight.released {
            self.reset_backoff(now, id);
        }
        self.reschedule(now, id);
        self.advance_retries(now, judge.take_advances());
        timer
    }

    /// The run was cancelled through no fault of its own: all is as if it had not started.
    pub fn handle_abort(&mut self, now: Instant, started: Started) {
        let flight = self.land(&started);
        undo_start(&mut self.keys[started.id], &flight);
        if flight.released {
            self.reset_backoff(now, started.id);
        }
        self.reschedule(now, started.id);
    }

    /// A deferred key's quotas have admitted it.
    pub fn handle_grant(&mut self, now: Instant, id: Id) {
        if let Some(flight) = self.flight_of(id) {
            flight.resumed = true;
        } else if self.keys[id].place == Place::Deferred {
            self.stop_waiting(now, id);
            self.reschedule(now, id);
        }
    }

    fn land(&mut self, started: &Started) -> Flight {
        self.isolation.running_since.take_if(|since| started.is_suspect && *since == started.at);
        let id = started.id;
        let entry = &mut self.keys[id];
        let Place::Running(index) = entry.place else { unreachable!("a `Started` is handed back once") };
        entry.repeats.clear();
        let group = entry.group;
        self.move_to(id, Place::Resting);
        self.free_flights.push(index);

        self.pause_of_all.take_if(|pause| pause.wake_on_finish);
        if self.line.groups[group].pause.is_some_and(|pause| pause.wake_on_finish) {
            self.resume_group(group);
        }
        self.flights[index.get()].take().expect("a running key has a flight")
    }

    fn judge_run(
        &mut self,
        now: Instant,
        id: Id,
        flight: &Flight,
        ending: &Ending,
        judge: &mut impl Judge,
    ) -> Option<Instant> {
        if ending.error.is_some() && ending.error != self.last_error {
            self.last_error.clone_from(&ending.error);
        }
        let entry = &mut self.keys[id];
        if entry.error != ending.error {
            entry.error = ending.error.as_ref().and_then(|_| self.last_error.clone());
        }
        let cut_into_retry = flight.why == Why::Early && entry.timer_kind != TimerKind::Resync;
        count_run(entry, now, flight, ending);
        note_hint(entry, now, flight, ending, self.max_delay);

        let run = FinishedRun {
            ended: now,
            took: now - flight.started,
            outcome: ending.outcome,
            cost: 1,
            failures: entry.counts.failures,
            attempts: entry.counts.attempts,
            last_delay: Duration::from_nanos(entry.last_delay_nanos),
            hint: ending.hint,
            backoff_left: entry.timer.filter(|_| cut_into_retry).map(|timer| timer - now),
            live: entry.is_live(),
            replay: false,
        };
        let about = entry.about(id, &self.line.groups[entry.group].name);
        judge.on_finish(about, &run);
        let timer = judge.after_run(about, &run);
        let timer = timer.map(|timer| Timer { after: timer.after.min(self.max_delay), ..timer });
        if run.backoff_left.is_none() {
            entry.last_delay_nanos = timer.map_or(0, |timer| nanos(timer.after));
        }
        if run.hint.is_some() || run.outcome == Outcome::Throttled {
            // How far the old timer could be advanced took no account of what this run was told.
            self.disallow_advance(id);
        }
        self.set_timer(id, now, timer);
        self.keys[id].timer
    }
}

fn undo_start(entry: &mut Entry, flight: &Flight) {
    entry.counts = flight.counts_before;
    entry.starts = entry.starts.wrapping_sub(1);
    entry.plan = flight.undone_plan(entry.plan);
}

fn count_run(entry: &mut Entry, now: Instant, flight: &Flight, ending: &Ending) {
    (entry.last_run, entry.outcome) = (Some(now), ending.outcome);
    if ending.gone && !flight.named_since && entry.is_live() {
        entry.presence = Presence::Absent;
    }
    if entry.extras.as_ref().is_some_and(|extras| extras.interruptions > 0) {
        entry.edit_extras(|extras| extras.interruptions = 0);
    }
    let early = flight.why == Why::Early;
    if ending.outcome == Outcome::Succeeded {
        entry.counts = Counts::default();
        // The spacing of early runs was for a failing key.
        if let Some(plan) = entry.plan.as_mut().filter(|plan| early && plan.urgency == Urgency::Early) {
            plan.due = plan.due.min(now);
        }
        return;
    }
    entry.counts.attempts = entry.counts.attempts.saturating_add(1);
    if !early {
        entry.counts.failures = entry.counts.failures.saturating_add(1);
        entry.failed_at = now;
        entry.failure_millis = (now - flight.started).as_millis().try_into().unwrap_or(u32::MAX);
    }
}

fn note_hint(entry: &mut Entry, now: Instant, flight: &Flight, ending: &Ending, max_delay: Duration) {
    let hinted = ending.hint.filter(|_| entry.is_failing()).map(|hint| now + hint.min(max_delay));
    if hinted.is_none() && entry.extras.is_none() {
        return;
    }
    let sets_floor = ending.outcome == Outcome::Throttled && !flight.deleted;
    // An early failure keeps what was left of the wait, unless it says exactly when to look again.
    let is_exact = ending.outcome == Outcome::Waiting && hinted.is_some();
    let keeps_older = flight.why == Why::Early && entry.is_failing() && !is_exact;
    entry.edit_extras(|extras| {
        extras.floor = extras.floor.filter(|&floor| floor > now).max(hinted.filter(|_| sets_floor));
        extras.hinted = extras.hinted.filter(|_| keeps_older).max(hinted);
    });
}
