//! A key as it is kept across a restart. These types are part of the state format.

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Queue;
use super::entry::{Counts, Extras, Pending, Place, Presence, TimerKind};
use super::judge::Judge;
use super::start::{Flight, Started, Why};
use crate::model::{Instant, Labels, Outcome, Priority, Urgency};
use crate::table::Id;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedKey<More = Extras> {
    key: SmolStr,
    live: bool,
    plan: Option<Pending>,
    timer: Option<(Instant, Priority)>,
    released: bool,
    /// Only while it lies ahead.
    spaced_until: Option<Instant>,
    counts: Counts,
    last_run: Option<Instant>,
    last_delay_nanos: u64,
    failure: Option<SavedFailure>,
    extras: Option<Box<More>>,
    flight: Option<Box<Flight>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct SavedFailure {
    at: Instant,
    millis: u32,
    outcome: Outcome,
    error: Option<ArcStr>,
    timer: SavedTimer,
}

/// What a failing key's timer is. Format 1 has a `bool` here, which reads as the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum SavedTimer {
    Retry,
    /// A replay had not reached it yet.
    Stale,
    /// The key has given up.
    Resync,
    /// It waits for a shared budget.
    Budgeted,
}

/// What a journal tells of a key's runs since the state was saved.
#[derive(Clone, Copy, Default)]
pub struct LaterRuns {
    pub has_ended: bool,
    /// One ended as neither deferred nor cancelled.
    pub had_outcome: bool,
    /// One was going on when the process died.
    pub is_running: bool,
}

/// A key as format 1 has it.
pub type Format1Key = SavedKey<Format1Extras>;

#[derive(Deserialize)]
pub struct Format1Extras {
    labels: Labels,
    version: Option<SmolStr>,
    floor: Option<Instant>,
    hinted: Option<Instant>,
}

impl From<Format1Key> for SavedKey {
    fn from(old: Format1Key) -> Self {
        let extras = old.extras.map(|extras| {
            let Format1Extras { labels, version, floor, hinted } = *extras;
            let has_format_1_version = version.is_some();
            Box::new(Extras { labels, version, floor, hinted, has_format_1_version, ..Extras::default() })
        });
        Self {
            key: old.key,
            live: old.live,
            plan: old.plan,
            timer: old.timer,
            released: old.released,
            spaced_until: old.spaced_until,
            counts: old.counts,
            last_run: old.last_run,
            last_delay_nanos: old.last_delay_nanos,
            failure: old.failure,
            extras,
            flight: old.flight,
        }
    }
}

impl SavedKey {
    /// A live key of which nothing is known but its name.
    pub fn new(key: SmolStr) -> Self {
        Self {
            key,
            live: true,
            plan: None,
            timer: None,
            released: false,
            spaced_until: None,
            counts: Counts::default(),
            last_run: None,
            last_delay_nanos: 0,
            failure: None,
            extras: None,
            flight: None,
        }
    }

    /// Takes in what became of its runs after the save at `saved_at`. A run that ended is still owed, since its
    /// outcome was not saved.
    pub fn note_runs(&mut self, runs: LaterRuns, saved_at: Instant) {
        if let Some(flight) = self.flight.take_if(|_| runs.has_ended) {
            self.counts = flight.counts_before;
            self.plan = flight.undone_plan(self.plan);
        }
        if let Some(extras) = self.extras.as_mut().filter(|_| runs.had_outcome) {
            extras.interruptions = 0;
        }
        if runs.is_running && self.flight.is_none() {
            let served = self.plan.take().filter(|plan| plan.urgency > Urgency::Wait);
            let served =
                served.unwrap_or_else(|| Pending::after_restart(saved_at, self.live, Priority::Normal));
            self.flight = Some(Box::new(Flight::new(saved_at, Why::Event, Some(served), self.counts)));
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// Whether a fresh list of the objects would bring back all that matters about it.
    pub fn is_healthy(&self) -> bool {
        let has_history = |extras: &Extras| extras.floor.is_some() || extras.interruptions > 0;
        self.failure.is_none() && self.flight.is_none() && !self.extras.as_deref().is_some_and(has_history)
    }

    /// Restoring in this order keeps the line as it was, or close to it.
    pub fn rank(&self) -> Instant {
        let plan = self.flight.as_ref().and_then(|flight| flight.served).or(self.plan);
        [plan.map(|plan| plan.due), self.timer.map(|(at, _)| at)]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Instant::MAX)
    }

    /// Moves it to a timeline that reads `to` when its own reads `from`.
    pub fn shift(&mut self, from: Instant, to: Instant) {
        let shift = |at: &mut Instant| *at = *at + (to - from) - (from - to);
        let served = self.flight.as_mut().and_then(|flight| {
            shift(&mut flight.started);
            flight.served.as_mut()
        });
        for plan in self.plan.iter_mut().chain(served) {
            [&mut plan.due, &mut plan.since].into_iter().chain(&mut plan.urgent_since).for_each(shift);
        }
        self.timer.iter_mut().for_each(|(at, _)| shift(at));
        self.failure.iter_mut().for_each(|failure| shift(&mut failure.at));
        self.spaced_until.iter_mut().chain(&mut self.last_run).for_each(shift);
        if let Some(extras) = &mut self.extras {
            extras.floor.iter_mut().chain(&mut extras.hinted).for_each(shift);
        }
    }
}

impl Queue {
    pub fn save(&self, now: Instant, id: Id) -> SavedKey {
        let entry = &self.keys[id];
        let flight = match entry.place {
            Place::Running(index) => self.flights[index.get()].clone().map(Box::new),
            _ => None,
        };
        let was_failing =
            entry.is_failing() || flight.as_ref().is_some_and(|run| run.counts_before.failures > 0);
        let mut extras = entry.extras.clone();
        // A source that gives versions lists its objects again, labels and all.
        if let Some(extras) = extras.as_mut().filter(|extras| extras.version.is_some() && entry.is_live()) {
            extras.labels = Labels::default();
        }
        let is_paused = matches!(entry.place, Place::Paused { .. });
        SavedKey {
            key: entry.key.clone(),
            live: entry.is_live(),
            plan: entry.plan,
            timer: entry.timer.map(|at| (at, entry.timer_priority)),
            released: entry.timer_kind == TimerKind::Release,
            spaced_until: Some(entry.not_before).filter(|&until| until > now && !is_paused),
            counts: entry.counts,
            last_run: entry.last_run,
            last_delay_nanos: entry.last_delay_nanos,
            failure: was_failing.then(|| SavedFailure {
                at: entry.failed_at,
                millis: entry.failure_millis,
                outcome: entry.outcome,
                error: entry.error.clone(),
                timer: match (entry.backoff_epoch == self.backoff_epoch, entry.timer_kind) {
                    (_, TimerKind::Budgeted) => SavedTimer::Budgeted,
                    (false, _) => SavedTimer::Stale,
                    (true, TimerKind::Resync) => SavedTimer::Resync,
                    (true, _) => SavedTimer::Retry,
                },
            }),
            extras,
            flight,
        }
    }

    /// Takes in a key unless it holds it already. `same_backoff` says whether today's policy set its timer.
    /// A run that was in flight still is, until the caller finishes or aborts it.
    pub fn restore(
        &mut self,
        now: Instant,
        mut saved: SavedKey,
        same_backoff: bool,
        judge: &mut impl Judge,
    ) -> Option<Started> {
        self.report_forgotten(judge);
        let flight = saved.flight.take();
        let id = self.unpack(saved, same_backoff)?;
        self.isolate_suspects(now);
        let started = flight.map(|flight| self.take_off(id, *flight));
        self.revisit(now, id, judge);
        started
    }

    fn unpack(&mut self, saved: SavedKey, same_backoff: bool) -> Option<Id> {
        let vacancy = self.keys.search(&saved.key).err()?;
        let id = self.add(vacancy, saved.key);
        let entry = &mut self.keys[id];
        // The format does not tell a deleted key from an absent one, so either is a new object once it is live.
        entry.presence = if saved.live { Presence::Unlisted } else { Presence::Deleted };
        entry.plan = saved.plan;
        entry.timer = saved.timer.map(|(at, _)| at);
        entry.timer_priority = saved.timer.map(|(_, priority)| priority).unwrap_or_default();
        entry.last_priority = entry.timer_priority;
        entry.timer_kind = if saved.released { TimerKind::Release } else { TimerKind::Backoff };
        entry.not_before = saved.spaced_until.unwrap_or(Instant::MIN);
        entry.counts = saved.counts;
        entry.last_run = saved.last_run;
        entry.last_delay_nanos = saved.last_delay_nanos;
        entry.extras = saved.extras;
        if let Some(failure) = saved.failure {
            (entry.failed_at, entry.failure_millis) = (failure.at, failure.millis);
            (entry.outcome, entry.error) = (failure.outcome, failure.error);
            match failure.timer {
                SavedTimer::Resync => entry.timer_kind = TimerKind::Resync,
                SavedTimer::Budgeted => entry.timer_kind = TimerKind::Budgeted,
                SavedTimer::Retry | SavedTimer::Stale => {}
            }
            let is_stale = matches!(failure.timer, SavedTimer::Stale | SavedTimer::Budgeted) || !same_backoff;
            entry.backoff_epoch = self.backoff_epoch.wrapping_sub(is_stale.into());
        }
        Some(id)
    }

    /// Whether it was live when saved, and no source has named it since.
    pub fn is_unlisted(&self, id: Id) -> bool {
        self.keys[id].presence == Presence::Unlisted
    }
}
