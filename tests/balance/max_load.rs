//! Consistent hashing with bounded loads.

use std::collections::BTreeMap;

use paceline::balance::{Member, MemberState, Pool};
use paceline::policy::Policy;
use serde_json::json;

use crate::support::{Rig, named, numbered, policy};

fn policies(max_load: Option<f64>) -> [Policy; 3] {
    [("ketama", json!({})), ("ketama", json!({ "ring": "ingress-nginx" })), ("maglev", json!({}))].map(
        |(name, mut settings)| {
            if let Some(max_load) = max_load {
                settings["max_load"] = max_load.into();
            }
            policy(name, settings)
        },
    )
}

#[test]
fn no_member_ever_holds_more_than_its_bound_by_weight() {
    let weights = BTreeMap::from([("a", 1_u32), ("b", 2), ("c", 5)]);
    let mut members: Vec<_> =
        weights.iter().map(|(&name, &weight)| Member::new(name).with_weight(weight)).collect();
    members.push(Member::new("down").with_weight(40).with_state(MemberState::Down));
    let keys: [fn(u32) -> String; 3] = [|call| format!("key-{call}"), |_| "hot".into(), |_| String::new()];
    for percent in [100, 125, 200] {
        for policy in policies(Some(f64::from(percent) / 100.0)) {
            for key in keys {
                let mut rig = Rig::with_policy(policy.clone(), members.clone());
                let mut held = BTreeMap::new();
                for call in 1..=200 {
                    let name = rig.start(&key(call)).member().name().to_owned();
                    let bound = (percent * call * weights[&*name]).div_ceil(100 * 8);
                    let held = held.entry(name).or_insert(0);
                    *held += 1;
                    assert!(*held <= bound, "{} at {percent}%: {held} of {call}", policy.origin());
                }
                rig.assert_no_fallbacks();
            }
        }
    }
}

#[test]
fn a_hot_key_fills_its_own_member_first_and_spills_to_as_few_as_it_can() {
    for policy in policies(Some(2.0)) {
        let mut rig = Rig::with_policy(policy, named("abcdefgh"));
        let home = rig.call("hot");
        let served: String = (0..80).map(|_| rig.start("hot").member().name().to_owned()).collect();
        assert_eq!(served.matches(&home).count(), 20);
        assert_eq!("abcdefgh".chars().filter(|&name| served.contains(name)).count(), 4);
    }
}

#[test]
fn a_quiet_pool_keeps_each_key_at_home() {
    let mut members = named("abcde");
    members[1] = Member::new("b").with_state(MemberState::Down);
    let owners = |policy| {
        let mut rig = Rig::with_policy(policy, members.clone());
        (0..500).map(|key| rig.call(&format!("key-{key}"))).collect::<Vec<_>>()
    };
    assert_eq!(policies(Some(1.0)).map(owners), policies(None).map(owners));
}

#[test]
fn the_largest_pool_finds_its_last_member_with_room_within_the_fuel() {
    let mut members = numbered(Pool::MAX_MEMBERS);
    for member in &mut members[3..] {
        *member = member.clone().with_state(MemberState::Down);
    }
    for policy in policies(Some(1.0)) {
        let mut rig = Rig::with_policy(policy, members.clone());
        for call in 0..30 {
            drop(rig.start(&format!("key-{}", call / 3)));
        }
        assert!(rig.status().members[..3].iter().all(|member| member.in_flight == 10));
        rig.assert_no_fallbacks();
    }
}

#[test]
fn a_bound_below_the_fair_share_is_refused() {
    for policy in [0.99, 0.0, -1.0].into_iter().flat_map(|max_load| policies(Some(max_load))) {
        let error = Pool::builder("test").policy(policy).build().unwrap_err().to_string();
        assert!(error.contains("max_load must be 1 or more"), "{error}");
    }
}
