//! Read-only views, for operators and metrics.

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use super::Queue;
use super::entry::{Entry, Place, Standing};
use crate::model::{Cause, Instant, Outcome, Scope};
use crate::table::Id;

/// How many keys are in each state. The states overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyCounts {
    /// All that the controller holds.
    pub total: usize,
    /// Waiting for a worker, or for their group's or everybody's pause to end.
    pub due: usize,
    /// With a run in flight.
    pub running: usize,
    /// Not failing, and owed a run for an event or a release.
    pub pending: usize,
    /// Failing, with another try to come.
    pub backing_off: usize,
    /// Failing, and waiting for an event.
    pub gave_up: usize,
    /// Paused one by one, by `limit` or by a hold.
    pub paused: usize,
    /// Waiting for a quota.
    pub deferred: usize,
}

/// What stands between a key and its next run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    RunToEnd,
    Worker,
    Pause(Scope, Instant),
    Quota,
    Timer(Instant),
    Plan(Instant),
    Floor(Instant),
    Event,
}

pub struct KeyView {
    pub group: String,
    pub live: bool,
    pub failures: u32,
    pub pending: Option<Cause>,
    pub error: Option<ArcStr>,
    pub last_run: Option<(Instant, Outcome)>,
    pub waiting: Waiting,
}

impl Queue {
    pub fn counts(&self) -> KeyCounts {
        KeyCounts {
            total: self.keys.len(),
            due: self.line.len(),
            running: self.running(),
            pending: self.standings[Standing::Pending as usize],
            backing_off: self.standings[Standing::BackingOff as usize],
            gave_up: self.standings[Standing::GaveUp as usize],
            paused: self.paused_keys.len() as usize,
            deferred: self.deferred,
        }
    }

    /// The keys that have given up, with those that have been forgotten since.
    pub fn given_up(&self) -> usize {
        self.standings[Standing::GaveUp as usize] + self.forgotten_failures
    }

    /// Whether the key has been due since `since`, and only a worker is missing.
    pub fn waits_for_worker_since(&self, id: Id, since: Instant) -> bool {
        let entry = &self.keys[id];
        matches!(entry.place, Place::InLine(_))
            && self.waiting(entry) == Waiting::Worker
            && entry.due(self.max_delay).is_some_and(|due| due <= since)
    }

    pub fn version(&self, id: Id) -> Option<&str> {
        self.keys[id].extras.as_ref()?.version.as_deref()
    }

    pub fn is_live(&self, id: Id) -> bool {
        self.keys[id].is_live()
    }

    pub fn is_running(&self, id: Id) -> bool {
        matches!(self.keys[id].place, Place::Running(_))
    }

    pub fn view(&self, id: Id) -> KeyView {
        let entry = &self.keys[id];
        KeyView {
            group: self.line.groups[entry.group].name.to_string(),
            live: entry.is_live(),
            failures: entry.counts.failures,
            pending: entry.plan.map(|plan| plan.cause),
            error: entry.error.clone(),
            last_run: entry.last_run.map(|ended| (ended, entry.outcome)),
            waiting: self.waiting(entry),
        }
    }

    fn waiting(&self, entry: &Entry) -> Waiting {
        match (entry.place, entry.due(self.max_delay)) {
            (Place::Running(_), _) => Waiting::RunToEnd,
            (Place::Deferred, _) => Waiting::Quota,
            (Place::Paused { .. }, _) => Waiting::Pause(Scope::Key, entry.not_before),
            (Place::InLine(_), _) => {
                let pauses = self.line.groups[entry.group].pause.into_iter().chain(self.pause_of_all);
                let longest = pauses.max_by_key(|pause| pause.until);
                longest.map_or(Waiting::Worker, |pause| Waiting::Pause(pause.scope, pause.until))
            }
            (Place::Resting, None) => Waiting::Event,
            (Place::Resting, Some(_)) if entry.timer.is_none() && entry.plan.is_none() => Waiting::Event,
            (Place::Resting, Some(due)) if entry.floor() == Some(due) => Waiting::Floor(due),
            (Place::Resting, Some(due)) if entry.timer_has_fired(due) => Waiting::Timer(due),
            (Place::Resting, Some(due)) => Waiting::Plan(due),
        }
    }
}
