//! The `round-robin` balance policy.

use balancing::Rotation;
use paceline_policy::{Balance, Context, Member, Pool, Request, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct RoundRobin {
    /// Start anywhere in the cycle, so that clients that start together do not all call one member.
    random_start: bool,
    #[serde(skip)]
    rotation: Rotation,
}

impl Default for RoundRobin {
    fn default() -> Self {
        Self { random_start: true, rotation: Rotation::default() }
    }
}

impl Balance for RoundRobin {
    fn set_members(&mut self, members: Vec<Member>, cx: &mut Context) -> Result<(), String> {
        self.rotation =
            if self.random_start { Rotation::at_random(&members, cx) } else { Rotation::new(&members) };
        Ok(())
    }

    #[inline]
    fn pick(&mut self, _: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        self.rotation.next(&pool.excluded())
    }

    fn places(&self) -> Vec<i64> {
        self.rotation.places()
    }

    fn resume(&mut self, places: &[Option<i64>]) {
        self.rotation.resume(places);
    }
}

export!(RoundRobin: balance);
