//! What an exchange does about a store that has lost data, evicted keys or had its clock stepped.
//!
//! Each process remembers the whole quota's usage as it last saw it, and its own grants with their subjects. On
//! finding that the store has lost some, it puts back what no other process has yet. No more is charged than was
//! lost, but a lost call whose process is gone is charged to every subject, since it could have been any.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::logs::{FleetLog, KEEP_ALL, Recovery};
use super::messages::Timing;
use super::record::{Epoch, Header};
use super::{LEASE, unique};
use crate::model::{Instant, nanos};
use crate::quota::history::{Grant, History};
use crate::quota::judge::translate;
use crate::quota::usage::Usage;

/// How long a store that is new, or has lost data, grants nothing. Every process with something to put back looks
/// more often than this.
pub(super) const RECOVERY_PAUSE: Duration = LEASE;
/// A clock that is off by more than this, and by a thousandth of the time between two looks, has been stepped.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);
const MAX_RECOVERIES: usize = 16;

/// A store's header as this process last saw it. Part of the state format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::quota) struct Seen {
    epoch: Epoch,
    serial: u64,
    reach: Duration,
    log_id: u64,
    units: u64,
    /// On the store's timeline, as is `unlogged_until`.
    usage: Usage,
    unlogged_until: Option<Instant>,
    /// One moment, on the store's timeline and on this process's.
    anchor: (Instant, Instant),
    /// The store had been told of this process's grants up to then, on its clock.
    told_until: Instant,
}

impl Seen {
    pub(super) fn new(
        header: &Header,
        log: &FleetLog,
        anchor: (Instant, Instant),
        told_until: Instant,
    ) -> Self {
        Self {
            epoch: header.epoch,
            serial: header.serial,
            reach: header.reach,
            log_id: log.id,
            units: log.units,
            usage: log.all.usage.clone(),
            unlogged_until: log.unlogged_until,
            anchor,
            told_until,
        }
    }

    pub fn is_of_same_commit(&self, other: &Self) -> bool {
        (self.epoch.id, self.serial) == (other.epoch.id, other.serial)
    }

    pub fn is_empty(&self) -> bool {
        self.usage.last().is_none() && self.unlogged_until.is_none()
    }

    pub fn includes(&self, grant: &Grant) -> bool {
        grant.is_stored && grant.at <= self.told_until
    }

    /// The fleet's usage, on this process's timeline.
    pub fn local_usage(&self) -> impl Iterator<Item = (Instant, u64)> {
        self.usage.iter().map(|(at, units)| (self.local(at), units))
    }

    /// Until when, on this process's clock, a loss of what it saw would matter to the policies.
    pub(super) fn matters_until(&self) -> Option<Instant> {
        self.usage.last().map(|last| last + self.reach).max(self.unlogged_until).map(|at| self.local(at))
    }

    pub fn shift(&mut self, shift: impl Fn(Instant) -> Instant) {
        (self.anchor.1, self.told_until) = (shift(self.anchor.1), shift(self.told_until));
    }

    fn local(&self, at: Instant) -> Instant {
        translate(at, self.anchor.0, self.anchor.1)
    }
}

/// The store's time at an earlier exchange, by which a step of its clock is noticed.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    pub log_id: u64,
    pub time: Instant,
    pub sent: Instant,
}

/// The policies' time, given the server's. A step of the server's clock is cancelled from then on.
pub(super) fn read_clock(
    server: Instant,
    header: &Header,
    log: &mut FleetLog,
    (earlier, timing): (Option<ClockReading>, Timing),
) -> Instant {
    let time = Instant::from_nanos(server.as_nanos().saturating_add_signed(log.clock_offset));
    let last_commit = header.now.unwrap_or(Instant::MIN);
    let signed = |span| i64::try_from(nanos(span)).unwrap_or(i64::MAX);
    if last_commit - time > CLOCK_TOLERANCE {
        log.clock_offset = log.clock_offset.saturating_add(signed(last_commit - time));
    } else if let Some(earlier) = earlier.filter(|earlier| earlier.log_id == log.id) {
        let elapsed = timing.received - earlier.sent;
        let expected = (earlier.time + elapsed).max(last_commit);
        if time - expected > CLOCK_TOLERANCE + elapsed / 1000 {
            log.clock_offset = log.clock_offset.saturating_sub(signed(time - expected));
            // The server expires records by its own clock.
            log.evictable_units = log.units;
            return expected;
        }
    }
    time.max(last_commit)
}

/// Takes in the server's count of evicted keys. True if it has evicted some since it was last asked.
pub(super) fn note_evictions(log: &mut FleetLog, evicted_keys: u64) -> bool {
    let before = log.evicted_keys.replace(evicted_keys);
    // The count starts again with the server.
    let has_evicted = evicted_keys > 0 && before.is_some_and(|before| before != evicted_keys);
    if has_evicted {
        log.evictable_units = log.units;
    }
    has_evicted
}

/// This process's grants that a store has lost, on the store's timeline.
#[derive(Default)]
pub(super) struct Lost {
    /// Those that are in the whole quota's usage again, and are still to be added to their subjects'.
    pub attributed: Vec<Grant>,
    /// Those that this process never saw there.
    pub unconfirmed: Vec<Grant>,
}

/// If the store has lost what `history` saw in it, puts back the whole quota's usage and says what else to add.
/// `to_store` gives the store's time for one of this process's, and grants after `until` are left for later.
pub(super) fn recover(
    header: &mut Header,
    log: &mut FleetLog,
    history: &History,
    (now, until): (Instant, Instant),
    to_store: impl Fn(Instant) -> Instant,
) -> Option<Lost> {
    let own = history.grants().iter().filter(|grant| grant.is_stored && grant.at <= until);
    let on_store = |grant: &Grant| Grant { at: to_store(grant.at), ..grant.clone() };
    let Some(seen) = &history.seen else {
        // Its state was saved before its first exchange, so only an empty store shows a loss.
        let unconfirmed: Vec<_> = own.take_while(|_| log.units == 0).map(on_store).collect();
        return (!unconfirmed.is_empty()).then(|| Lost { unconfirmed, ..Lost::default() });
    };
    if seen.epoch.id == header.epoch.id && header.serial >= seen.serial {
        return None;
    }
    let recovery = recovery_of(seen, header, log, now);
    let (survived, survived_until) = recovery.survived;
    let missing = seen.units.saturating_sub(recovery.restored);
    recovery.restored += missing;
    for (at, units) in seen.usage.latest(missing) {
        let at = to_store(seen.local(at));
        log.all.add_uncharged([(at, units)]);
        log.unattributed.add(at, units);
        log.units += units;
    }
    header.reach = header.reach.max(seen.reach);
    if survived == 0 {
        let unlogged_until = seen.unlogged_until.map(|until| to_store(seen.local(until)));
        header.closed_until = header.closed_until.max(unlogged_until);
    }

    let oldest = survived_until.unwrap_or(now - KEEP_ALL.max(seen.reach));
    let mut unclaimed = seen.units.saturating_sub(survived);
    let mut lost = Lost::default();
    for grant in own.rev() {
        let moved = on_store(grant);
        if !seen.includes(grant) {
            lost.unconfirmed.push(moved);
        } else if moved.at > oldest && unclaimed > 0 && grant.subject.is_some() {
            let units = grant.units.min(unclaimed);
            unclaimed -= units;
            log.unattributed.remove(moved.at, units);
            lost.attributed.push(Grant { units, ..moved });
        }
    }
    Some(lost)
}

/// The record of the loss of `seen`'s epoch, which the first process to notice that loss begins.
fn recovery_of<'a>(
    seen: &Seen,
    header: &mut Header,
    log: &'a mut FleetLog,
    now: Instant,
) -> &'a mut Recovery {
    if let Some(index) = log.recoveries.iter().position(|recovery| recovery.epoch == seen.epoch.id) {
        return &mut log.recoveries[index];
    }
    let is_older_copy = log.id == seen.log_id && header.epoch.began <= seen.epoch.began;
    let survived = if is_older_copy { (log.units, header.now) } else { (0, None) };
    if is_older_copy {
        // So that the other processes notice too, however many commits follow.
        header.epoch = Epoch::new(now);
    }
    header.closed_until = header.closed_until.max(Some(now + RECOVERY_PAUSE));
    log.loss = unique();
    log.recoveries.drain(..log.recoveries.len().saturating_sub(MAX_RECOVERIES - 1));
    log.recoveries.push_mut(Recovery { epoch: seen.epoch.id, survived, restored: survived.0 })
}
