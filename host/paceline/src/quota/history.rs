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
use super::store::{Seen, unique};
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
/// Past this many origins, the grants of the oldest are told to no store.
const MAX_ORIGINS: usize = 128;

/// One life of one quota in one process. Each numbers its own units from 1, so a count says exactly which of them a
/// history or a store has, and telling either of them twice changes nothing.
pub(super) type Origin = u64;
/// Stands for the origins that have been forgotten.
const NO_ORIGIN: Origin = 0;

/// One or more takes that were admitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub(super) at: Instant,
    /// None counts only for the quota as a whole.
    pub(super) subject: Option<SmolStr>,
    pub(super) units: u64,
    /// It was drawn on a store's lease, and not from a policy in this process.
    pub(super) is_leased: bool,
    pub(super) origin: Origin,
    /// The number of its last unit.
    pub(super) number: u64,
}

/// A grant as it is announced, before its call goes out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    pub(super) quota: SmolStr,
    pub(super) grant: Grant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct History {
    /// Oldest first.
    grants: Vec<Grant>,
    /// How many there were after the last merging.
    merged: usize,
    /// The origin of new grants. A restored history is adopted by another, and never continued.
    own: Origin,
    /// For each origin, the number and the time of its last unit.
    totals: BTreeMap<Origin, (u64, Instant)>,
    /// What the quota's store last held, which includes the grants of the rest of the fleet.
    pub seen: Option<Seen>,
}

impl Default for History {
    fn default() -> Self {
        Self { grants: Vec::new(), merged: 0, own: unique(), totals: BTreeMap::new(), seen: None }
    }
}

impl History {
    /// Adds a grant of its own.
    pub fn record(&mut self, at: Instant, subject: Option<SmolStr>, units: u64, is_leased: bool) -> Grant {
        let number = self.total(self.own) + units;
        let grant = Grant { at, subject, units, is_leased, origin: self.own, number };
        self.push(grant.clone());
        self.compact(at);
        grant
    }

    /// Adds a grant unless it has it already, and says whether it did.
    pub fn push(&mut self, grant: Grant) -> bool {
        if grant.origin != NO_ORIGIN {
            if grant.number <= self.total(grant.origin) {
                return false;
            }
            self.totals.insert(grant.origin, (grant.number, grant.at));
        }
        self.grants.push(grant);
        true
    }

    /// Whether `other` has grants of an origin that it lacks.
    pub fn lacks_some_of(&self, other: &Self) -> bool {
        other.totals().any(|(origin, units, _)| units > self.total(origin))
    }

    /// Takes in the grants of `other` that it lacks and that are no older than `since`. Gives how many there were.
    pub fn adopt(&mut self, other: &Self, since: Option<Instant>) -> usize {
        let (before, was_empty) = (self.grants.len(), self.grants.is_empty());
        for grant in &other.grants {
            if Some(grant.at) >= since && (grant.origin != NO_ORIGIN || was_empty) {
                self.push(grant.clone());
            }
        }
        let adopted = self.grants.len() - before;
        self.grants.sort_by_key(|grant| grant.at);
        if self.seen.is_none() {
            self.seen.clone_from(&other.seen);
        }
        self.last().into_iter().for_each(|last| self.compact(last));
        adopted
    }

    fn compact(&mut self, now: Instant) {
        while self.totals.len() > MAX_ORIGINS {
            let others = self.totals.iter().filter(|(origin, _)| **origin != self.own);
            let oldest = others.min_by_key(|(_, (_, last))| *last).map_or(NO_ORIGIN, |(origin, _)| *origin);
            self.totals.remove(&oldest);
            self.grants
                .iter_mut()
                .filter(|grant| grant.origin == oldest)
                .for_each(|grant| grant.origin = NO_ORIGIN);
        }
        if self.grants.len() < (self.merged * 2).clamp(EXACT_GRANTS, MAX_GRANTS / 3 * 4) {
            return;
        }
        self.grants.retain(|grant| now - grant.at <= KEEP);
        self.merge(now);
        if let Some(excess) = self.grants.len().checked_sub(MAX_GRANTS) {
            self.grants[..excess].iter_mut().for_each(|grant| grant.subject = None);
            self.merge(now);
        }
        self.merged = self.grants.len();
    }

    /// Joins the grants that one subject had in one period into the last of them.
    fn merge(&mut self, now: Instant) {
        let mut kept: Vec<Grant> = Vec::new();
        let mut indices = HashMap::default();
        for grant in self.grants.drain(..).rev() {
            let alike =
                (grant.subject.clone(), grant.origin, grant.is_leased, period_of(grant.at, now, PRECISION));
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

    /// Its own origin, and how many units that has granted.
    pub fn own(&self) -> (Origin, u64) {
        (self.own, self.total(self.own))
    }

    /// Each origin, with the number and the time of its last unit.
    pub fn totals(&self) -> impl Iterator<Item = (Origin, u64, Instant)> {
        self.totals.iter().map(|(origin, (units, last))| (*origin, *units, *last))
    }

    fn total(&self, origin: Origin) -> u64 {
        self.totals.get(&origin).map_or(0, |(units, _)| *units)
    }

    pub fn last(&self) -> Option<Instant> {
        self.grants.last().map(|grant| grant.at)
    }

    pub fn is_empty(&self) -> bool {
        self.grants.is_empty() && self.seen.as_ref().is_none_or(Seen::is_empty)
    }

    /// Moves it to another timeline.
    pub fn shift(&mut self, shift: impl Fn(Instant) -> Instant) {
        self.grants.iter_mut().for_each(|grant| grant.at = shift(grant.at));
        self.totals.values_mut().for_each(|(_, last)| *last = shift(*last));
        self.seen.iter_mut().for_each(|seen| seen.shift(&shift));
    }

    /// The usage of each place. That of the whole quota includes the fleet's, if it has had a store.
    pub fn usage(&self) -> UsageByPlace {
        let mut places = usage_by_place(self.grants.iter());
        if let Some(seen) = &self.seen {
            let mut all = Usage::default();
            all.extend(seen.local_usage());
            all.extend(self.grants.iter().map(|grant| (grant.at, seen.units_missing_of(grant))));
            places.insert((Scope::All, SmolStr::default()), all);
        }
        places
    }

    /// The same for the grants that were not drawn from a store.
    pub fn unleased_usage(&self) -> UsageByPlace {
        usage_by_place(self.grants.iter().filter(|grant| !grant.is_leased))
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
            history.record(at, subject, 2, false);
            assert!(history.grants.len() <= 16_384);
        }
        let usage = history.usage();
        assert_eq!(usage[&(Scope::All, "".into())].total(), 80_000);
        assert!(
            (30_000..40_000).all(|number| usage[&(Scope::Key, format!("s{number}").into())].total() == 2)
        );
    }

    #[test]
    fn adopting_a_history_again_adds_only_what_is_new_and_many_lives_keep_every_unit() {
        let (mut history, start) = (History::default(), Instant::from_nanos(1 << 60));
        for life in 0..300 {
            let mut next = History::default();
            next.adopt(&history, None);
            history.record(start + Duration::from_secs(life), None, 1, false);
            assert_eq!((next.adopt(&history, None), next.adopt(&history, None)), (1, 0));
            history = next;
        }
        assert_eq!(history.totals.len(), MAX_ORIGINS);
        assert_eq!(history.usage()[&(Scope::All, "".into())].total(), 300);
    }
}
