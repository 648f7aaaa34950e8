use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::formats;
use crate::model::{Cause, Outcome};
use crate::queue::Why;

/// Why a key is where it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The key.
    pub key: String,
    /// Its group.
    pub group: String,
    /// False once its object is deleted.
    pub live: bool,
    /// Unsuccessful runs in a row.
    pub failures: u32,
    /// What stands between it and its next run.
    pub waits_for: WaitsFor,
    /// How long that still lasts, where it has an end. In a quota's line, older keys go first after that.
    #[serde(rename = "seconds_left", with = "formats::optional_seconds")]
    pub left: Option<Duration>,
    /// Who said so: the policy's origin or the hold's glob. A chain's origins are joined by " or ".
    pub decided_by: Option<String>,
    /// For a key in line, its quotas and what holds it up. It is for people, and its wording may change.
    pub detail: Option<String>,
    /// The cause of its most urgent unserved event.
    pub pending: Option<Cause>,
    /// The error of its last run.
    pub last_error: Option<String>,
    /// Its latest runs, oldest first. A busy controller keeps few, but always the last.
    pub runs: Vec<PastRun>,
}

/// What stands between a key and its next run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitsFor {
    /// It is running.
    RunToEnd,
    /// It is due, and waits for its turn.
    Worker,
    /// It is due, but the controller is not starting runs yet, or any more.
    Controller,
    /// `dedup` planned a run for later.
    Plan,
    /// `backoff` set a timer.
    Timer,
    /// The other side's Retry-After holds its events back.
    RetryAfter,
    /// `limit` paused this key.
    KeyLimit,
    /// `limit` paused its group.
    GroupLimit,
    /// `limit` paused every key.
    OverallLimit,
    /// An operator holds it.
    Hold,
    /// It is in line for a quota.
    Quota,
    /// Nothing is planned.
    Event,
}

/// A run that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastRun {
    /// How long ago it ended.
    #[serde(rename = "seconds_ago", with = "formats::seconds")]
    pub ago: Duration,
    /// How long it took, if that is still known.
    #[serde(rename = "seconds", with = "formats::optional_seconds")]
    pub took: Option<Duration>,
    /// Why it started, if that is still known.
    pub why: Option<Why>,
    /// Of the most urgent event that it served.
    pub cause: Option<Cause>,
    /// How it went.
    pub outcome: Outcome,
    /// What went wrong.
    pub error: Option<String>,
}

/// The busiest keys of the last five minutes, or of the last 16,384 runs if those took less.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Top {
    /// How far back the counted runs go.
    #[serde(rename = "seconds", with = "formats::seconds")]
    pub span: Duration,
    /// The runs of all keys in that time.
    pub runs: usize,
    /// The busiest first.
    pub keys: Vec<BusyKey>,
}

/// One key's recent runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BusyKey {
    /// The key.
    pub key: String,
    /// How many there were.
    pub runs: usize,
    /// How many of them neither succeeded nor were deferred.
    pub unsuccessful: usize,
    /// Why the last one started.
    pub why: Why,
    /// Of the most urgent event that the last one served.
    pub cause: Option<Cause>,
    /// How the last one went.
    pub outcome: Outcome,
    /// The latest error among them.
    pub last_error: Option<String>,
}
