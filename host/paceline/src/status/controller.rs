use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{KeyCounts, SlotStatus, formats};
use crate::policy::Slot;

/// A controller at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The name that it was built with. In JSON it is `controller`, as in every other answer.
    #[serde(rename = "controller")]
    pub name: String,
    /// Whether it starts runs.
    pub phase: Phase,
    /// How many runs may go on at once. Where `workers` is not set, it grows while runs are slow.
    pub workers: usize,
    /// How many keys are in each state.
    pub keys: KeyCounts,
    /// The runs that have gone on for five minutes or more, oldest first.
    #[serde(default)]
    pub stuck_runs: Vec<StuckRun>,
    /// How many due keys have waited five minutes or more for a worker, as of a few seconds ago.
    #[serde(default)]
    pub starved_keys: usize,
    /// The sources that report their health.
    #[serde(default)]
    pub sources: Vec<SourceStatus>,
    /// Its `dedup`, `limit` and `backoff`.
    pub slots: Vec<SlotStatus>,
    /// The holds in force, oldest first.
    pub holds: Vec<Hold>,
    /// The policy file that it watches.
    pub policy_file: Option<PathBuf>,
    /// What put the present policies in force.
    pub last_change: Change,
    /// Where the policies that a rollback would bring back came from.
    pub rolls_back_to: Option<String>,
    /// The latest change that was refused, or that was taken back because its policy kept faulting.
    pub last_rejection: Option<Rejection>,
    /// Changes that took effect, rollbacks included.
    pub swaps: u64,
    /// Changes that were refused.
    pub rejections: u64,
    /// Changes that the controller took back by itself.
    pub automatic_rollbacks: u64,
}

impl Status {
    /// Whether it starts runs, and none of its sources is blind.
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Running && !self.sources.iter().any(SourceStatus::is_blind)
    }
}

/// A run that has gone on for five minutes or more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StuckRun {
    /// Its key.
    pub key: String,
    /// How long it has gone on.
    #[serde(rename = "seconds", with = "formats::seconds")]
    pub running_for: Duration,
}

/// One source of events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SourceStatus {
    /// What it watches.
    pub name: String,
    /// How long it has been unable to hear of changes. None while it works.
    #[serde(rename = "failing_seconds", with = "formats::optional_seconds")]
    pub failing_for: Option<Duration>,
    /// What went wrong last, while it fails.
    pub problem: Option<String>,
}

impl SourceStatus {
    /// Whether it has been failing for 30 s or more. A shorter gap is an ordinary reconnection.
    pub fn is_blind(&self) -> bool {
        self.failing_for >= Some(Duration::from_secs(30))
    }
}

/// Where a controller is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// It takes events, but `run` has not been called.
    Built,
    /// It holds its starts until the sources have synced.
    Syncing,
    /// It starts runs.
    Running,
    /// It lets the runs in flight finish.
    Stopping,
    /// `run` has returned.
    Stopped,
}

/// An operator's hold, or a release of some of the keys that an older hold covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hold {
    /// The keys that it covers.
    pub glob: String,
    /// How long it still lasts.
    #[serde(rename = "seconds_left", with = "formats::seconds")]
    pub left: Duration,
    /// These keys are free, though older holds match them.
    pub is_exception: bool,
}

/// A change of policies that took effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// When.
    #[serde(with = "formats::time")]
    pub at: SystemTime,
    /// How it came about.
    pub kind: ChangeKind,
    /// Where the policies came from, such as a path.
    pub source: String,
}

/// How a change came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// The controller was built with these policies.
    Start,
    /// The watched policy file changed.
    File,
    /// They were applied by a command or from code.
    Apply,
    /// An operator rolled back to them.
    Rollback,
    /// The controller rolled back to them, because their successor kept faulting.
    AutomaticRollback,
}

/// A change that did not stand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// When it was refused or taken back.
    #[serde(with = "formats::time")]
    pub at: SystemTime,
    /// Where it came from.
    pub source: String,
    /// What was wrong with it.
    pub reason: String,
}

/// What applying a configuration would do now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DryRun {
    /// The slots whose policy or settings would change.
    pub slots: Vec<Slot>,
    /// Failing keys that a new `backoff` would be asked about.
    pub failing: usize,
    /// Timers that would come sooner, new ones included.
    pub sooner: usize,
    /// Timers that would come later, dropped ones included.
    pub later: usize,
    /// Keys that would fall due at once.
    pub fall_due: usize,
    /// Keys that a new `limit` would be asked about at once: those that are due or paused.
    pub asked_again: usize,
}
