//! The queue joined to its policies. It has no I/O and no clock, so the live driver and the simulator run
//! the same code.

mod chores;
mod dry_run;
mod fallback;
mod glob;
mod history;
mod holds;
mod panel;
mod report;
mod shadow;
mod snapshot;
mod state;
mod swap;
mod tallies;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use crate::config::Config;
use crate::model::{Event, EventError, Instant};
use crate::policy::{Host, PolicyError};
use crate::queue::{Ending, Grouping, KeyCounts, Queue, Started};
use chores::Chore;
pub use dry_run::DryRunner;
pub use glob::Glob;
use history::History;
pub use history::busiest;
pub use holds::{HoldError, KeyFilter};
use panel::Panel;
pub use snapshot::{Restoring, Saving};
pub use state::{LastGood, ProgramId, RolledBack, State, StateError};
pub use swap::Prepared;
pub use tallies::{Histogram, Tallies};

/// One controller's keys and policies.
///
/// After any call that takes `&mut self`, call [`poll_start`](Self::poll_start) for each free worker, and
/// [`handle_timeout`](Self::handle_timeout) for as long as [`poll_timeout`](Self::poll_timeout) has come.
/// `now` must never go back.
pub struct Engine {
    queue: Queue,
    panel: Panel,
    config: Arc<Config>,
    chores: VecDeque<Chore>,
    history: History,
    tallies: Tallies,
}

impl Engine {
    /// Starts the policies, which is slow.
    pub fn new(config: &Config, host: &Host) -> Result<Self, PolicyError> {
        let mut queue = Queue::new(config.max_delay, config.max_keys);
        queue.cancel_on(&config.cancel_on);
        Ok(Self {
            queue,
            panel: Prepared::new(config, host, None, &[])?.into_panel(),
            config: Arc::new(config.clone()),
            chores: VecDeque::new(),
            history: History::default(),
            tallies: Tallies::default(),
        })
    }

    /// The settings in force.
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// Takes in an event, unless its key belongs to another shard.
    pub fn handle_event(&mut self, now: Instant, event: Event) -> Result<(), EventError> {
        if !self.panel.holds.owns(&event.key) {
            return Ok(());
        }
        self.queue.handle_event(now, event, &mut self.panel)?;
        self.tallies.events += 1;
        Ok(())
    }

    /// Takes in events whose senders have been told that they are in, so `max_keys` no longer refuses them.
    pub(crate) fn handle_accepted(&mut self, now: Instant, events: &mut Vec<Event>) {
        /// How many events pass while one key's place is fetched from main memory.
        const LOOK_AHEAD: usize = 6;

        self.queue.set_bounds(self.config.max_delay, usize::MAX);
        let mut events = events.drain(..);
        while let Some(event) = events.next() {
            events.as_slice().get(LOOK_AHEAD).inspect(|later| self.queue.foresee(&later.key));
            self.handle_event(now, event).expect("its size was checked");
        }
        self.queue.set_bounds(self.config.max_delay, self.config.max_keys);
    }

    /// How many more keys it would take.
    pub(crate) fn room(&self) -> usize {
        self.config.max_keys.saturating_sub(self.counts().total)
    }

    /// The quick way in for a repeat that adds nothing. If it says false, call `handle_event`.
    pub(crate) fn absorb(&mut self, event: &Event) -> bool {
        let absorbed = self.queue.absorbs(event);
        self.tallies.events += u64::from(absorbed);
        absorbed
    }

    /// A key whose run an event has cancelled. Call it after each event until it gives none, and end each such
    /// run as [`Outcome::Cancelled`](crate::Outcome::Cancelled).
    #[inline]
    pub fn poll_cancel(&mut self) -> Option<SmolStr> {
        self.queue.poll_cancel()
    }

    /// When `handle_timeout` next has something to do.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.queue.poll_timeout().into_iter().chain(self.poll_background()).min()
    }

    /// The same, but for the timers, which [`fire_timers`](Self::fire_timers) can see to.
    pub(crate) fn poll_background(&self) -> Option<Instant> {
        if self.chores.is_empty() { self.panel.next_sweep() } else { Some(Instant::MIN) }
    }

    /// Does a batch each of the timers that are due and of the work in the background.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.do_chores(now);
        self.queue.handle_timeout(now);
        self.queue.report_forgotten(&mut self.panel);
        self.panel.sweep(now);
    }

    /// Only the timers, for a worker that is on its way to a start.
    pub(crate) fn fire_timers(&mut self, now: Instant) {
        if self.queue.poll_timeout().is_some_and(|at| at <= now) {
            self.queue.handle_timeout(now);
        }
    }

    /// Whether `poll_start` has a key to ask about.
    pub(crate) fn has_candidate(&self) -> bool {
        self.queue.has_candidate()
    }

    /// Starts the next run that `limit` allows. Call it only when a worker is free.
    pub fn poll_start(&mut self, now: Instant) -> Option<Started> {
        let started = self.queue.poll_start(now, &mut self.panel)?;
        self.tallies.count_start(&started);
        Some(started)
    }

    /// Ends a run, and gives the time of the timer that it set.
    pub fn handle_finish(&mut self, now: Instant, started: Started, ending: &Ending) -> Option<Instant> {
        self.tallies.count_finish(now - started.at, ending);
        self.history.record(now, &started, ending);
        self.queue.handle_finish(now, started, ending, &mut self.panel)
    }

    /// Ends a run whose worker was dropped, as if it had not started.
    pub(crate) fn handle_abort(&mut self, now: Instant, started: Started) {
        self.queue.handle_abort(now, started);
    }

    /// Ends a run that saved state has as in flight. Its key does not start again for `wait`.
    pub(crate) fn handle_interruption(&mut self, now: Instant, started: Started, wait: Duration) {
        self.queue.handle_interruption(now, started, wait, &mut self.panel);
    }

    /// A deferred key's quotas have admitted it.
    pub fn resume(&mut self, now: Instant, key: &str) {
        if let Some(id) = self.queue.find(key) {
            self.queue.handle_grant(now, id);
        }
    }

    /// The version that a source last gave for `key`.
    pub(crate) fn version_of(&self, key: &str) -> Option<&str> {
        self.queue.version(self.queue.find(key)?)
    }

    /// How many keys are in each state.
    pub fn counts(&self) -> KeyCounts {
        self.queue.counts()
    }

    /// The keys that have given up, with those that have been forgotten since.
    pub(crate) fn given_up(&self) -> usize {
        self.queue.given_up()
    }

    /// Whether every key has succeeded or given up.
    pub(crate) fn is_settled(&self) -> bool {
        let keys = self.counts();
        keys.running + keys.pending + keys.backing_off == 0 && self.chores.is_empty()
    }

    pub(crate) fn group_by(&mut self, grouping: Grouping) {
        self.queue.group_by(grouping);
    }

    pub(crate) fn tallies(&mut self) -> &mut Tallies {
        &mut self.tallies
    }
}
