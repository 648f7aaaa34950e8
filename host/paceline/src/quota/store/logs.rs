//! The usage that a store keeps beside the memos, so that it can be charged to another policy, or put back.
//!
//! Each log stands in its record as the memo of an owner that no policy can be. A release that knows nothing of logs
//! leaves such memos alone, so a fleet can be upgraded one process at a time.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::record::{self, Owner, Record};
use super::unique;
use crate::model::Instant;
use crate::policy::Memo;
use crate::quota::usage::Usage;

/// A subject's or a group's usage is kept for this long, or for as long as the policies remember a charge.
pub(super) const KEEP_PLACE: Duration = Duration::from_secs(60 * 60);
/// The same for the whole quota's, which costs no key of its own.
pub(super) const KEEP_ALL: Duration = Duration::from_secs(24 * 60 * 60);

/// What was granted to one subject, one group, or all.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PlaceLog {
    pub usage: Usage,
    /// The links whose memos count all of `usage`.
    pub charged_to: Vec<u64>,
    /// The last [`FleetLog::loss`] whose unattributed usage it has been given.
    pub loss: u64,
}

impl PlaceLog {
    /// Adds usage that no memo counts yet.
    pub fn add_uncharged(&mut self, usage: impl IntoIterator<Item = (Instant, u64)>) {
        self.usage.extend(usage);
        self.charged_to.clear();
    }
}

/// The header's log.
#[derive(Serialize, Deserialize)]
pub(super) struct FleetLog {
    pub all: PlaceLog,
    /// Drawn when the log was begun, so that an older copy of it can be told from another log.
    pub id: u64,
    /// How many units have ever been added to `all`.
    pub units: u64,
    /// The nanoseconds to add to the server's clock, which cancel the steps that it has made.
    pub clock_offset: i64,
    /// The server's count of evicted keys, when it was last asked.
    pub evicted_keys: Option<u64>,
    /// The records of the first so many units may have been evicted.
    pub evictable_units: u64,
    /// Names the latest loss of data. Zero is none.
    pub loss: u64,
    /// Lost usage that no process has claimed. Any subject may have had it, so each is charged with it.
    pub unattributed: Usage,
    /// The latest epochs that were lost, oldest first.
    pub recoveries: Vec<Recovery>,
    /// A release that kept no log made charges, which matter until then.
    pub unlogged_until: Option<Instant>,
}

/// How much of a lost epoch has been put back. Its counts are of that epoch's [`FleetLog::units`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Recovery {
    pub epoch: u64,
    /// What the store still had, and the time of its last commit.
    pub survived: (u64, Option<Instant>),
    pub restored: u64,
}

impl FleetLog {
    pub fn new(unlogged_until: Option<Instant>) -> Self {
        Self {
            all: PlaceLog::default(),
            id: unique(),
            units: 0,
            clock_offset: 0,
            evicted_keys: None,
            evictable_units: 0,
            loss: 0,
            unattributed: Usage::default(),
            recoveries: Vec::new(),
            unlogged_until,
        }
    }

    /// The log of a place that has no record: empty, unless the record may have been evicted.
    pub fn log_of_missing_record(&self) -> PlaceLog {
        let since = self.units.saturating_sub(self.evictable_units);
        let mut log = PlaceLog::default();
        log.add_uncharged(self.all.usage.earliest(self.all.usage.total().saturating_sub(since)));
        log
    }
}

fn owner() -> Owner {
    ("paceline".into(), 1, usize::MAX)
}

/// Takes the log out of a record.
pub(super) fn take<Log: DeserializeOwned>(record: &mut Record) -> Result<Option<Log>, String> {
    match record.remove(&owner()) {
        Some(Memo::Bytes { bytes, .. }) => record::decode(Some(&bytes)),
        _ => Ok(None),
    }
}

pub(super) fn put(record: &mut Record, log: &impl Serialize, until: Instant) {
    record.insert(owner(), Memo::Bytes { until, bytes: record::encode(log).into() });
}
