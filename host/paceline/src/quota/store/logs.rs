//! The usage that a store keeps beside the memos, so that it can be charged to another policy, or put back.
//!
//! Each log stands in its record as the memo of an owner that no policy can be. A release that knows nothing of logs
//! leaves such memos alone, so a fleet can be upgraded one process at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::record::{self, Owner, Record};
use super::unique;
use crate::model::Instant;
use crate::policy::Memo;
use crate::quota::history::Origin;
use crate::quota::usage::Usage;

/// A subject's or a group's usage is kept for this long, or for as long as the policies remember a charge.
pub(super) const KEEP_PLACE: Duration = Duration::from_secs(60 * 60);
/// The same for the whole quota's, which costs no key of its own.
pub(super) const KEEP_ALL: Duration = Duration::from_secs(24 * 60 * 60);

/// Past this many origins, the oldest are dropped.
const MAX_ORIGINS: usize = 128;

/// What was granted to one subject, one group, or all.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PlaceLog {
    pub usage: Usage,
    /// The links whose memos count all of `usage`.
    pub charged_to: Vec<u64>,
    /// [`FleetLog::restored_units`] when it was last given the unattributed usage.
    pub restored_units: u64,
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
    /// Whose they were.
    pub origins: BTreeMap<Origin, Counted>,
    /// Origins that had granted nothing later have been dropped, and all grants until then count as known.
    pub horizon: Option<Instant>,
    /// The nanoseconds to add to the server's clock, which cancel the steps that it has made.
    pub clock_offset: i64,
    /// When it was last written, on the clock of the process that wrote it, which is close to the wall clock.
    pub committed_at: Option<Instant>,
    /// The server's count of evicted keys, when it was last asked.
    pub evicted_keys: Option<u64>,
    /// The records of the first so many units may have been evicted.
    pub evictable_units: u64,
    /// How many units have ever been put back without their subjects.
    pub restored_units: u64,
    /// Those of them that their origins have not claimed. Any subject may have had them, so each is charged.
    pub unattributed: Usage,
    /// The header's serial when this was written. A later one is the work of a release that keeps no log.
    pub serial: u64,
    /// Such a release made charges, which matter until then.
    pub unlogged_until: Option<Instant>,
}

/// How many of one origin's units a store has. `by_subject` is never the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counted {
    /// In the whole quota's log.
    pub in_all: u64,
    /// In the logs of their subjects and groups too.
    pub by_subject: u64,
    /// When the last was granted.
    pub last: Option<Instant>,
}

impl FleetLog {
    pub fn new() -> Self {
        Self {
            all: PlaceLog::default(),
            id: unique(),
            units: 0,
            origins: BTreeMap::new(),
            horizon: None,
            clock_offset: 0,
            committed_at: None,
            evicted_keys: None,
            evictable_units: 0,
            restored_units: 0,
            unattributed: Usage::default(),
            serial: 0,
            unlogged_until: None,
        }
    }

    /// Notes that the logs have `units` more of `origin`'s, with their subjects.
    pub fn count(&mut self, origin: Origin, at: Instant, units: u64) {
        let counted = self.origins.entry(origin).or_default();
        *counted = Counted {
            in_all: counted.in_all + units,
            by_subject: counted.by_subject + units,
            last: counted.last.max(Some(at)),
        };
        self.units += units;
    }

    /// Whether `origin`, which granted nothing after `last`, has been dropped.
    pub fn has_dropped(&self, origin: Origin, last: Option<Instant>) -> bool {
        self.horizon.is_some() && last <= self.horizon && !self.origins.contains_key(&origin)
    }

    pub fn drop_oldest_origins(&mut self) {
        while self.origins.len() > MAX_ORIGINS
            && let Some((&origin, oldest)) = self.origins.iter().min_by_key(|(_, counted)| counted.last)
        {
            // Later than need be, since each process converts its own times to the server's a little differently.
            self.horizon = self.horizon.max(oldest.last.map(|last| last + Duration::from_secs(1)));
            self.origins.remove(&origin);
        }
    }

    /// Takes in the server's count of evicted keys. True if it has evicted some since it was last asked.
    pub fn note_evictions(&mut self, evicted_keys: u64) -> bool {
        let before = self.evicted_keys.replace(evicted_keys);
        // The count starts again with the server.
        let has_evicted = evicted_keys > 0 && before.is_some_and(|before| before != evicted_keys);
        if has_evicted {
            self.evictable_units = self.units;
        }
        has_evicted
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
