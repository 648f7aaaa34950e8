//! The questions that policies are asked, and their answers. `wit/policy.wit` says what each field means.
#![allow(missing_docs, reason = "each item mirrors the WIT item of the same name")]

use std::time::Duration;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Cause, Instant, Labels, Outcome};

/// What the `context` interface tells about the decision in hand.
#[derive(Clone, Copy, Debug)]
pub struct About<'a> {
    pub key: &'a SmolStr,
    pub group: &'a SmolStr,
    pub labels: &'a Labels,
    pub error: Option<&'a ArcStr>,
    /// A small number that stands for the key until its holder says that it has left. Guests do not see it.
    pub seat: Option<u32>,
    pub state: KeyState,
}

/// The part of `context` that tells of the key's runs and its plan. The default is a key that has never run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyState {
    pub last_trigger: Option<Trigger>,
    pub starts: u16,
    pub last_priority: Priority,
    pub last_outcome: Option<Outcome>,
    pub plan_due: Option<Instant>,
    pub gave_up: bool,
    pub awaits_budget: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Timer,
    Retry,
    Wait,
    Early,
    Fresh,
}

impl<'a> About<'a> {
    /// A key with no labels and no error.
    pub fn new(key: &'a SmolStr, group: &'a SmolStr) -> Self {
        Self { key, group, labels: Labels::NONE, error: None, seat: None, state: KeyState::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Key,
    Group,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

impl Priority {
    /// Of what follows from a run of this priority: low work stays low, and high falls to normal.
    pub fn follow_up(self) -> Self {
        self.min(Self::Normal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Urgency {
    Wait,
    Early,
    Fresh,
}

/// The WIT's `dedup.event`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub now: Instant,
    pub cause: Cause,
    pub self_caused: bool,
    pub failures: u32,
    pub early_runs: u32,
    pub fresh_runs: u32,
    pub last_run: Option<Instant>,
    pub pending_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub due: Instant,
    pub urgency: Urgency,
    pub priority: Priority,
    pub absorbs_repeats: bool,
    /// From `context.hasten`.
    pub hastens: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub now: Instant,
    pub cost: u32,
    pub cause: Option<Cause>,
    pub priority: Priority,
    pub failures: u32,
    pub last_run: Option<Instant>,
    pub running: u32,
    pub running_in_group: u32,
    pub live: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    pub scope: Scope,
    pub until: Instant,
    pub wake_on_finish: bool,
    pub wake_on_event: bool,
}

impl Pause {
    /// A pause that nothing but time ends.
    pub fn new(scope: Scope, until: Instant) -> Self {
        Self { scope, until, wake_on_finish: false, wake_on_event: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Go,
    Wait(Pause),
    Never(String),
}

/// Its outcome is always [conclusive](Outcome::is_conclusive).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FinishedRun {
    pub ended: Instant,
    pub took: Duration,
    pub outcome: Outcome,
    pub cost: u32,
    pub failures: u32,
    pub attempts: u32,
    pub last_delay: Duration,
    pub hint: Option<Duration>,
    pub backoff_left: Option<Duration>,
    pub live: bool,
    pub replay: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub after: Duration,
    pub priority: Priority,
    /// From `context.give-up`.
    pub gives_up: bool,
    /// From `context.allow-advance`.
    pub earliest: Option<Duration>,
}

impl Timer {
    /// A timer about which the policy told `context` nothing.
    pub fn new(after: Duration, priority: Priority) -> Self {
        Self { after, priority, gives_up: false, earliest: None }
    }
}
