//! What a pool tells an operator.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::seats::Seat;
use super::{Health, MemberState};
use crate::model::Instant;
use crate::status::{PolicyStatus, ShadowStatus};

/// A pool at one moment. Counts run from when it was built.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolStatus {
    /// The name that it was built with.
    pub name: String,
    /// The policy that picks.
    pub policy: PolicyStatus,
    /// The policy that is only compared with it.
    pub shadow: Option<ShadowStatus>,
    /// The members in their order, then the removed ones that still have calls in flight.
    pub members: Vec<MemberStatus>,
    /// How many members a new call could be given. Those that rest count only if all do.
    pub usable: usize,
    /// Whether ejected members are in use, because too few are healthy.
    pub panic: bool,
    /// Picks that have not ended.
    pub in_flight: u32,
    /// Picks that gave a member.
    pub picks: u64,
    /// Picks that gave an error.
    pub unserved: u64,
    /// Ejections of all members, past and present.
    pub ejections: u64,
    /// Updates and swaps that took effect.
    pub changes: u64,
    /// Updates, swaps and policy files that were refused.
    pub rejections: u64,
    /// Why the last update was refused, if it was.
    pub members_error: Option<String>,
    /// Why the last swap or policy file was refused, if it was.
    pub settings_error: Option<String>,
}

/// A status whose members are still to be written out, which takes too long for a lock to wait.
pub(super) struct Snapshot {
    pub status: PoolStatus,
    pub seats: Vec<Seat>,
    pub health: Health,
    pub now: Instant,
}

impl From<Snapshot> for PoolStatus {
    fn from(Snapshot { status, seats, health, now }: Snapshot) -> Self {
        Self { members: seats.iter().map(|seat| MemberStatus::new(now, seat, &health)).collect(), ..status }
    }
}

/// One member's load and health.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemberStatus {
    /// What identifies it.
    pub name: String,
    /// Where its calls go.
    pub address: String,
    /// Its weight.
    pub weight: u32,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// What the last update that listed it said.
    pub state: MemberState,
    /// It is no longer listed, and will be forgotten when its calls end.
    pub removed: bool,
    /// What is left of its ejection.
    pub ejected_seconds: Option<f64>,
    /// What is left of the rest that it asked for with a `Retry-After`.
    pub resting_seconds: Option<f64>,
    /// During a slow start, the part of its full share of calls that it gets.
    pub warmth: Option<f64>,
    /// Its calls that have not ended.
    pub in_flight: u32,
    /// The peak EWMA of its latency, with failures counted as slow. None until a call has ended.
    pub latency_seconds: Option<f64>,
    /// Calls that it was given.
    pub picks: u64,
    /// Calls that failed.
    pub failed_calls: u64,
    /// Failed calls since its last success or ejection.
    pub failures_in_a_row: u32,
    /// How often it has been ejected.
    pub ejections: u64,
}

impl MemberStatus {
    fn new(now: Instant, seat: &Seat, health: &Health) -> Self {
        let member = seat.member();
        let ejected_until = seat.standing.ejected_until.filter(|&until| until > now);
        Self {
            name: member.name().into(),
            address: member.address().into(),
            weight: member.weight,
            labels: member.labels().map(|(name, value)| (name.into(), value.into())).collect(),
            state: member.state,
            removed: seat.index.is_none(),
            ejected_seconds: ejected_until.map(|until| (until - now).as_secs_f64()),
            resting_seconds: seat.standing.rest_end(now).map(|until| (until - now).as_secs_f64()),
            warmth: seat.standing.warmth(now, health).filter(|_| seat.is_up()),
            in_flight: seat.in_flight,
            latency_seconds: seat.latency.measured.map(|_| seat.latency.estimate.as_secs_f64()),
            picks: seat.picks,
            failed_calls: seat.failed_calls,
            failures_in_a_row: seat.standing.failures,
            ejections: seat.ejections,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Counts {
    pub picks: u64,
    pub unserved: u64,
    pub ejections: u64,
    pub changes: u64,
    pub rejections: u64,
    /// Kept apart, so that a good update does not hide a broken policy file, nor the reverse.
    pub members_error: Option<String>,
    pub settings_error: Option<String>,
}

/// What a change is to.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Members,
    Settings,
}

impl Counts {
    pub fn record(&mut self, part: Part, error: Option<String>) {
        match error {
            None => self.changes += 1,
            Some(_) => self.rejections += 1,
        }
        match part {
            Part::Members => self.members_error = error,
            Part::Settings => self.settings_error = error,
        }
    }
}
