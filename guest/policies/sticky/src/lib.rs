//! The `sticky` balance policy.

use balancing::Rotation;
use paceline_policy::{Balance, Context, Member, Pool, Request, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Sticky {
    /// Start the round robin of new sessions anywhere in its cycle.
    random_start: bool,
    #[serde(skip)]
    rotation: Rotation,
}

impl Default for Sticky {
    fn default() -> Self {
        Self { random_start: true, rotation: Rotation::default() }
    }
}

impl Balance for Sticky {
    fn set_members(&mut self, members: Vec<Member>, cx: &mut Context) -> Result<(), String> {
        self.rotation =
            if self.random_start { Rotation::at_random(&members, cx) } else { Rotation::new(&members) };
        Ok(())
    }

    fn pick(&mut self, request: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let excluded = pool.excluded();
        request
            .affinity()
            .filter(|&index| !excluded.contains(index))
            .or_else(|| self.rotation.next(&excluded))
    }

    fn places(&self) -> Vec<i64> {
        self.rotation.places()
    }

    fn resume(&mut self, places: &[Option<i64>]) {
        self.rotation.resume(places);
    }
}

export!(Sticky: balance);
