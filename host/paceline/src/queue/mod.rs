//! The state machine: no I/O, no clock, no policy of its own.
//!
//! Whatever the [`Judge`] answers:
//!
//! - A key never runs twice at once, and its starts are at least 1 ms apart.
//! - An accepted event is followed by a run that starts after it.
//! - Every delay, pause and floor is cut to `max_delay`.
//! - No call costs more than O(log n). Work on every key is done a batch at a time, through a [`Cursor`].

mod advance;
mod entry;
mod events;
mod finish;
mod inspect;
mod judge;
mod line;
mod list;
mod recovery;
mod repeats;
mod revise;
mod saved;
mod schedule;
mod start;
mod timers;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use crate::model::{Cause, Instant, Pause};
use crate::table::Table;
pub use crate::table::{Cursor, Id};
use entry::{Entry, FlightIndex, Presence};
pub use finish::Ending;
pub use inspect::{KeyCounts, Waiting};
pub use judge::Judge;
use line::Line;
use list::List;
pub use saved::{Format1Key, LaterRuns, SavedKey};
use start::Flight;
pub use start::{Started, Why};
use timers::Timers;

/// The least time between two starts of one key, so that time moves on even when no limit holds a loop.
const SPACING: Duration = Duration::from_millis(1);

/// The most keys that one call fires, turns away or visits. It bounds how long a caller holds its lock.
const BATCH: usize = 256;

/// Finds a key's group.
pub type Grouping = Arc<dyn Fn(&str) -> &str + Send + Sync>;

/// Keys, their timers, and the order in which they run.
///
/// Feed it with `handle_*`. After any of them, call [`poll_start`](Self::poll_start) for each free worker,
/// then [`handle_timeout`](Self::handle_timeout) once [`poll_timeout`](Self::poll_timeout) has come.
/// `now` must never go back.
pub struct Queue {
    keys: Table<Entry>,
    line: Line,
    /// Holds a key unless only an event, a start or a finish can change anything for it.
    timers: Timers,
    /// The soonest time to which each timer that allows it may be advanced. A key is here under its timer, or not
    /// at all.
    advanceable: BTreeMap<(Instant, Id), Instant>,
    /// The keys that `limit` paused one by one, oldest first.
    paused_keys: List,
    /// How many at the front of `paused_keys` were paused by a policy that has since been replaced.
    stale_key_pauses: u32,
    /// The same for the line's paused groups.
    stale_group_pauses: u32,
    pause_of_all: Option<Pause>,
    /// The runs in flight, with holes. Never longer than the most workers that there have been.
    flights: Vec<Option<Flight>>,
    free_flights: Vec<FlightIndex>,
    /// `poll_start` stopped at the end of its batch, not at the end of the line.
    more_to_ask: bool,
    /// How many keys have each [`entry::Standing`].
    standings: [usize; 4],
    deferred: usize,
    isolation: recovery::Isolation,
    /// How many keys had given up when they were forgotten.
    forgotten_failures: usize,
    /// Each counts its slot's swaps, so that a key can tell which policy it last heard from.
    dedup_epoch: u8,
    backoff_epoch: u16,
    /// Keys often fail with the same text, and then share it.
    last_error: Option<arcstr::ArcStr>,
    /// Those that the judge has not been told of.
    forgotten: Vec<(Id, SmolStr, Presence)>,
    cancel_on: Vec<Cause>,
    /// The keys whose runs an event has cancelled, and that the caller has not been told of.
    cancelled: Vec<SmolStr>,
    grouping: Grouping,
    max_delay: Duration,
    max_keys: usize,
}

impl Queue {
    pub fn new(max_delay: Duration, max_keys: usize) -> Self {
        Self {
            keys: Table::default(),
            line: Line::default(),
            timers: Timers::default(),
            advanceable: BTreeMap::new(),
            paused_keys: List::default(),
            stale_key_pauses: 0,
            stale_group_pauses: 0,
            pause_of_all: None,
            flights: Vec::new(),
            free_flights: Vec::new(),
            more_to_ask: false,
            standings: [0; 4],
            deferred: 0,
            isolation: Default::default(),
            forgotten_failures: 0,
            dedup_epoch: 0,
            backoff_epoch: 0,
            last_error: None,
            forgotten: Vec::new(),
            cancel_on: Vec::new(),
            cancelled: Vec::new(),
            grouping: Arc::new(|key| key.split_once('/').map_or("", |(group, _)| group)),
            max_delay,
            max_keys,
        }
    }

    /// Applies to the keys that arrive from now on.
    pub fn group_by(&mut self, grouping: Grouping) {
        self.grouping = grouping;
    }

    /// The causes whose events cancel a run in flight.
    pub fn cancel_on(&mut self, causes: &[Cause]) {
        self.cancel_on = causes.to_vec();
    }

    /// A key whose run must be cancelled. Call it after each event until it gives none, and end each such run as
    /// [`Outcome::Cancelled`](crate::Outcome::Cancelled).
    #[inline]
    pub fn poll_cancel(&mut self) -> Option<SmolStr> {
        self.cancelled.pop()
    }

    pub fn find(&self, key: &str) -> Option<Id> {
        self.keys.find(key)
    }

    pub fn key(&self, id: Id) -> &str {
        &self.keys[id].key
    }

    /// The next keys of a walk over all of them; none at its end. A key that stays is met exactly once.
    pub fn next_batch(&self, cursor: &mut Cursor) -> Vec<Id> {
        self.keys.next_ids(cursor, BATCH)
    }

    fn running(&self) -> usize {
        self.flights.len() - self.free_flights.len()
    }

    fn cut(&self, now: Instant, until: Instant) -> Instant {
        until.min(now + self.max_delay)
    }
}
