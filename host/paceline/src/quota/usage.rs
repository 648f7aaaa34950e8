//! How many units were granted when, in bounded room.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Instant, nanos};

/// Past this many entries, neighbours are merged until no more than [`COMPACTED_ENTRIES`] are left.
const MAX_ENTRIES: usize = 256;
const COMPACTED_ENTRIES: usize = 192;

/// The grants of one subject, one group or a whole quota, oldest first. Part of the state format and the store's.
///
/// Merged entries take the latest of their times, so a unit may count for longer than it should, never for less.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Usage(Vec<(Instant, u64)>);

impl Usage {
    pub fn add(&mut self, at: Instant, units: u64) {
        if units == 0 {
            return;
        }
        match self.0.binary_search_by_key(&at, |(at, _)| *at) {
            Ok(index) => self.0[index].1 += units,
            Err(index) => self.0.insert(index, (at, units)),
        }
        if self.0.len() > MAX_ENTRIES {
            self.compact();
        }
    }

    /// Takes out `units`, from the entries at or after `from` if there are enough, and else from those just before.
    pub fn remove(&mut self, from: Instant, mut units: u64) {
        let first = self.0.partition_point(|(at, _)| *at < from);
        let (before, after) = self.0.split_at_mut(first);
        for (_, held) in after.iter_mut().chain(before.iter_mut().rev()) {
            let taken = units.min(*held);
            (*held, units) = (*held - taken, units - taken);
        }
        self.0.retain(|(_, held)| *held > 0);
    }

    pub fn forget_before(&mut self, oldest: Instant) {
        self.0.retain(|(at, _)| *at >= oldest);
    }

    /// The latest `units` of them, oldest first.
    pub fn latest(&self, units: u64) -> impl Iterator<Item = (Instant, u64)> {
        let mut skip = self.total().saturating_sub(units);
        self.iter().filter_map(move |(at, held)| {
            let skipped = skip.min(held);
            skip -= skipped;
            (held > skipped).then_some((at, held - skipped))
        })
    }

    /// The oldest `units` of them.
    pub fn earliest(&self, mut units: u64) -> impl Iterator<Item = (Instant, u64)> {
        self.iter().map_while(move |(at, held)| {
            let taken = units.min(held);
            units -= taken;
            (taken > 0).then_some((at, taken))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (Instant, u64)> {
        self.0.iter().copied()
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|(_, units)| units).sum()
    }

    pub fn last(&self) -> Option<Instant> {
        self.0.last().map(|(at, _)| *at)
    }

    fn compact(&mut self) {
        let Some(now) = self.last() else { return };
        for precision in [16, 8, 4, 2, 1] {
            self.0.dedup_by(|later, earlier| {
                let merges = period_of(later.0, now, precision) == period_of(earlier.0, now, precision);
                if merges {
                    *earlier = (later.0, earlier.1 + later.1);
                }
                merges
            });
            if self.0.len() <= COMPACTED_ENTRIES {
                return;
            }
        }
    }
}

impl Extend<(Instant, u64)> for Usage {
    fn extend<Entries: IntoIterator<Item = (Instant, u64)>>(&mut self, entries: Entries) {
        for (at, units) in entries {
            self.add(at, units);
        }
    }
}

/// Names the period that holds `at`, among periods no longer than its age over `precision`, or about 1 ms.
///
/// Lengths are powers of two, so a period lies within each longer one, and merging again and again moves a time no
/// further than merging once.
pub(super) fn period_of(at: Instant, now: Instant, precision: u32) -> (u32, u64) {
    let length = nanos(((now - at) / precision).max(Duration::from_millis(1))).ilog2();
    (length, at.as_nanos() >> length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_every_unit_and_counts_none_as_older_than_it_is() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut usage, mut exact, mut now) = (Usage::default(), Vec::new(), Instant::from_nanos(1 << 60));
        for _ in 0..20_000 {
            now = now + Duration::from_millis(random.u64(..5000));
            let units = random.u64(1..4);
            usage.add(now, units);
            exact.push((now, units));
        }
        assert!(usage.0.len() <= MAX_ENTRIES);
        let within = |entries: &[(Instant, u64)], age| -> u64 {
            entries.iter().filter(|(at, _)| now - *at <= age).map(|(_, units)| units).sum()
        };
        for age in [1, 10, 60, 600, 3600, 20_000, 1_000_000].map(Duration::from_secs) {
            let bounds = within(&exact, age)..=within(&exact, age * 9 / 7);
            assert!(bounds.contains(&within(&usage.0, age)), "{age:?}");
        }
    }

    #[test]
    fn the_latest_and_the_earliest_units_may_split_an_entry() {
        let at = Instant::from_nanos;
        let mut usage = Usage(vec![(at(1), 3), (at(2), 3), (at(3), 1)]);
        assert_eq!(Vec::from_iter(usage.latest(3)), [(at(2), 2), (at(3), 1)]);
        assert_eq!(Vec::from_iter(usage.earliest(4)), [(at(1), 3), (at(2), 1)]);
        usage.remove(at(3), 2);
        assert_eq!(usage.0, [(at(1), 3), (at(2), 2)]);
    }
}
