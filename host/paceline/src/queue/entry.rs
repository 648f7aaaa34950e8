//! All that is known about one key. There may be millions, so every byte counts.

use std::time::Duration;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::list::{Linked, Links};
use super::repeats::Repeats;
use crate::model::{
    About, Cause, Digests, Event, Instant, KeyState, Labels, Outcome, Priority, Trigger, Urgency,
};
use crate::table::{Id, Named};

pub struct Entry {
    pub key: SmolStr,
    pub group: Id,
    pub place: Place,
    /// For its group's line, or for the list of paused keys: `place` says which.
    pub links: Links,
    pub standing: Standing,
    pub presence: Presence,

    pub plan: Option<Pending>,
    pub repeats: Repeats,

    /// It stays through a run, which may be early or end as deferred.
    pub timer: Option<Instant>,
    pub timer_priority: Priority,
    pub timer_kind: TimerKind,
    pub backoff_epoch: u16,
    /// 1 ms after its last start, or the end of its pause.
    pub not_before: Instant,

    pub counts: Counts,
    /// These three are as [`KeyState`] has them.
    pub starts: u16,
    pub last_trigger: Option<Trigger>,
    pub last_priority: Priority,
    pub last_run: Option<Instant>,
    pub last_delay_nanos: u64,
    pub outcome: Outcome,
    pub error: Option<ArcStr>,
    /// When the last counted failure ended, and how long it took.
    pub failed_at: Instant,
    pub failure_millis: u32,

    pub extras: Option<Box<Extras>>,
}

/// What is known of whether the key's object exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It has not been live, or the reconciler has said that it is gone.
    Absent,
    Live,
    /// It was live in saved state, and no source has named it since.
    Unlisted,
    /// It was live until a source said so.
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Waiting for a time or an event.
    Resting,
    InLine(Priority),
    /// By `limit`, until `not_before`.
    Paused {
        wake_on_event: bool,
    },
    Running(FlightIndex),
    /// Waiting for its quotas.
    Deferred,
}

/// An index into the flights. It is held as bytes, whose alignment keeps an [`Entry`] smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlightIndex([u8; 4]);

impl FlightIndex {
    pub fn new(index: usize) -> Self {
        Self((index as u32).to_ne_bytes())
    }

    pub fn get(self) -> usize {
        u32::from_ne_bytes(self.0) as usize
    }
}

/// What a key's timer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerKind {
    /// A retry, or a healthy key's next run.
    Backoff,
    /// A retry that waits for a shared budget, or did until it was advanced.
    Budgeted,
    /// `backoff` gave up on the key, and set the timer only as a resync.
    Resync,
    /// An operator released the key.
    Release,
}

/// What a key counts as in the totals. A run does not change it until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Served,
    Pending,
    BackingOff,
    GaveUp,
}

/// The plans of all unserved events, merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub due: Instant,
    pub urgency: Urgency,
    pub priority: Priority,
    pub cause: Cause,
    pub since: Instant,
    /// When the oldest event that was not planned as `wait` arrived.
    pub urgent_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub failures: u32,
    pub attempts: u32,
    pub early_runs: u16,
    pub fresh_runs: u16,
}

/// What many keys never have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extras {
    pub labels: Labels,
    pub version: Option<SmolStr>,
    /// No plan is due before this.
    pub floor: Option<Instant>,
    /// Where the hints since the last counted failure point, for a replay.
    pub hinted: Option<Instant>,
    pub digests: Digests,
    /// `version` comes from state of format 1, and a source may have added to its versions since.
    pub has_format_1_version: bool,
    /// How many of its latest runs in a row the process died in.
    pub interruptions: u8,
}

impl Extras {
    /// The cause of what has changed between the versions that it holds and those of `event`.
    pub fn change_in(&self, event: &Event) -> Option<Cause> {
        let is_edit = event.version.as_ref().zip(self.version.as_ref()).is_some_and(|(new, old)| {
            let was_added_to = || new.strip_prefix(old.as_str()).is_some_and(|rest| rest.starts_with('\0'));
            new != old && !(self.has_format_1_version && was_added_to())
        });
        if is_edit {
            return Some(Cause::Changed);
        }
        // Labels are saved only for a key without a version, and say what a missing digest cannot.
        let has_new_labels = self.version.is_none()
            && !self.labels.is_empty()
            && event.labels.as_ref().is_some_and(|labels| *labels != self.labels);
        if has_new_labels { Some(Cause::Metadata) } else { event.digests.change_since(self.digests) }
    }
}

impl Pending {
    pub fn merge(older: Option<Self>, newer: Self) -> Self {
        let Some(older) = older else { return newer };
        let leads = newer.urgency >= older.urgency;
        // A deletion is stale once the object is back, and not because of news about its last moments.
        let cause_is_newer = match older.cause {
            Cause::Deleted => {
                matches!(newer.cause, Cause::Created | Cause::Listed) || newer.urgency > older.urgency
            }
            _ => leads,
        };
        Self {
            due: if leads { newer.due } else { older.due },
            urgency: older.urgency.max(newer.urgency),
            priority: older.priority.max(newer.priority),
            cause: if cause_is_newer { newer.cause } else { older.cause },
            since: older.since,
            urgent_since: older.urgent_since.or(newer.urgent_since),
        }
    }
}

impl Entry {
    pub fn new(key: SmolStr, group: Id) -> Self {
        Self {
            key,
            group,
            place: Place::Resting,
            links: Links::default(),
            standing: Standing::Served,
            presence: Presence::Absent,
            plan: None,
            repeats: Repeats::default(),
            timer: None,
            timer_priority: Priority::Normal,
            timer_kind: TimerKind::Backoff,
            backoff_epoch: 0,
            not_before: Instant::MIN,
            counts: Counts::default(),
            starts: 0,
            last_trigger: None,
            last_priority: Priority::Normal,
            last_run: None,
            last_delay_nanos: 0,
            outcome: Outcome::Succeeded,
            error: None,
            failed_at: Instant::MIN,
            failure_millis: 0,
            extras: None,
        }
    }

    pub fn about<'a>(&'a self, id: Id, group: &'a SmolStr) -> About<'a> {
        let state = KeyState {
            last_trigger: self.last_trigger,
            starts: self.starts,
            last_priority: self.last_priority,
            plan_due: self.counting_plan().map(|plan| plan.due),
            last_outcome: self.last_run.map(|_| self.outcome),
            gave_up: self.has_given_up(),
            awaits_budget: self.timer_kind == TimerKind::Budgeted,
        };
        About {
            key: &self.key,
            group,
            labels: self.labels(),
            error: self.error.as_ref(),
            seat: Some(id),
            state,
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.presence, Presence::Live | Presence::Unlisted)
    }

    pub fn labels(&self) -> &Labels {
        self.extras.as_ref().map_or(Labels::NONE, |extras| &extras.labels)
    }

    pub fn floor(&self) -> Option<Instant> {
        self.extras.as_ref()?.floor
    }

    pub fn hinted(&self) -> Option<Instant> {
        self.extras.as_ref()?.hinted
    }

    /// Keeps the extras only while there are some.
    pub fn edit_extras(&mut self, edit: impl FnOnce(&mut Extras)) {
        let mut absent = Extras::default();
        edit(self.extras.as_deref_mut().unwrap_or(&mut absent));
        if absent != Extras::default() {
            self.extras = Some(Box::new(absent));
        }
        self.extras.take_if(|extras| **extras == Extras::default());
    }

    pub fn is_failing(&self) -> bool {
        self.counts.failures > 0
    }

    pub fn has_given_up(&self) -> bool {
        self.is_failing() && (self.timer.is_none() || self.timer_kind == TimerKind::Resync)
    }

    /// When a key that gave up and has no timer runs all the same: to serve an event that waits for a retry, or to
    /// find that its object has gone with no event.
    fn last_run_due(&self, max_delay: Duration) -> Option<Instant> {
        let is_owed = self.is_failing() && self.timer.is_none() && (self.is_live() || self.plan.is_some());
        self.last_run.filter(|_| is_owed).map(|ended| ended + max_delay)
    }

    /// The plan, unless it must wait for the retry. This is what stops a controller's own writes from
    /// defeating its backoff.
    pub fn counting_plan(&self) -> Option<&Pending> {
        self.plan.as_ref().filter(|plan| plan.urgency > Urgency::Wait || !self.is_failing())
    }

    pub fn pending_since(&self) -> Option<Instant> {
        self.plan.and_then(|plan| if self.is_failing() { plan.urgent_since } else { Some(plan.since) })
    }

    /// When its events want a run, floor aside.
    pub fn plan_due(&self, max_delay: Duration) -> Option<Instant> {
        self.counting_plan().map(|plan| plan.due.min(plan.since + max_delay))
    }

    /// When it may next join the line.
    pub fn due(&self, max_delay: Duration) -> Option<Instant> {
        if self.place == Place::Deferred {
            return Some(self.not_before - super::SPACING + max_delay);
        }
        let by_plan = self.plan_due(max_delay).or_else(|| self.last_run_due(max_delay));
        let by_plan = by_plan.map(|due| due.max(self.floor().unwrap_or(due)));
        let wanted = match (by_plan, self.timer) {
            (Some(by_plan), Some(timer)) => by_plan.min(timer),
            (by_plan, timer) => by_plan.or(timer)?,
        };
        Some(wanted.max(self.not_before))
    }

    pub fn timer_has_fired(&self, now: Instant) -> bool {
        self.timer.is_some_and(|timer| timer <= now)
    }

    /// Whether a run of a failing key would be on time, and not early.
    pub fn is_retry_due(&self, now: Instant, max_delay: Duration) -> bool {
        self.timer_has_fired(now) || self.last_run_due(max_delay).is_some_and(|due| due <= now)
    }

    pub fn priority(&self, now: Instant) -> Priority {
        let by_timer = self.timer_has_fired(now).then_some(self.timer_priority);
        by_timer.max(self.plan.map(|plan| plan.priority)).unwrap_or(self.last_priority.follow_up())
    }

    /// Whether such a plan runs a key that waits for its quotas: the object may no longer need them, or the key has
    /// a claim to a higher place in their line.
    pub fn outranks_its_deferred_run(&self, urgency: Urgency, priority: Priority) -> bool {
        urgency == Urgency::Fresh || priority > self.last_priority
    }

    /// When to drop it, if it is not live and nothing is due.
    pub fn forget_at(&self, max_delay: Duration) -> Instant {
        let remembered = self.last_run.filter(|_| self.is_failing()).map(|ended| ended + max_delay);
        self.not_before.max(remembered.unwrap_or(Instant::MIN))
    }

    pub fn current_standing(&self, now: Instant, max_delay: Duration) -> Standing {
        match (self.is_failing(), self.counting_plan().is_some() || self.timer_kind == TimerKind::Release) {
            (false, false) => Standing::Served,
            (false, true) => Standing::Pending,
            (true, false) if self.has_given_up() && !self.is_retry_due(now, max_delay) => Standing::GaveUp,
            (true, _) => Standing::BackingOff,
        }
    }
}

impl Named for Entry {
    fn name(&self) -> &str {
        &self.key
    }
}

impl Linked for Entry {
    fn links(&mut self, _lane: usize) -> &mut Links {
        &mut self.links
    }
}
