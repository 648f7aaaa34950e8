//! Running totals for metrics. They are plain numbers, since the lock is held anyway.

use std::time::Duration;

use crate::model::{Outcome, nanos};
use crate::queue::{Ending, Started};

const MILLI: u64 = 1_000_000;

/// controller-runtime's buckets for `workqueue_*_seconds`: ten times each, from 10 ns.
const WORKQUEUE_BOUNDS: [u64; 12] = {
    let (mut bounds, mut index) = ([10; 12], 1);
    while index < bounds.len() {
        bounds[index] = bounds[index - 1] * 10;
        index += 1;
    }
    bounds
};

/// Its buckets for `controller_runtime_reconcile_time_seconds`.
const RECONCILE_BOUNDS: [u64; 40] = {
    let mut bounds = [
        5, 10, 25, 50, 100, 150, 200, 250, 300, 350, 400, 450, 500, 600, 700, 800, 900, 1000, 1250, 1500,
        1750, 2000, 2500, 3000, 3500, 4000, 4500, 5000, 6000, 7000, 8000, 9000, 10_000, 15_000, 20_000,
        25_000, 30_000, 40_000, 50_000, 60_000,
    ];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] *= MILLI;
        index += 1;
    }
    bounds
};

/// Durations, counted in buckets.
#[derive(Clone, Debug)]
pub struct Histogram {
    /// Each bucket's upper bound in nanoseconds.
    pub bounds: &'static [u64],
    /// Not cumulative. The last is for what exceeds every bound.
    pub counts: Vec<u64>,
    /// Of all that was counted.
    pub sum: Duration,
}

impl Histogram {
    fn new(bounds: &'static [u64]) -> Self {
        Self { bounds, counts: vec![0; bounds.len() + 1], sum: Duration::ZERO }
    }

    fn count(&mut self, span: Duration) {
        let span_nanos = nanos(span);
        self.counts[self.bounds.iter().take_while(|&&bound| bound < span_nanos).count()] += 1;
        self.sum = self.sum.saturating_add(span);
    }
}

/// Totals since the controller started.
#[derive(Clone, Debug)]
pub struct Tallies {
    /// Events taken in, repeats included.
    pub events: u64,
    /// Runs started.
    pub starts: u64,
    /// Runs ended, indexed by `Outcome as usize`.
    pub outcomes: [u64; 7],
    /// Successes that asked for another run.
    pub requeues: u64,
    /// Failures that were panics.
    pub panics: u64,
    /// Failures that were timeouts.
    pub timeouts: u64,
    /// Runs that went on for five minutes.
    pub stuck_runs: u64,
    /// From due to start.
    pub waits: Histogram,
    /// From start to end, in the work queue's buckets.
    pub work: Histogram,
    /// The same in the reconciler's buckets.
    pub reconciles: Histogram,
}

impl Default for Tallies {
    fn default() -> Self {
        Self {
            events: 0,
            starts: 0,
            outcomes: [0; 7],
            requeues: 0,
            panics: 0,
            timeouts: 0,
            stuck_runs: 0,
            waits: Histogram::new(&WORKQUEUE_BOUNDS),
            work: Histogram::new(&WORKQUEUE_BOUNDS),
            reconciles: Histogram::new(&RECONCILE_BOUNDS),
        }
    }
}

impl Tallies {
    pub(super) fn count_start(&mut self, started: &Started) {
        self.starts += 1;
        self.waits.count(started.waited);
    }

    pub(super) fn count_finish(&mut self, took: Duration, ending: &Ending) {
        self.outcomes[ending.outcome as usize] += 1;
        self.requeues += u64::from(ending.outcome == Outcome::Succeeded && ending.hint.is_some());
        self.work.count(took);
        self.reconciles.count(took);
    }
}
