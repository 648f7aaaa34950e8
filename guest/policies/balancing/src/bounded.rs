//! Consistent hashing with bounded loads: a key leaves its member only while that member is full.

use paceline_policy::{Excluded, Member, Pool};

use crate::{Rotation, in_order};

/// Keeps each member's calls in flight within `max_load` times its share by weight, rounded up.
#[derive(Debug)]
pub struct LoadBound {
    /// At least 1, so that some usable member always has room.
    max_load: f64,
    weights: Vec<u32>,
    total_weight: u64,
}

impl LoadBound {
    /// Refuses a `max_load` under which the members could not hold all the calls.
    pub fn check(max_load: f64) -> Result<(), String> {
        if max_load.is_finite() && max_load >= 1.0 {
            return Ok(());
        }
        Err("max_load must be 1 or more: 1.25 lets a member hold a quarter more than its share; \
             for no bound, leave it out"
            .into())
    }

    /// The bound for these members. `max_load` must have passed [`Self::check`].
    pub fn new(max_load: f64, members: &[Member]) -> Self {
        let weights: Vec<_> = members.iter().map(|member| member.weight).collect();
        Self { max_load, total_weight: weights.iter().copied().map(u64::from).sum(), weights }
    }

    /// The first usable member with room among `preferred`, or else the next with room in `rotation`.
    pub fn pick(
        &self,
        preferred: impl Iterator<Item = usize>,
        rotation: &mut Rotation,
        pool: &Pool,
        excluded: &Excluded,
    ) -> Option<usize> {
        let mut preferred = preferred.filter(|&index| !excluded.contains(index)).peekable();
        // An idle member always has room, which spares a quiet pool the look at every member.
        if let Some(idle) = preferred.next_if(|&index| pool.load(index).in_flight == 0) {
            return Some(idle);
        }

        // Shares are of the usable members' calls and weight alone, and count the call being placed.
        let in_flight = pool.in_flight();
        let mut calls = in_flight.iter().copied().map(u64::from).sum::<u64>() + 1;
        let mut weight = self.total_weight;
        for index in excluded.iter() {
            calls -= u64::from(in_flight[index]);
            weight -= u64::from(self.weights[index]);
        }
        // One division of whole numbers, so that a load of exactly `max_load` is not rounded to below it.
        let has_room = |index: usize| {
            f64::from(in_flight[index]) * weight as f64 / (calls as f64 * f64::from(self.weights[index]))
                < self.max_load
        };
        preferred.find(|&index| has_room(index)).or_else(|| {
            rotation.next_among(|| {
                let mut is_usable = in_order(excluded);
                move |index| is_usable(index) && has_room(index)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pick for a key that prefers member 0, among members of these weights and calls in flight.
    fn pick(max_load: f64, members: &[(u32, u32)], excluded: &[usize]) -> Option<usize> {
        let mut pool = Pool::fake(members.len());
        pool.set_excluded(excluded.iter().copied());
        for (index, &(_, in_flight)) in members.iter().enumerate() {
            pool.load_mut(index).in_flight = in_flight;
        }
        let members: Vec<_> =
            members.iter().map(|&(weight, _)| Member::new("any").with_weight(weight)).collect();
        let mut rotation = Rotation::new(&members);
        LoadBound::new(max_load, &members).pick([0].into_iter(), &mut rotation, &pool, &pool.excluded())
    }

    #[test]
    fn a_member_is_full_at_exactly_its_bound() {
        // The hundredth call, so the bound is 55. In floating point, 1.1 times 50 is a little more.
        assert_eq!(pick(1.1, &[(1, 54), (1, 45)], &[]), Some(0));
        assert_eq!(pick(1.1, &[(1, 55), (1, 44)], &[]), Some(1));
    }

    #[test]
    fn an_excluded_member_adds_neither_calls_nor_weight() {
        assert_eq!(pick(1.0, &[(1, 3), (1, 1), (1, 90)], &[2]), Some(1));
        assert_eq!(pick(1.0, &[(1, 3), (1, 3), (90, 0)], &[2]), Some(0));
        assert_eq!(pick(1.0, &[(1, 0), (1, 7)], &[0]), Some(1));
        assert_eq!(pick(1.0, &[(1, 0), (1, 7)], &[0, 1]), None);
    }
}
