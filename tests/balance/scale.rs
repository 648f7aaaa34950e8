//! Large pools and extreme weights, within the sandbox's default limits.

use std::collections::BTreeSet;

use paceline::balance::{Member, MemberState, Pool};
use serde_json::json;

use crate::support::{POLICIES, Rig, numbered, policy};

fn clients(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("10.{}.{}.1", number % 199, number / 7))
}

/// Picks with all members up, then after an update, then with only the last one up.
fn exercise(name: &str, mut members: Vec<Member>) {
    let mut rig = Rig::with_policy(policy(name, json!({})), members.clone());
    let served: BTreeSet<_> = clients(100).map(|client| rig.call(&client)).collect();
    assert!(served.len() > 50, "{name} used {} members", served.len());

    members.remove(0);
    rig.update(members.clone());
    let last = members.pop().unwrap();
    let down = members.into_iter().map(|member| member.with_state(MemberState::Down));
    rig.update(down.chain([last.clone()]).collect());
    assert!(clients(20).all(|client| rig.call(&client) == last.name()), "{name}");
    rig.assert_no_fallbacks();
}

#[test]
fn every_policy_serves_five_thousand_members() {
    POLICIES.into_iter().for_each(|name| exercise(name, numbered(5000)));
}

#[test]
fn every_policy_serves_the_largest_pool() {
    POLICIES.into_iter().for_each(|name| exercise(name, numbered(Pool::MAX_MEMBERS)));
}

#[test]
fn every_policy_takes_the_greatest_weights() {
    for name in POLICIES {
        let mut members: Vec<_> =
            numbered(3).into_iter().map(|member| member.with_weight(u32::MAX)).collect();
        members.push(Member::new("light"));
        let mut rig = Rig::with_policy(policy(name, json!({})), members.clone());
        let light = clients(100).filter(|client| rig.call(client) == "light").count();
        assert!(light <= 1 || name == "ewma", "{name} gave the light member {light} calls");

        let down =
            |member: Member| if member.weight() > 1 { member.with_state(MemberState::Down) } else { member };
        rig.update(members.into_iter().map(down).collect());
        assert!(clients(20).all(|client| rig.call(&client) == "light"), "{name}");
        rig.assert_no_fallbacks();
    }
}
