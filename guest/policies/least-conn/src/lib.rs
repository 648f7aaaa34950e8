//! The `least-conn` balance policy.

use balancing::{Rotation, in_order};
use paceline_policy::{Balance, Context, Member, Pool, Request, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct LeastConn {
    /// Start the round robin that breaks ties anywhere in its cycle.
    random_start: bool,
    #[serde(skip)]
    weights: Vec<u32>,
    #[serde(skip)]
    rotation: Rotation,
}

impl Default for LeastConn {
    fn default() -> Self {
        Self { random_start: true, weights: Vec::new(), rotation: Rotation::default() }
    }
}

/// Calls in flight per weight, kept as a fraction so that ties are exact.
#[derive(Clone, Copy)]
struct Busyness {
    calls: u32,
    weight: u32,
}

impl Busyness {
    #[inline]
    fn is_below(self, other: Self) -> bool {
        u64::from(self.calls) * u64::from(other.weight) < u64::from(other.calls) * u64::from(self.weight)
    }
}

impl Balance for LeastConn {
    fn set_members(&mut self, members: Vec<Member>, cx: &mut Context) -> Result<(), String> {
        self.weights = members.iter().map(|member| member.weight).collect();
        self.rotation =
            if self.random_start { Rotation::at_random(&members, cx) } else { Rotation::new(&members) };
        Ok(())
    }

    fn pick(&mut self, _: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let (in_flight, excluded) = (pool.in_flight(), pool.excluded());
        let busyness = |index: usize| Busyness { calls: in_flight[index], weight: self.weights[index] };
        let mut usable = in_order(&excluded);
        let candidates = (0..self.weights.len()).filter(|&index| usable(index)).map(busyness);
        let least = candidates.reduce(|least, other| if other.is_below(least) { other } else { least })?;
        self.rotation.next_among(|| {
            let mut usable = in_order(&excluded);
            move |index| usable(index) && !least.is_below(busyness(index))
        })
    }

    fn places(&self) -> Vec<i64> {
        self.rotation.places()
    }

    fn resume(&mut self, places: &[Option<i64>]) {
        self.rotation.resume(places);
    }
}

export!(LeastConn: balance);
