//! Quotas as saved state keeps them. These types are part of the state format.
//!
//! The line is not saved: its keys run again and rejoin it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::history::{Granted, History};
use super::judge::translate;
use crate::model::Instant;
use crate::policy::SavedMemos;

/// The memos and the history of every quota in a set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedQuotas {
    /// The moment of the save, on the ledger's timeline and on the wall clock.
    clock: (Instant, Instant),
    pub(super) quotas: BTreeMap<SmolStr, SavedQuota>,
}

/// Its instants are on the ledger's timeline, except those inside memos.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedQuota {
    /// In the order of `Rules::judges`. The first is none if the memos are in a store.
    pub judges: [Option<SavedJudge>; 3],
    pub history: History,
    /// How many of the history's latest grants were made after the memos were saved.
    pub uncharged: usize,
    /// Set while no policy file names the quota.
    pub forget_at: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedJudge {
    /// One moment, on the ledger's timeline and on that of the memos.
    pub anchor: (Instant, Instant),
    /// The links that wrote the memos, as `Judge::link_ids` has them. Format 1 has none, and no history.
    pub links: Vec<u64>,
    pub parts: Vec<SavedMemos>,
}

impl SavedQuotas {
    pub(super) fn new(now: Instant, wall: SystemTime, quotas: BTreeMap<SmolStr, SavedQuota>) -> Self {
        Self { clock: (now, Instant::from_wall(wall)), quotas }
    }

    /// Reads the bytes that format 1 has for its quotas: memos, and no history.
    pub fn from_format_1(bytes: &[u8]) -> Option<Self> {
        type Judges = [Option<(Instant, Vec<SavedMemos>)>; 3];
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (wall, quotas): (Instant, Vec<(SmolStr, Judges)>) = postcard::from_bytes(bytes).ok()?;
        let judge = |(now, parts)| SavedJudge { anchor: (wall, now), links: Vec::new(), parts };
        let quota = |judges: Judges| SavedQuota {
            judges: judges.map(|saved| saved.map(judge)),
            ..Default::default()
        };
        let quotas = quotas.into_iter().map(|(name, judges)| (name, quota(judges))).collect();
        Some(Self { clock: (wall, wall), quotas })
    }

    /// Whether there is nothing to remember.
    pub fn is_empty(&self) -> bool {
        self.quotas.is_empty()
    }

    /// Whether only the time of saving differs.
    pub fn same_as(&self, other: &Self) -> bool {
        self.quotas == other.quotas
    }

    /// Takes in the grants that the same process announced, unless the save came after them.
    pub fn add_grants(&mut self, mut grants: Vec<Granted>) {
        // They are announced outside the lock, and so not always in order.
        grants.sort_by_key(|granted| (granted.grant.at, granted.grant.number));
        for Granted { quota, grant } in grants {
            // A wall clock that has gone back must not put a grant in the future.
            let later = grant.at - self.clock.0;
            self.clock = (self.clock.0 + later, self.clock.1 + later);
            let quota = self.quotas.entry(quota).or_default();
            quota.uncharged += usize::from(quota.history.push(grant));
        }
    }

    /// The quotas, moved to a timeline that reads `now` when the wall clock reads `wall`. A wall clock that has
    /// gone back counts as no time.
    pub(super) fn on_timeline(
        &self,
        now: Instant,
        wall: SystemTime,
    ) -> impl Iterator<Item = (SmolStr, SavedQuota)> {
        let then = self.clock.0 + (Instant::from_wall(wall) - self.clock.1);
        let shift = move |at| translate(at, then, now);
        self.quotas.clone().into_iter().map(move |(name, mut quota)| {
            for judge in quota.judges.iter_mut().flatten() {
                judge.anchor = (now, translate(then, judge.anchor.0, judge.anchor.1));
            }
            quota.history.shift(|at| shift(at).min(now));
            quota.forget_at = quota.forget_at.map(shift);
            (name, quota)
        })
    }
}

impl Default for SavedQuotas {
    fn default() -> Self {
        Self { clock: (Instant::MIN, Instant::MIN), quotas: BTreeMap::new() }
    }
}

impl SavedQuota {
    pub fn is_empty(&self) -> bool {
        self.history.is_empty() && self.judges.iter().flatten().all(|judge| judge.parts.is_empty())
    }
}
