//! Failures that may be the key's fault or the member's.

use paceline::Outcome;
use paceline::balance::{Call, Member, MemberState};
use serde_json::json;

use crate::support::{POLICIES, Rig, config, named, policy, pool};

/// A `ketama` pool, with the members that serve the key `key` as those before them fail.
fn ketama(health: &str) -> (Rig, Vec<String>) {
    let mut rig = Rig::new(&config(&format!("balance.policy = 'ketama'\n[health]\n{health}")), named("abc"));
    let mut call = Call::new().hash_key("key");
    let order =
        (0..3).map(|_| rig.balancer.pick(rig.now, &mut call).unwrap().member().name().into()).collect();
    (rig, order)
}

fn key_at(rig: &mut Rig, name: &str) -> String {
    (0..1000).map(|number| format!("other-{number}")).find(|key| rig.call(key) == name).unwrap()
}

#[test]
fn under_every_policy_one_key_that_fails_everywhere_ejects_nobody() {
    for name in POLICIES {
        for (members, failures) in [("a", 5), ("ab", 1), ("abc", 5), ("abcd", 2)] {
            let settings = format!("balance.policy = '{name}'\nhealth.failures = {failures}");
            let mut rig = Rig::new(&config(&settings), named(members));
            for _ in 0..100 {
                rig.call_failing_on("bad", members);
            }
            assert_eq!((rig.status().ejections, rig.status().usable), (0, members.len()), "{name}");
            rig.assert_no_fallbacks();
        }
    }
}

#[test]
fn a_second_key_ejects_only_if_it_fails_in_the_same_run() {
    let (mut rig, order) = ketama("");
    let other = key_at(&mut rig, &order[0]);
    rig.call_failing_on(&other, &order[0]);
    rig.call(&other);
    for _ in 0..5 {
        rig.call_failing_on("key", &order[0]);
    }
    assert_eq!(rig.status().ejections, 0);
    assert_eq!(rig.call_failing_on(&other, &order[0]), order[0]);
    assert_eq!(rig.status().ejections, 1);
}

#[test]
fn a_key_leaves_a_dead_member_that_no_other_reaches_however_slowly_it_retries() {
    let (mut rig, order) = ketama("");
    let dead = order[..2].concat();
    let mut served = Vec::new();
    for _ in 0..7 {
        rig.wait(3600);
        served.push(rig.call_failing_on("key", &dead));
    }
    assert_eq!(served.concat(), order[0].repeat(5) + &order[1] + &order[2]);
    assert_eq!(rig.status().ejections, 0);

    rig.wait(29);
    assert_eq!(rig.call("key"), order[2]);
    rig.wait(1);
    assert_eq!([(); 4].map(|()| rig.call_failing_on("key", &dead)), [0, 1, 2, 2].map(|rank| &*order[rank]));
}

#[test]
fn bad_keys_of_different_members_eject_nobody_where_they_meet() {
    let (mut rig, order) = ketama("");
    let bad: Vec<_> = order.iter().map(|name| key_at(&mut rig, name)).collect();
    for key in bad.iter().cycle().take(300) {
        rig.call_failing_on(key, "abc");
        rig.wait(10);
    }
    assert_eq!(rig.status().ejections, 0);
}

#[test]
fn bad_keys_that_fail_together_leave_half_of_the_pool() {
    let mut rig = Rig::new(&config(""), named("abcdef"));
    for call in 0..500 {
        rig.call_failing_on(&format!("bad-{}", call % 7), "abcdef");
    }
    assert_eq!((rig.status().usable, rig.status().panic), (3, false));
}

#[test]
fn a_key_that_has_failed_everywhere_finds_the_first_member_to_recover() {
    let (mut rig, order) = ketama("");
    for _ in 0..30 {
        rig.call_failing_on("key", "abc");
    }
    assert!((0..3).any(|_| rig.call_failing_on("key", &order[..2].concat()) == order[2]));
}

#[test]
fn with_ejection_off_a_failing_key_stays_at_home() {
    for health in ["failures = 0", "max_ejected = 0"] {
        let (mut rig, order) = ketama(health);
        assert!((0..20).all(|_| rig.call_failing_on("key", "abc") == order[0]), "{health}");

        let (mut rig, order) = ketama("failures = 1");
        rig.call_failing_on("key", "abc");
        rig.swap(&config(&format!("balance.policy = 'ketama'\nhealth.{health}")));
        assert_eq!(rig.call("key"), order[0], "{health}");
    }
}

#[test]
fn a_failing_session_moves_and_leaves_the_others_on_their_member() {
    for state in [MemberState::Up, MemberState::Draining] {
        let pool = pool(policy("sticky", json!({ "random_start": false })), named("ab"));
        let token = pool.pick().unwrap().affinity_token().to_owned();
        pool.update([Member::new("a").with_state(state), Member::new("b")]).unwrap();
        let pick = |key| pool.pick_for(&mut Call::new().hash_key(key).affinity(&token)).unwrap();
        for _ in 0..5 {
            pick("bad").finish(Outcome::Failed);
        }
        assert_eq!([pick("bad").member().name(), pick("good").member().name()], ["b", "a"]);
    }
}
