//! Finds the grants that a store lacks, because it lost them or was never told.
//!
//! The store counts the units that it has from each [`Origin`]. A process remembers those counts and the whole
//! quota's usage as it last saw them, and its own grants with their subjects. It puts back whatever its counts have
//! beyond the store's, so nothing is put back twice, by however many processes. A lost unit whose own process is
//! gone has no subject, and is charged to every one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::LEASE;
use super::logs::{Counted, FleetLog};
use super::record::Header;
use crate::model::Instant;
use crate::quota::history::{Grant, History, Origin};
use crate::quota::judge::translate;
use crate::quota::usage::Usage;

/// How long a store that is new, or has lost data, grants nothing. Any lease that it lost has run out by then, and
/// every process has looked at it.
pub(super) const RECOVERY_PAUSE: Duration = LEASE;

/// A store's header as this process last saw it. Part of the state format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::quota) struct Seen {
    log_id: u64,
    serial: u64,
    reach: Duration,
    /// The instants in these are on the store's timeline.
    usage: Usage,
    origins: BTreeMap<Origin, Counted>,
    horizon: Option<Instant>,
    unlogged_until: Option<Instant>,
    /// One moment, on the store's timeline and on this process's.
    anchor: (Instant, Instant),
}

impl Seen {
    pub(super) fn new(header: &Header, log: &FleetLog, anchor: (Instant, Instant)) -> Self {
        Self {
            log_id: log.id,
            serial: header.serial,
            reach: header.reach,
            usage: log.all.usage.clone(),
            origins: log.origins.clone(),
            horizon: log.horizon,
            unlogged_until: log.unlogged_until,
            anchor,
        }
    }

    pub fn is_of_same_commit(&self, other: &Self) -> bool {
        self.serial == other.serial && self.has_same_grants(other)
    }

    pub fn has_same_grants(&self, other: &Self) -> bool {
        self.log_id == other.log_id && self.origins == other.origins
    }

    pub fn is_empty(&self) -> bool {
        self.usage.last().is_none() && self.unlogged_until.is_none()
    }

    /// How many of the grant's units the store did not have.
    pub fn units_missing_of(&self, grant: &Grant) -> u64 {
        match self.origins.get(&grant.origin) {
            Some(counted) => grant.number.saturating_sub(counted.in_all).min(grant.units),
            None if self.horizon.is_some_and(|horizon| grant.at <= self.local(horizon)) => 0,
            None => grant.units,
        }
    }

    /// The fleet's usage, on this process's timeline.
    pub fn local_usage(&self) -> impl Iterator<Item = (Instant, u64)> {
        self.usage.iter().map(|(at, units)| (self.local(at), units))
    }

    pub fn shift(&mut self, shift: impl Fn(Instant) -> Instant) {
        self.anchor.1 = shift(self.anchor.1);
    }

    fn local(&self, at: Instant) -> Instant {
        translate(at, self.anchor.0, self.anchor.1)
    }

    /// Puts back the usage that the store no longer has, without its subjects. True if the store has lost anything.
    /// `now` is this moment on the process's timeline and on the store's.
    pub(super) fn restore(&self, header: &mut Header, log: &mut FleetLog, now: (Instant, Instant)) -> bool {
        let is_same_log = log.id == self.log_id;
        let to_store = |at| if is_same_log { at } else { translate(self.local(at), now.0, now.1) };
        let has_none = !is_same_log && !self.origins.keys().any(|origin| log.origins.contains_key(origin));
        let mut missing = 0;
        for (&origin, seen) in &self.origins {
            let last = seen.last.map(to_store);
            if !log.has_dropped(origin, last) {
                let counted = log.origins.entry(origin).or_default();
                missing += seen.in_all.saturating_sub(counted.in_all);
                (counted.in_all, counted.last) = (counted.in_all.max(seen.in_all), counted.last.max(last));
            }
        }
        if has_none {
            (missing, log.horizon) = (self.usage.total(), log.horizon.max(self.horizon.map(to_store)));
        }
        for (at, units) in self.usage.latest(missing) {
            log.all.add_uncharged([(to_store(at), units)]);
            log.unattributed.add(to_store(at), units);
            log.units += units;
            log.restored_units += units;
        }

        let unlogged_until = self.unlogged_until.map(to_store).filter(|until| !is_same_log && *until > now.1);
        let has_lost = missing > 0 || unlogged_until.is_some() || is_same_log && header.serial < self.serial;
        if has_lost {
            header.reach = header.reach.max(self.reach);
            // Charges that no log had cannot be put back, and are waited out.
            header.closed_until = header.closed_until.max(unlogged_until).max(Some(now.1 + RECOVERY_PAUSE));
        }
        has_lost
    }
}

/// Counts the grants of `history` that the store lacks as its own, and adds them to the whole quota's log. Gives
/// them on the store's timeline, to be added to their subjects' logs.
///
/// `totals` says how many units of each origin are to be there, and `now` is as for [`Seen::restore`].
pub(super) fn claim(
    log: &mut FleetLog,
    history: &History,
    totals: impl Iterator<Item = (Origin, u64, Instant)>,
    now: (Instant, Instant),
) -> Vec<Grant> {
    let to_store = |at| translate(at, now.0, now.1);
    let mut claimed = Vec::new();
    for (origin, total, last) in totals {
        let known = log.origins.get(&origin).copied();
        let Counted { in_all, by_subject, .. } = known.unwrap_or_default();
        if by_subject >= total || log.has_dropped(origin, Some(to_store(last))) {
            continue;
        }
        let horizon = log.horizon.filter(|_| known.is_none());
        let (mut uncounted, mut unclaimed) = (total.saturating_sub(in_all), total - by_subject);
        for grant in
            history.grants().iter().rev().filter(|grant| grant.origin == origin && grant.number <= total)
        {
            let (at, units) = (to_store(grant.at), grant.units.min(unclaimed));
            if units == 0 || Some(at) <= horizon {
                break;
            }
            let new = units.min(uncounted);
            (uncounted, unclaimed) = (uncounted - new, unclaimed - units);
            log.all.add_uncharged([(at, new)]);
            log.units += new;
            if grant.subject.is_some() {
                log.unattributed.remove(at, units - new);
            }
            claimed.push(Grant { at, units, ..grant.clone() });
        }
        log.origins.insert(
            origin,
            Counted { in_all: in_all.max(total), by_subject: total, last: Some(to_store(last)) },
        );
    }
    claimed
}
