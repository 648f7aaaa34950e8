//! nginx's smooth weighted round robin, with places that survive a change of members.

use paceline_policy::{Context, Excluded, Member};

use crate::in_order;

/// Weights are multiplied by this. It changes no pick, and leaves room for the fractions of a resumed place.
const PRECISION: i64 = 1 << 10;
/// A place says how many calls a member is owed, and this is one call. Unlike a credit, it means the same
/// whatever the total weight.
const ONE_CALL: f64 = (1_u64 << 40) as f64;
/// No member resumes further ahead or behind than this, so none gets a burst.
const MOST_OWED: f64 = 4.0 * ONE_CALL;

#[derive(Clone, Copy, Debug)]
struct Turn {
    weight: i64,
    credit: i64,
}

/// In each round every candidate earns its weight, and the richest pays for the call with all that was earned.
#[derive(Debug, Default)]
pub struct Rotation {
    turns: Vec<Turn>,
    /// Places to start from. They become credits at the first pick, which shows what a call costs.
    start: Option<Vec<i64>>,
    /// The most that a call has cost.
    price: i64,
}

impl Rotation {
    /// Starts where nginx starts.
    pub fn new(members: &[Member]) -> Self {
        let turn = |member: &Member| Turn { weight: i64::from(member.weight) * PRECISION, credit: 0 };
        Self { turns: members.iter().map(turn).collect(), start: None, price: 0 }
    }

    /// Starts part of the way through a cycle, so that clients that start together do not call one member.
    pub fn at_random(members: &[Member], cx: &mut Context) -> Self {
        let total: u64 = members.iter().map(|member| u64::from(member.weight)).sum();
        let calls = cx.random_below(total) as f64;
        let owed = members.iter().map(|member| (calls * f64::from(member.weight) / total as f64).fract());
        // The fractions add up to whole calls, which the first members have had.
        let mut served = owed.clone().sum::<f64>().round() as usize;
        let place = |owed: f64| {
            let ahead = owed > 0.0 && served > 0;
            served -= usize::from(ahead);
            ((owed - f64::from(ahead)) * ONE_CALL) as i64
        };
        Self { start: Some(owed.map(place).collect()), ..Self::new(members) }
    }

    /// The member whose turn it is.
    #[inline]
    pub fn next(&mut self, excluded: &Excluded) -> Option<usize> {
        if excluded.is_empty() && self.start.is_none() {
            return self.round(|_| true);
        }
        self.next_among(|| in_order(excluded))
    }

    /// The candidate whose turn it is. Each test that `candidates` makes is put to every index, in order.
    pub fn next_among<Test: FnMut(usize) -> bool>(&mut self, candidates: impl Fn() -> Test) -> Option<usize> {
        if let Some(places) = self.start.take() {
            let mut is_candidate = candidates();
            let earning = self.turns.iter().enumerate().filter(|&(index, _)| is_candidate(index));
            self.price = earning.map(|(_, turn)| turn.weight).sum();
            for (turn, place) in self.turns.iter_mut().zip(places) {
                turn.credit = (place as f64 / ONE_CALL * self.price as f64).round() as i64;
            }
        }
        self.round(candidates())
    }

    #[inline]
    fn round(&mut self, mut is_candidate: impl FnMut(usize) -> bool) -> Option<usize> {
        let (mut richest, mut most, mut earned) = (usize::MAX, i64::MIN, 0);
        for (index, turn) in self.turns.iter_mut().enumerate() {
            if is_candidate(index) {
                turn.credit += turn.weight;
                earned += turn.weight;
                if turn.credit > most {
                    (richest, most) = (index, turn.credit);
                }
            }
        }
        self.turns.get_mut(richest)?.credit -= earned;
        self.price = self.price.max(earned);
        Some(richest)
    }

    /// For [`Balance::places`](paceline_policy::Balance::places).
    pub fn places(&self) -> Vec<i64> {
        let place = |turn: &Turn| (turn.credit as f64 / self.price.max(1) as f64 * ONE_CALL).round() as i64;
        self.start.clone().unwrap_or_else(|| self.turns.iter().map(place).collect())
    }

    /// For [`Balance::resume`](paceline_policy::Balance::resume). New members join in the middle of the line.
    pub fn resume(&mut self, places: &[Option<i64>]) {
        let bounded = |place: i64| place.clamp(-MOST_OWED as i64, MOST_OWED as i64);
        let kept = places.iter().flatten().map(|&place| bounded(place));
        let Some(middle) = kept.clone().sum::<i64>().checked_div(kept.count() as i64) else { return };
        self.start =
            Some(places.iter().map(|place| place.map_or(0, |place| bounded(place) - middle)).collect());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use paceline_policy::Pool;

    use super::*;

    fn members(weights: &[u32]) -> Vec<Member> {
        weights.iter().map(|&weight| Member::new("any").with_weight(weight)).collect()
    }

    fn picks(rotation: &mut Rotation, excluded: &Excluded, count: usize) -> Vec<usize> {
        (0..count).map(|_| rotation.next(excluded).unwrap()).collect()
    }

    fn resumed(old: &Rotation, weights: &[u32]) -> Rotation {
        let places = old.places();
        let mut new = Rotation::new(&members(weights));
        new.resume(&(0..weights.len()).map(|index| places.get(index).copied()).collect::<Vec<_>>());
        new
    }

    #[test]
    fn a_heavy_members_turns_are_spread_out() {
        let mut rotation = Rotation::new(&members(&[5, 1, 1]));
        assert_eq!(picks(&mut rotation, &Excluded::default(), 7), [0, 0, 1, 0, 2, 0, 0]);
    }

    #[test]
    fn resuming_before_every_pick_changes_no_pick() {
        let weights = [7, 3, 3, 11, 1, 250];
        let expected = picks(&mut Rotation::new(&members(&weights)), &Excluded::default(), 600);
        let mut rotation = Rotation::new(&members(&weights));
        for pick in expected {
            rotation = resumed(&rotation, &weights);
            assert_eq!(rotation.next(&Excluded::default()), Some(pick));
        }
    }

    #[test]
    fn a_heavy_member_that_joins_down_gives_nobody_a_burst() {
        let mut old = Rotation::new(&members(&[1, 1, 1]));
        assert_eq!(picks(&mut old, &Excluded::default(), 1), [0]);
        let excluded = Pool::fake(4).set_excluded([3]).excluded();
        assert_eq!(picks(&mut resumed(&old, &[1, 1, 1, 1000]), &excluded, 6), [1, 2, 0, 1, 2, 0]);
    }

    #[test]
    fn a_random_start_may_be_anywhere_and_is_even_from_there() {
        let (mut cx, mut firsts) = (Context::fake(), BTreeSet::new());
        for _ in 0..100 {
            let mut cycle =
                picks(&mut Rotation::at_random(&members(&[1; 5]), &mut cx), &Excluded::default(), 5);
            firsts.insert(cycle[0]);
            cycle.sort_unstable();
            assert_eq!(cycle, [0, 1, 2, 3, 4]);
        }
        assert_eq!(firsts.len(), 5);
    }

    #[test]
    fn members_that_stay_are_a_call_apart_at_most_and_a_random_start_adds_one() {
        let mut cx = Context::fake();
        let mut widest_gap = |random_start: bool| {
            let (mut names, mut calls) = (vec![0, 1, 2, 3], [0; 7]);
            let first = members(&[1; 4]);
            let mut rotation =
                if random_start { Rotation::at_random(&first, &mut cx) } else { Rotation::new(&first) };
            let mut gap_after_a_change = || {
                let (old_names, places) = (names.clone(), rotation.places());
                names = (0..4 + cx.random_below(4) as usize).collect();
                names.sort_by_cached_key(|_| cx.random());
                let place = |name| old_names.iter().position(|old| old == name).map(|index| places[index]);
                rotation = Rotation::new(&members(&vec![1; names.len()]));
                rotation.resume(&names.iter().map(place).collect::<Vec<_>>());
                for index in picks(&mut rotation, &Excluded::default(), cx.random_below(9) as usize) {
                    calls[names[index]] += 1;
                }
                calls[..4].iter().max().unwrap() - calls[..4].iter().min().unwrap()
            };
            (0..200).map(|_| gap_after_a_change()).max()
        };
        assert_eq!((0..50).flat_map(|_| widest_gap(false)).max(), Some(1));
        assert_eq!((0..50).flat_map(|_| widest_gap(true)).max(), Some(2));
    }

    #[test]
    fn the_greatest_weights_and_wild_places_do_not_overflow() {
        let mut rotation = Rotation::at_random(&members(&[u32::MAX; 10_000]), &mut Context::fake());
        rotation.resume(&[Some(i64::MAX), Some(i64::MIN)].repeat(5000));
        assert_eq!(picks(&mut rotation, &Excluded::default(), 3), [0, 2, 4]);
    }

    #[test]
    fn with_no_candidate_there_is_no_pick() {
        assert_eq!(Rotation::at_random(&[], &mut Context::fake()).next(&Excluded::default()), None);
        assert_eq!(Rotation::new(&members(&[1])).next(&Pool::fake(1).set_excluded([0]).excluded()), None);
    }
}
