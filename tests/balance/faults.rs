//! A policy that misbehaves costs no call.

use std::sync::LazyLock;

use paceline::balance::{Call, Member, MemberState};
use paceline::policy::Policy;
use serde_json::{Value, json};

use crate::support::{in_order, named, picks, pool};

/// When it behaves, it picks the first usable member.
fn rogue(settings: Value) -> Policy {
    static ROGUE: LazyLock<Policy> =
        LazyLock::new(|| Policy::from_file(paceline_test_support::rogue_guest()).unwrap());
    ROGUE.clone().settings(settings)
}

#[test]
fn a_pick_of_an_unknown_member_is_a_fault_and_the_fallback_takes_turns() {
    let pool = pool(rogue(json!({ "mode": "nonsense" })), named("abc"));
    assert_eq!(picks(&pool, 6), "bcabca");
    let policy = pool.status().policy;
    assert!(policy.faults > 0 && policy.fallbacks == 6 && policy.last_fault.is_some(), "{policy:?}");
}

#[test]
fn whatever_the_fault_the_fallback_skips_members_that_are_down_or_tried() {
    // With a member excluded, `nonsense` picks that one.
    for mode in ["nonsense", "panic", "loop"] {
        let members =
            vec![Member::new("a"), Member::new("b").with_state(MemberState::Down), Member::new("c")];
        let pool = pool(rogue(json!({ "mode": mode })), members);
        let mut call = Call::new();
        assert_eq!(pool.pick_for(&mut call).unwrap().member().name(), "c");
        assert_eq!(picks(&pool, 3), "aca");
        assert_eq!(pool.pick_for(&mut call).unwrap().member().name(), "a");
        let policy = pool.status().policy;
        assert!(policy.faults > 0 && policy.fallbacks == 5, "{mode}: {policy:?}");
    }
}

#[test]
fn a_policy_that_traps_on_its_members_is_refused() {
    let pool = pool(in_order(), named("ab"));
    let error = pool.swap(rogue(json!({ "mode": "panic", "during": "set-members" }))).unwrap_err();
    assert_eq!(pool.status().settings_error, Some(error.to_string()));
    assert_eq!(picks(&pool, 2), "ab");
}

#[test]
fn a_fault_in_handing_over_the_rotation_does_not_stop_an_update() {
    for during in ["places", "resume"] {
        let pool = pool(rogue(json!({ "mode": "panic", "during": during })), named("ab"));
        pool.update(named("c")).unwrap();
        assert_eq!(picks(&pool, 2), "cc");
    }
}
