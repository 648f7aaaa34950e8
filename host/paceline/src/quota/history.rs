//! What one quota has granted lately in this process, whichever policy or store decided.
//!
//! A policy's memos mean nothing to its successor, and a store can lose its data. The history outlasts both, and is
//! [replayed](super::replay) to whatever decides next. These types are part of the state format.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Quota;
use super::store::Seen;
use super::usage::{Usage, period_of};
use crate::model::{Instant, Scope};

/// Older grants may be dropped. It covers a limit by the month.
const KEEP: Duration = Duration::from_secs(32 * 24 * 60 * 60);
/// Up to this many grants, none is merged with another.
const EXACT_GRANTS: usize = 1024;
/// Merging leaves no more than this many. Beyond it, the oldest lose their subjects.
const MAX_GRANTS: usize = 12_288;
/// A grant is moved later by no more than its age over this.
const PRECISION: u32 = 16;

/// One or more takes that were admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub(super) at: Instant,
    /// None counts only for the quota as a whole.
    pub(super) subject: Option<SmolStr>,
    pub(super) units: u64,
    /// It was drawn on a store's lease, or a store has been told of it since.
    pub(super) is_stored: bool,
}

/// A grant as it is announced, before its call goes out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    pub(super) quota: SmolStr,
    /// The history's `serial` with this grant in it.
    pub(super) serial: u64,
    pub(super) grant: Grant,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct History {
    /// Oldest first.
    grants: Vec<Grant>,
    /// How many grants it has ever been given.
    serial: u64,
    /// How many there were after the last merging.
    merged: usize,
    /// Whether any grant is not stored.
    has_unstored: bool,
    /// What the quota's store last held, which includes the grants of the rest of the fleet.
    pub seen: Option<Seen>,
}

impl History {
    /// Gives its serial.
    pub fn record(&mut self, grant: Grant) -> u64 {
        let now = grant.at;
        self.push(grant);
        if self.grants.len() >= (self.merged * 2).clamp(EXACT_GRANTS, MAX_GRANTS / 3 * 4) {
            self.grants.retain(|grant| now - grant.at <= KEEP);
            self.merge(now);
            if let Some(excess) = self.grants.len().checked_sub(MAX_GRANTS) {
                self.grants[..excess].iter_mut().for_each(|grant| grant.subject = None);
                self.merge(now);
            }
            self.merged = self.grants.len();
        }
        self.serial
    }

    pub fn push(&mut self, grant: Grant) {
        self.serial += 1;
        self.has_unstored |= !grant.is_stored;
        self.grants.push(grant);
    }

    /// Joins the grants that one subject had in one period, at the time of the last of them.
    fn merge(&mut self, now: Instant) {
        let mut kept: Vec<Grant> = Vec::new();
        let mut indices = HashMap::default();
        for grant in self.grants.drain(..).rev() {
            let alike = (grant.subject.clone(), grant.is_stored, period_of(grant.at, now, PRECISION));
            let index = *indices.entry(alike).or_insert(kept.len());
            match kept.get_mut(index) {
                Some(later) => later.units += grant.units,
                None => kept.push(grant),
            }
        }
        kept.reverse();
        self.grants = kept;
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn last(&self) -> Option<Instant> {
        self.grants.last().map(|grant| grant.at)
    }

    pub fn is_empty(&self) -> bool {
        self.grants.is_empty() && self.seen.as_ref().is_none_or(Seen::is_empty)
    }

    pub fn has_unstored(&self) -> bool {
        self.has_unstored
    }

    /// The grants that no store knows of, made no later than `until`.
    pub fn unstored(&self, until: Instant) -> impl Iterator<Item = &Grant> {
        let candidates = if self.has_unstored { self.grants() } else { &[] };
        candidates.iter().filter(move |grant| !grant.is_stored && grant.at <= until)
    }

    /// A store has been told of [`History::unstored`].
    pub fn mark_stored(&mut self, until: Instant) {
        if self.has_unstored {
            self.grants.iter_mut().for_each(|grant| grant.is_stored |= grant.at <= until);
            self.has_unstored = self.grants.iter().any(|grant| !grant.is_stored);
        }
    }

    /// Moves it to another timeline.
    pub fn shift(&mut self, shift: impl Fn(Instant) -> Instant) {
        self.grants.iter_mut().for_each(|grant| grant.at = shift(grant.at));
        self.seen.iter_mut().for_each(|seen| seen.shift(&shift));
    }

    /// Takes in the grants of `other` that are later than all of its own, since it may have the rest already. Gives
    /// how many there were.
    pub fn adopt(&mut self, other: &Self) -> usize {
        let later = &other.grants[other.grants.partition_point(|grant| Some(grant.at) <= self.last())..];
        for grant in later {
            self.push(grant.clone());
        }
        if self.seen.is_none() {
            self.seen.clone_from(&other.seen);
        }
        later.len()
    }

    /// The usage of each place. That of the whole quota includes the fleet's, if it has had a store.
    pub fn usage(&self) -> UsageByPlace {
        let mut places = usage_by_place(self.grants.iter());
        if let Some(seen) = &self.seen {
            let mut all = Usage::default();
            all.extend(seen.local_usage());
            let unseen = self.grants.iter().filter(|grant| !seen.includes(grant));
            all.extend(unseen.map(|grant| (grant.at, grant.units)));
            places.insert((Scope::All, SmolStr::default()), all);
        }
        places
    }

    /// The same for the grants that no store knows of.
    pub fn unstored_usage(&self) -> UsageByPlace {
        usage_by_place(self.unstored(Instant::MAX))
    }
}

/// The usage of each subject, of each group, and of the whole quota.
pub(super) type UsageByPlace = BTreeMap<(Scope, SmolStr), Usage>;

fn usage_by_place<'a>(grants: impl Iterator<Item = &'a Grant>) -> UsageByPlace {
    let mut places = BTreeMap::<_, Usage>::new();
    for grant in grants {
        let own = grant
            .want()
            .into_iter()
            .flat_map(|want| [(Scope::Group, want.group()), (Scope::Key, want.subject)]);
        for place in own.chain([(Scope::All, SmolStr::default())]) {
            places.entry(place).or_default().add(grant.at, grant.units);
        }
    }
    places
}

impl Grant {
    /// A take with its subject and its cost, if the subject is known.
    pub(super) fn want(&self) -> Option<Quota> {
        let subject = self.subject.as_ref()?;
        Some(Quota::named("").subject(subject).cost(self.units.try_into().unwrap_or(u32::MAX)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_subjects_take_bounded_room_and_the_total_stays_whole() {
        let (mut history, start) = (History::default(), Instant::from_nanos(1 << 60));
        for number in 0..40_000 {
            let (at, subject) = (start + Duration::from_millis(number), Some(format!("s{number}").into()));
            history.record(Grant { at, subject, units: 2, is_stored: false });
            assert!(history.grants.len() <= 16_384);
        }
        let usage = history.usage();
        assert_eq!(usage[&(Scope::All, "".into())].total(), 80_000);
        assert!(
            (30_000..40_000).all(|number| usage[&(Scope::Key, format!("s{number}").into())].total() == 2)
        );
    }
}
