//! What `ketama` and `maglev` do to keys when members change.

use paceline::balance::{Member, MemberState};
use paceline::policy::Policy;
use serde_json::json;

use crate::support::{Rig, named, numbered, picks, policy, pool};

const KEYS: usize = 4000;

fn consistent_policies() -> [Policy; 3] {
    [
        policy("ketama", json!({})),
        policy("ketama", json!({ "ring": "ingress-nginx" })),
        policy("maglev", json!({})),
    ]
}

fn owners(rig: &mut Rig) -> Vec<String> {
    (0..KEYS).map(|key| rig.call(&format!("key-{key}"))).collect()
}

#[test]
fn removing_one_of_n_members_moves_about_one_nth_of_the_keys() {
    for policy in consistent_policies() {
        for count in [5, 20] {
            let mut members = numbered(count);
            let mut rig = Rig::with_policy(policy.clone(), members.clone());
            let before = owners(&mut rig);
            members.remove(2);
            rig.update(members);
            let moved =
                before.iter().zip(owners(&mut rig)).filter(|(before, after)| *before != after).count();
            println!("{} of {count}: {moved} of {KEYS} moved", policy.origin());
            assert!((0.75..1.25).contains(&((moved * count) as f64 / KEYS as f64)));
        }
    }
}

#[test]
fn a_member_that_goes_down_gives_up_its_own_keys_and_no_others() {
    for policy in consistent_policies() {
        let mut members = named("abcde");
        let mut rig = Rig::with_policy(policy, members.clone());
        let before = owners(&mut rig);
        members[1] = Member::new("b").with_state(MemberState::Down);
        rig.update(members);
        assert!(
            before.iter().zip(owners(&mut rig)).all(|(before, after)| (*before == after) == (before != "b"))
        );
    }
}

#[test]
fn on_ingress_nginxs_ring_a_member_that_is_down_is_as_good_as_gone() {
    let light = vec![Member::new("a"), Member::new("b").with_weight(2)];
    let mut rig = Rig::with_policy(policy("ketama", json!({ "ring": "ingress-nginx" })), light.clone());
    let without = owners(&mut rig);
    rig.update([light, vec![Member::new("c").with_weight(60).with_state(MemberState::Down)]].concat());
    assert_eq!(owners(&mut rig), without);
}

#[test]
fn keys_follow_weights_and_names_but_not_addresses() {
    for policy in consistent_policies() {
        let members = |port| {
            vec![
                Member::new(format!("a:{port}")).named("a"),
                Member::new(format!("b:{port}")).named("b").with_weight(3),
            ]
        };
        let mut rig = Rig::with_policy(policy, members(80));
        let before = owners(&mut rig);
        assert!((800..1200).contains(&before.iter().filter(|&owner| owner == "a").count()));
        rig.update(members(81));
        assert_eq!(owners(&mut rig), before);
    }
}

#[test]
fn calls_without_a_key_take_turns() {
    for name in ["ketama", "maglev", "ip-hash"] {
        assert_eq!(picks(&pool(policy(name, json!({})), named("abc")), 6), "abcabc");
    }
}
