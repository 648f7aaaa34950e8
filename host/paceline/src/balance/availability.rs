//! Which members may be picked. It is worked out when that changes, not for each pick.

use super::seats::{Seat, SeatId, Seats};
use super::{Health, MemberState};
use crate::model::Instant;

#[derive(Debug, Default)]
pub(super) struct Availability {
    /// When the next ejection, rest or slow start ends, after which this is out of date.
    pub expires: Option<Instant>,
    pub may_eject: bool,
    /// Ejected members are in use, because too few are healthy.
    pub panic: bool,
    /// The members that are not excluded for every call. Those that rest are among them.
    pub usable: usize,
    usable_weight: u64,
    /// The usable members that are in a slow start.
    warming: Vec<SeatId>,
    /// The indexes of the usable members that rest.
    resting: Vec<u32>,
}

impl Availability {
    /// Ends the ejections that are over, and fills `excluded` with the indexes that no call may have.
    pub fn review(now: Instant, health: &Health, seats: &mut Seats, excluded: &mut Vec<u32>) -> Self {
        let up = seats.listed().filter(|seat| seat.is_up()).count();
        let down = seats.listed().filter(|seat| seat.member().state == MemberState::Down).count();
        let most_ejected = most_ejected(health, up);
        let ejected = end_ejections(now, seats, most_ejected);
        let healthy = up - ejected.len();
        let panic = !ejected.is_empty() && (healthy as f64) < health.panic_below * (up + down) as f64;
        let is_usable = |seat: &Seat| match seat.member().state {
            MemberState::Up => panic || seat.standing.ejected_until.is_none(),
            MemberState::Draining => healthy == 0 && !panic,
            MemberState::Down => false,
        };

        let may_eject = ejected.len() < most_ejected;
        let mut found = Self { expires: ejected.into_iter().min(), may_eject, panic, ..Self::default() };
        excluded.clear();
        for (index, &id) in (0..).zip(seats.ids()) {
            let seat = &seats[id];
            if !is_usable(seat) {
                excluded.push(index);
                continue;
            }
            found.usable += 1;
            found.usable_weight += u64::from(seat.member().weight);
            let warm_at = seat.standing.warming_since.map(|since| since + health.slow_start);
            if let Some(warm_at) = warm_at.filter(|&warm_at| warm_at > now) {
                found.warming.push(id);
                found.expire_by(warm_at);
            }
            if let Some(back_at) = seat.standing.rest_end(now) {
                found.resting.push(index);
                found.expire_by(back_at);
            }
        }
        found
    }

    fn expire_by(&mut self, at: Instant) {
        self.expires = Some(self.expires.map_or(at, |other| other.min(at)));
    }

    /// How many members a new call could be given. Those that rest count only if all do.
    pub fn pickable(&self) -> usize {
        if self.resting.len() == self.usable { self.usable } else { self.usable - self.resting.len() }
    }

    pub fn any_warming(&self) -> bool {
        !self.warming.is_empty()
    }

    /// Whether a rest or a slow start may have a call pass over a usable member.
    pub fn any_passed_over(&self) -> bool {
        self.any_warming() || !self.resting.is_empty()
    }

    /// The indexes of the usable members that rest.
    pub fn resting(&self) -> impl Iterator<Item = u32> {
        self.resting.iter().copied()
    }

    /// The indexes of the members whose slow start has them sit out the pool's next pick.
    pub fn sitting_out(&self, seats: &Seats, picks: u64) -> impl Iterator<Item = u32> {
        let warming = self.warming.iter().map(|&id| &seats[id]);
        warming.filter(move |seat| seat.skipped_until_pick > picks).filter_map(|seat| seat.index)
    }

    /// How many picks a member sits out after one of its own, so that it gets `warmth` of its share.
    /// Weights cannot do this: a policy learns them only when it starts, and need not heed them.
    pub fn picks_to_sit_out(&self, weight: u32, warmth: f64) -> u64 {
        let picks_per_turn = self.usable_weight as f64 / f64::from(weight);
        (picks_per_turn * (1.0 / warmth - 1.0)).round() as u64
    }
}

/// Whether it is draining and still gets the calls that carry its token. Only members that are up are
/// ejected, so this is what ends the sessions of a draining one that fails.
pub(super) fn keeps_sessions(seat: &Seat, health: &Health) -> bool {
    seat.member().state == MemberState::Draining
        && seat.standing.ejected_until.is_none()
        && !seat.standing.is_failing(health)
}

fn most_ejected(health: &Health, up: usize) -> usize {
    if health.failures == 0 || health.max_ejected == 0.0 {
        return 0;
    }
    // The margin keeps 0.29 of 100 from rounding down to 28.
    let share = (health.max_ejected * up as f64 + 1e-9) as usize;
    share.max(usize::from(up >= 2))
}

/// Takes back the members whose time is up, and any over the cap, which an update may have lowered.
/// Returns when each of the others is due back.
fn end_ejections(now: Instant, seats: &mut Seats, most: usize) -> Vec<Instant> {
    let up = seats.ids().iter().filter(|&&id| seats[id].is_up());
    let mut ejected: Vec<_> = up.filter_map(|&id| Some((seats[id].standing.ejected_until?, id))).collect();
    ejected.sort_by_key(|&(until, _)| until);
    let due = ejected.partition_point(|&(until, _)| until <= now).max(ejected.len().saturating_sub(most));
    for (until, id) in ejected.drain(..due) {
        seats[id].standing.take_back(until.min(now));
    }
    ejected.into_iter().map(|(until, _)| until).collect()
}
