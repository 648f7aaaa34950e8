//! A balance policy: calls fill the first member, and spill over to the next.

use paceline_policy::{Balance, Context, Member, Pool, Request, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Spill {
    /// How many calls in flight fill a member.
    capacity: u32,
    #[serde(skip)]
    members: Vec<Member>,
}

impl Default for Spill {
    fn default() -> Self {
        Self { capacity: 10, members: Vec::new() }
    }
}

impl Balance for Spill {
    fn set_members(&mut self, members: Vec<Member>, _: &mut Context) -> Result<(), String> {
        self.members = members;
        Ok(())
    }

    fn pick(&mut self, _: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let (excluded, in_flight) = (pool.excluded(), pool.in_flight());
        let usable = || (0..self.members.len()).filter(|&index| !excluded.contains(index));
        let with_room = usable().find(|&index| in_flight[index] < self.capacity);
        with_room.or_else(|| usable().min_by_key(|&index| in_flight[index]))
    }
}

export!(Spill: balance);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at};

    use super::*;

    #[test]
    fn a_call_passes_full_and_excluded_members() {
        let mut policy: Spill = testing::balance(r#"{ "capacity": 2 }"#).unwrap();
        let (mut cx, mut pool) = (Context::fake(), Pool::fake(3));
        policy.set_members(["a:80", "b:80", "c:80"].map(Member::new).into(), &mut cx).unwrap();
        pool.load_mut(0).in_flight = 2;
        pool.set_excluded([1]);
        assert_eq!(policy.pick(&Request::new(at("0s")), &pool, &mut cx), Some(2));
    }
}
