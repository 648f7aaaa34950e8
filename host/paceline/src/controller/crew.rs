//! Which workers there are, and when to wake one.
//!
//! Waking a worker costs more than a run that finds nothing to do, and two workers on such runs only fight
//! over the lock. So while runs are brisk, one worker, the pacer, takes them all. Another is woken as soon as
//! the pacer's run waits for something, or has computed for a millisecond.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::desk::Desk;
use super::shared::Services;
use crate::config::{Config, SLOW_RUN, worker_limit};
use crate::model::Instant;

const BRISK: Duration = Duration::from_micros(50);
const PATIENCE: Duration = Duration::from_millis(1);
/// A run that lasts this long is stuck, and a due key that waits this long for a worker is starved.
pub const STUCK: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Crew {
    /// By desk number. A worker whose number is `wanted` or more leaves when its run ends.
    seats: Vec<Option<Seat>>,
    wanted: usize,
    idle: Vec<usize>,
    /// A worker that has been woken, and has not come for its key yet.
    coming: Option<usize>,
    /// The worker, and the start of its run.
    pacer: Option<(usize, Instant)>,
    is_brisk: bool,
    /// How many seats have a run, and how many of those runs are marked as slow.
    running: usize,
    slow: usize,
}

struct Seat {
    desk: Arc<Desk>,
    run: Option<Assignment>,
}

#[derive(Clone)]
pub struct Assignment {
    pub key: SmolStr,
    pub serial: u64,
    pub started: Instant,
    pub is_slow: bool,
    pub is_stuck: bool,
}

impl Crew {
    /// Gives the desks that need a new worker, and wakes the idle workers that are no longer wanted.
    pub fn resize(&mut self, wanted: usize, services: &Arc<Services>) -> Vec<Arc<Desk>> {
        if wanted == self.wanted {
            return Vec::new();
        }
        self.wanted = wanted;
        self.seats.resize_with(self.seats.len().max(wanted), || None);
        for number in self.idle.extract_if(.., |number| *number >= wanted) {
            self.seats[number].iter().for_each(|seat| seat.desk.bell.notify_one());
        }
        let vacant = self.seats[..wanted].iter_mut().enumerate().filter(|(_, seat)| seat.is_none());
        vacant
            .map(|(number, seat)| {
                seat.insert(Seat { desk: Desk::new(number, services.clone()), run: None }).desk.clone()
            })
            .collect()
    }

    /// There is a key to start. Says when to call again if nothing else happens.
    pub fn rouse(&mut self, now: Instant) -> Instant {
        if self.coming.is_some() || self.idle.is_empty() {
            return Instant::MAX;
        }
        if let Some(patience_ends) = self.pacer_keeps_up(now) {
            return patience_ends;
        }
        self.coming = self.idle.pop();
        self.coming
            .and_then(|number| self.seats[number].as_ref())
            .inspect(|seat| seat.desk.bell.notify_one());
        Instant::MAX
    }

    /// Until when the pacer can be trusted to take the next key.
    pub fn pacer_keeps_up(&self, now: Instant) -> Option<Instant> {
        let (_, started) = self.pacer.filter(|_| self.is_brisk)?;
        Some(started + PATIENCE).filter(|&patience_ends| patience_ends > now)
    }

    /// A worker comes for a key, from its sleep or from a run that ended at `ended`.
    pub fn arrive(&mut self, number: usize, ended: Instant) {
        self.coming.take_if(|coming| *coming == number);
        self.pacer.take_if(|(pacer, _)| *pacer == number);
        if let Some(run) = self.seats[number].as_mut().and_then(|seat| seat.run.take()) {
            self.is_brisk = ended - run.started < BRISK;
            self.running -= 1;
            self.slow -= usize::from(run.is_slow);
        }
    }

    pub fn is_wanted(&self, number: usize) -> bool {
        number < self.wanted
    }

    pub fn assign(&mut self, number: usize, run: Assignment) {
        self.pacer = Some((number, run.started));
        self.running += 1;
        self.seats[number].as_mut().expect("a worker has a seat").run = Some(run);
    }

    pub fn rest(&mut self, number: usize) {
        self.idle.push(number);
    }

    /// The worker's run waits for something.
    pub fn step_aside(&mut self, number: usize) {
        self.pacer.take_if(|(pacer, _)| *pacer == number);
    }

    pub fn leave(&mut self, number: usize, now: Instant) {
        self.arrive(number, now);
        self.idle.retain(|&idle| idle != number);
        self.seats[number] = None;
        // If it is wanted after all, the next `resize` must not take the crew for complete.
        if self.is_wanted(number) {
            self.wanted = usize::MAX;
        }
    }

    pub fn coming(&self) -> Option<usize> {
        self.coming
    }

    pub fn has_free_worker(&self) -> bool {
        self.coming.is_some() || !self.idle.is_empty()
    }

    /// How many runs may be in flight now.
    #[inline]
    pub fn limit(&self, config: &Config) -> usize {
        worker_limit(config, self.slow)
    }

    /// Whether another run may start. There can be idle workers beyond that, after the limit has fallen.
    #[inline]
    pub fn has_room(&self, config: &Config) -> bool {
        self.running < self.limit(config)
    }

    /// Marks the runs that have become slow, and says whether there were any.
    pub fn mark_slow_runs(&mut self, now: Instant) -> bool {
        let mut newly_slow = 0;
        for run in self.runs_mut().filter(|run| !run.is_slow && now - run.started >= SLOW_RUN) {
            run.is_slow = true;
            newly_slow += 1;
        }
        self.slow += newly_slow;
        newly_slow > 0
    }

    /// Marks the runs that have become stuck, and gives their keys.
    pub fn mark_stuck_runs(&mut self, now: Instant) -> Vec<SmolStr> {
        let mut keys = Vec::new();
        for run in self.runs_mut().filter(|run| !run.is_stuck && now - run.started >= STUCK) {
            run.is_stuck = true;
            keys.push(run.key.clone());
        }
        keys
    }

    fn runs_mut(&mut self) -> impl Iterator<Item = &mut Assignment> {
        self.seats.iter_mut().flatten().filter_map(|seat| seat.run.as_mut())
    }

    pub fn runs(&self) -> impl Iterator<Item = (&Arc<Desk>, &Assignment)> {
        self.seats.iter().flatten().filter_map(|seat| Some((&seat.desk, seat.run.as_ref()?)))
    }
}
