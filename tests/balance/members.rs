//! Updates, retries and draining, on a live pool.

use std::collections::BTreeSet;
use std::sync::mpsc;

use paceline::Outcome;
use paceline::balance::{Call, Member, MemberState, PickError, Pool};
use serde_json::json;

use crate::support::{POLICIES, in_order, member, named, numbered, picks, policy, pool, with_log};

#[test]
fn a_pool_with_nobody_to_call_says_why() {
    let pool = Pool::builder("test").build().unwrap();
    assert_eq!(pool.pick().unwrap_err(), PickError::Empty);
    pool.update([Member::new("a").with_state(MemberState::Down)]).unwrap();
    assert_eq!(pool.pick().unwrap_err(), PickError::Unavailable);
    pool.update(named("a")).unwrap();
    assert_eq!(picks(&pool, 1), "a");
    pool.update([]).unwrap();
    assert_eq!(pool.pick().unwrap_err(), PickError::Empty);
    assert_eq!((pool.status().picks, pool.status().unserved), (1, 3));
}

#[test]
fn a_retry_never_gets_a_member_that_it_has_tried_though_indexes_change() {
    for name in POLICIES {
        let mut members = named("abcde");
        let pool = pool(policy(name, json!({})), members.clone());
        let token = pool.pick().unwrap().affinity_token().to_owned();
        let (mut call, mut tried) = (Call::new().hash_key("192.0.2.9").affinity(&token), BTreeSet::new());
        for _ in 0..5 {
            assert!(tried.insert(pool.pick_for(&mut call).unwrap().member().name().to_owned()), "{name}");
            members.rotate_left(2);
            pool.update(members.clone()).unwrap();
        }
        assert_eq!(pool.pick_for(&mut call).unwrap_err(), PickError::Exhausted, "{name}");
        assert_eq!(pool.status().policy.fallbacks, 0, "{name}");
    }
}

#[test]
fn a_removed_member_gets_no_new_call_and_is_forgotten_when_its_last_one_ends() {
    let pool = pool(in_order(), named("ab"));
    let open = pool.pick().unwrap();
    pool.update(named("bc")).unwrap();
    assert!(!picks(&pool, 10).contains('a'));
    let draining = member(pool.status(), "a");
    assert_eq!((draining.removed, draining.in_flight, open.member().name()), (true, 1, "a"));

    open.finish(Outcome::Failed);
    pool.update(named("bcd")).unwrap();
    let status = pool.status();
    let members: Vec<_> = status.members.iter().map(|member| (&*member.name, member.failed_calls)).collect();
    assert_eq!((members, status.in_flight), (vec![("b", 0), ("c", 0), ("d", 0)], 0));
}

#[test]
fn a_member_that_returns_while_it_drains_still_has_its_calls() {
    let pool = pool(policy("least-conn", json!({ "random_start": false })), named("ab"));
    let open = pool.pick().unwrap();
    pool.update(named("b")).unwrap();
    pool.update(named("ba")).unwrap();
    assert_eq!(picks(&pool, 4), "bbbb");
    drop(open);
    assert_eq!(picks(&pool, 4).matches('a').count(), 2);
}

#[test]
fn a_draining_member_gets_calls_only_while_no_other_can() {
    let with_states = |states: [MemberState; 3]| {
        named("abc").into_iter().zip(states).map(|(member, state)| member.with_state(state))
    };
    let pool =
        pool(in_order(), with_states([MemberState::Draining, MemberState::Down, MemberState::Up]).collect());
    assert_eq!(picks(&pool, 3), "ccc");
    pool.update(with_states([MemberState::Draining, MemberState::Down, MemberState::Down])).unwrap();
    assert_eq!(picks(&pool, 3), "aaa");
}

#[test]
fn a_new_policy_or_new_settings_apply_though_the_members_are_the_same() {
    let pool = pool(in_order(), numbered(5));
    let owners = || -> Vec<_> {
        let owner =
            |key| pool.pick_for(&mut Call::new().hash_key(&format!("key-{key}"))).unwrap().member().clone();
        (0..21).map(owner).collect()
    };
    assert_ne!(owners(), owners());
    pool.swap(policy("ketama", json!({}))).unwrap();
    let on_nginxs_ring = owners();
    assert_eq!(owners(), on_nginxs_ring);
    pool.swap(policy("ketama", json!({ "ring": "ingress-nginx" }))).unwrap();
    assert_ne!(owners(), on_nginxs_ring);
}

#[test]
fn a_bad_member_is_named_with_what_is_wrong() {
    let pool = pool(in_order(), named("a"));
    let long = "x".repeat(4097);
    for (members, message) in [
        (named("bcb"), r#"two members are named "b""#),
        (
            vec![Member::new("b\n").with_weight(0)],
            r#"member 1 ("b\n") has weight 0; to send it no calls, mark it down"#,
        ),
        (vec![Member::new("b"), Member::new("").named("c")], r#"member 2 ("c") has an empty address"#),
        (vec![Member::new("b").named("")], r#"member 1 ("") has an empty name"#),
        (
            vec![Member::new(&long).named("b")],
            r#"member 1 ("b") has 4097 bytes of address; the limit is 2048"#,
        ),
        (
            vec![Member::new("b").with_labels([("", &long)])],
            r#"member 1 ("b") has 4097 bytes of labels; the limit is 4096"#,
        ),
    ] {
        assert_eq!(pool.update(members).unwrap_err().to_string(), message);
    }
    let endless = (0..).map(|number: u64| Member::new(number.to_string()));
    assert_eq!(pool.update(endless).unwrap_err().to_string(), "a pool holds at most 10000 members");
    assert_eq!(pool.members(), named("a"));
}

#[test]
fn a_key_of_the_greatest_length_is_hashed_and_a_longer_one_is_refused() {
    let key = vec![b'7'; Call::MAX_KEY_BYTES + 1];
    for name in ["ketama", "maglev", "ip-hash"] {
        let pool = pool(policy(name, json!({})), named("ab"));
        drop(pool.pick_for(&mut Call::new().hash_key(&key[1..])).unwrap());
        let error = pool.pick_for(&mut Call::new().hash_key(&key)).unwrap_err();
        assert_eq!(error.to_string(), "the hash key has 8193 bytes; the limit is 8192");
        assert_eq!(pool.status().policy.fallbacks, 0);
    }
}

#[test]
fn the_debug_log_names_each_pick() {
    let pool = pool(in_order(), vec![Member::new("192.0.2.1:80").named("web\x1b"), Member::new("b")]);
    let (log, lines) = mpsc::channel();
    with_log(move |line| log.send(line.to_owned()).unwrap(), || picks(&pool, 2));
    let lines: Vec<_> = lines.try_iter().collect();
    assert!(lines[0].ends_with("picked pool=test member=web\\u{1b} address=192.0.2.1:80\n"), "{lines:?}");
    assert!(lines[1].ends_with("picked pool=test member=b address=b\n"), "{lines:?}");
}
