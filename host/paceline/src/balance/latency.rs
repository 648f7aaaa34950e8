//! Peak EWMA: an estimate that jumps to a slow sample, and sinks toward fast ones with time.

use std::time::Duration;

use crate::model::{Instant, nanos};

/// In this time, the distance from an estimate to the samples below it shrinks by a factor of e.
const DECAY: Duration = Duration::from_secs(10);

/// Stands in for the pool's latency until a call has succeeded.
const UNKNOWN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Latency {
    pub estimate: Duration,
    pub measured: Option<Instant>,
}

impl Latency {
    pub fn observe(&mut self, now: Instant, sample: Duration) {
        self.estimate = sample + self.decayed(now, self.estimate.saturating_sub(sample));
        self.measured = Some(now);
    }

    /// For a call that was given up after `waited`: it would have taken at least that.
    pub fn observe_at_least(&mut self, now: Instant, waited: Duration) {
        // A straight line falls faster than the curve, and settles most cases for less.
        let is_well_below = (nanos(waited) as f64) < nanos(self.estimate) as f64 * (1.0 - self.age(now));
        if !is_well_below && waited > self.decayed(now, self.estimate) {
            *self = Self { estimate: waited, measured: Some(now) };
        }
    }

    /// What to charge for a failure, in a pool of this latency whose members each have `busy` calls in
    /// flight. A member that fails at once is always idle, so it must outweigh their queues too.
    pub fn penalty(&self, busy: u32) -> Duration {
        let typical = if self.measured.is_some() { self.estimate } else { UNKNOWN };
        typical.max(Duration::from_micros(1)).saturating_mul(busy.saturating_add(1)).saturating_mul(4)
    }

    fn decayed(&self, now: Instant, span: Duration) -> Duration {
        Duration::from_nanos((nanos(span) as f64 * (-self.age(now)).exp()) as u64)
    }

    /// In units of [`DECAY`].
    fn age(&self, now: Instant) -> f64 {
        let age = self.measured.map_or(0, |measured| now.as_nanos().saturating_sub(measured.as_nanos()));
        age as f64 / nanos(DECAY) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn a_slow_sample_counts_at_once_and_fast_ones_count_with_time() {
        let mut latency = Latency::default();
        latency.observe(Instant::MIN, millis(10));
        latency.observe(Instant::MIN, millis(1010));
        latency.observe(Instant::MIN, millis(10));
        assert_eq!(latency.estimate, millis(1010));
        latency.observe(Instant::MIN + DECAY, millis(10));
        assert_eq!(latency.estimate.as_millis(), 10 + 367);
    }

    #[test]
    fn a_call_given_up_early_does_not_make_a_member_look_fast() {
        let mut latency = Latency::default();
        latency.observe(Instant::MIN, millis(100));
        latency.observe_at_least(Instant::MIN + millis(500), millis(1));
        assert_eq!(latency.estimate, millis(100));
        latency.observe_at_least(Instant::MIN + millis(900), millis(300));
        assert_eq!(latency.estimate, millis(300));
    }
}
