//! One member's record of failures, ejections and rests.

use std::time::Duration;

use super::Health;
use super::call::KeyDigest;
use crate::model::{Instant, nanos};

/// The share of its calls that a member gets at the beginning of a slow start.
const COLDEST: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub(super) struct Standing {
    /// Failed calls in a row.
    pub failures: u32,
    /// The key of all of those calls, if they had one and the same.
    sole_key: Option<KeyDigest>,
    /// Set while it is ejected.
    pub ejected_until: Option<Instant>,
    /// The end of the rest that it asked for with a `Retry-After`. It may be in the past.
    pub rests_until: Option<Instant>,
    /// Set during a slow start.
    pub warming_since: Option<Instant>,
    /// The multiple of `eject_for` that the last ejection lasted.
    strikes: u32,
    /// The first success after the last ejection.
    well_since: Option<Instant>,
}

impl Standing {
    pub fn succeed(&mut self, now: Instant) {
        if self.ejected_until.is_none() {
            self.failures = 0;
            self.well_since.get_or_insert(now);
        }
    }

    pub fn fail(&mut self, key: Option<KeyDigest>) {
        // Calls that were in flight at an ejection tell nothing new.
        if self.ejected_until.is_some() {
            return;
        }
        self.sole_key = key.filter(|_| self.failures == 0 || self.sole_key == key);
        self.failures = self.failures.saturating_add(1);
    }

    /// The key that alone has failed on it too often in a row, if one has.
    pub fn failing_key(&self, health: &Health) -> Option<KeyDigest> {
        self.sole_key.filter(|_| self.is_at_failure_limit(health))
    }

    /// Whether it has failed too often in a row, and no single key explains that.
    pub fn is_failing(&self, health: &Health) -> bool {
        self.is_at_failure_limit(health) && self.sole_key.is_none()
    }

    fn is_at_failure_limit(&self, health: &Health) -> bool {
        health.failures > 0 && self.failures >= health.failures
    }

    /// When its rest ends, if it is resting.
    pub fn rest_end(&self, now: Instant) -> Option<Instant> {
        self.rests_until.filter(|&until| until > now)
    }

    /// Returns for how long. Each `eject_for` that it has been well takes back one earlier ejection.
    pub fn eject(&mut self, now: Instant, health: &Health) -> Duration {
        let step = nanos(health.eject_for).max(1);
        let well_for = self.well_since.map_or(0, |since| nanos(now - since));
        let most = nanos(health.max_eject_for).div_ceil(step).clamp(1, u32::MAX.into());
        let strikes = (u64::from(self.strikes).saturating_sub(well_for / step) + 1).min(most) as u32;
        let length = health.eject_for.saturating_mul(strikes).min(health.max_eject_for.max(health.eject_for));
        *self = Self {
            ejected_until: Some(now + length),
            rests_until: self.rests_until,
            strikes,
            ..Self::default()
        };
        length
    }

    pub fn take_back(&mut self, at: Instant) {
        self.ejected_until = None;
        self.warming_since = self.warming_since.max(Some(at));
    }

    /// The part of its full share of calls that it should get, or None once that is all of it.
    pub fn warmth(&self, now: Instant, health: &Health) -> Option<f64> {
        let elapsed = now - self.warming_since?;
        (elapsed < health.slow_start).then(|| elapsed.div_duration_f64(health.slow_start).max(COLDEST))
    }
}
