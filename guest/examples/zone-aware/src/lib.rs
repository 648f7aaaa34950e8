//! A balancer that compares labels: calls stay in this process's zone while a member there has room.

use paceline_policy::{Balance, Context, Member, Pool, Request, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct ZoneAware {
    /// The label that names a zone, on members and in `[host_labels]`.
    label: String,
    /// With so many calls in flight to each local member, calls go to any zone.
    spill_at: u32,

    /// For each member, whether it is in this zone.
    #[serde(skip)]
    local: Vec<bool>,
    /// Where the next search starts, so that equally busy members take turns.
    #[serde(skip)]
    next: usize,
}

impl Default for ZoneAware {
    fn default() -> Self {
        Self { label: "zone".into(), spill_at: 10, local: Vec::new(), next: 0 }
    }
}

impl Balance for ZoneAware {
    fn set_members(&mut self, members: Vec<Member>, cx: &mut Context) -> Result<(), String> {
        // Texts are compared once, here, and not at each pick.
        let here = cx.host_label(&self.label);
        let is_local = |member: &Member| here.is_some() && member.label(&self.label) == here.as_deref();
        self.local = members.iter().map(is_local).collect();
        Ok(())
    }

    fn pick(&mut self, _: &Request, pool: &Pool, _: &mut Context) -> Option<usize> {
        let (excluded, in_flight) = (pool.excluded(), pool.in_flight());
        let in_turn = (self.next..self.local.len()).chain(0..self.next);
        let picked = in_turn.filter(|&index| !excluded.contains(index)).min_by_key(|&index| {
            let preferred = self.local[index] && in_flight[index] < self.spill_at;
            (!preferred, in_flight[index])
        })?;
        self.next = picked + 1;
        Some(picked)
    }
}

export!(ZoneAware: balance);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, START};

    use super::*;

    /// Four picks among members in the zones west, east and east.
    fn picks(cx: &mut Context, pool: &Pool) -> [Option<usize>; 4] {
        let mut policy: ZoneAware = testing::balance("{}").unwrap();
        let members = ["west", "east", "east"].map(|zone| Member::new("member").with_label("zone", zone));
        policy.set_members(members.into(), cx).unwrap();
        [(); 4].map(|()| policy.pick(&Request::new(START), pool, cx))
    }

    #[test]
    fn local_members_take_turns_until_none_is_usable() {
        let (mut cx, mut pool) = (Context::fake(), Pool::fake(3));
        cx.set_host_label("zone", "east");
        assert_eq!(picks(&mut cx, &pool), [1, 2, 1, 2].map(Some));
        assert_eq!(picks(&mut cx, pool.set_excluded([1, 2])), [Some(0); 4]);
        assert_eq!(picks(&mut cx, pool.set_excluded([0, 1, 2])), [None; 4]);
    }

    #[test]
    fn a_process_with_no_zone_uses_every_member() {
        assert_eq!(picks(&mut Context::fake(), &Pool::fake(3)), [0, 1, 2, 0].map(Some));
    }
}
