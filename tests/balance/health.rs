//! Ejection, panic mode and slow start, on a virtual clock.

use std::collections::BTreeMap;

use paceline::Outcome;
use paceline::balance::{Call, Health, Member, MemberState, PickError, Pool};
use paceline::config::Config;
use serde::Deserialize;

use crate::support::{POLICIES, Rig, config, member, named, numbered};

fn rig(health: &str, members: Vec<Member>) -> Rig {
    Rig::new(&config(&format!("[health]\n{health}")), members)
}

fn ejected(rig: &mut Rig) -> String {
    let members = rig.status().members.into_iter();
    members.filter(|member| member.ejected_seconds.is_some()).map(|member| member.name).collect()
}

#[test]
fn a_pool_of_three_ejects_one_after_five_failures_for_thirty_seconds() {
    let mut rig = rig("", named("abc"));
    assert_eq!(rig.calls(60, "b").matches('b').count(), 5);
    rig.wait(29);
    assert!(!rig.calls(30, "").contains('b'));
    rig.wait(1);
    assert_eq!(rig.calls(30, "").matches('b').count(), 10);
}

#[test]
fn only_failures_in_a_row_count_and_throttling_is_none() {
    let mut rig = rig("", named("ab"));
    for _ in 0..5 {
        rig.calls(8, "a");
        rig.calls(2, "");
    }
    for _ in 0..20 {
        let ticket = rig.start("");
        rig.finish(ticket, Outcome::Throttled);
    }
    assert_eq!((member(rig.status(), "a").failed_calls, rig.status().ejections), (20, 0));
}

#[test]
fn ejections_grow_to_their_limit_and_shrink_while_the_member_is_well() {
    let mut rig = rig("", named("abc"));
    let eject = |rig: &mut Rig| {
        rig.calls(30, "a");
        let seconds = member(rig.status(), "a").ejected_seconds.unwrap() as u64;
        rig.wait(seconds);
        seconds
    };
    let lengths: Vec<_> = (0..12).map(|_| eject(&mut rig)).collect();
    assert_eq!(lengths, [30, 60, 90, 120, 150, 180, 210, 240, 270, 300, 300, 300]);
    rig.wait(3600);
    assert_eq!(eject(&mut rig), 300, "time with no calls proves nothing");
    rig.calls(6, "");
    rig.wait(7 * 30);
    assert_eq!(eject(&mut rig), 120);
}

#[test]
fn calls_that_were_in_flight_at_an_ejection_do_not_add_to_it() {
    let mut rig = rig("", named("ab"));
    let open: Vec<_> = (0..40).map(|_| rig.start("")).collect();
    for ticket in open {
        let outcome = if ticket.member().name() == "a" { Outcome::Failed } else { Outcome::Succeeded };
        rig.finish(ticket, outcome);
    }
    let status = member(rig.status(), "a");
    assert_eq!((status.ejections, status.ejected_seconds, status.failures_in_a_row), (1, Some(30.0), 0));
}

#[test]
fn no_more_than_the_share_is_ejected() {
    for (count, health, expected) in [
        (1, "", 0),
        (2, "", 1),
        (3, "", 1),
        (4, "", 2),
        (19, "", 9),
        (19, "max_ejected = 0.1", 1),
        (30, "max_ejected = 0.1", 3),
        (100, "max_ejected = 0.29", 29),
        (9, "max_ejected = 0", 0),
        (9, "failures = 0", 0),
    ] {
        let mut rig = rig(health, numbered(count));
        for _ in 0..count * 10 {
            let ticket = rig.start("");
            rig.finish(ticket, Outcome::Failed);
        }
        assert_eq!(count - rig.status().usable, expected, "{count} members with {health:?}");
    }
}

#[test]
fn every_dead_member_is_ejected_up_to_half_of_the_pool() {
    for name in POLICIES {
        for (members, dead) in [("ab", "a"), ("abcd", "bd"), ("abcde", "ab"), ("abcdefghij", "cfj")] {
            let mut rig = Rig::new(&config(&format!("balance.policy = '{name}'")), named(members));
            let mut failed = 0;
            for key in 0..500 {
                failed += usize::from(dead.contains(&rig.call_failing_on(&format!("key-{key}"), dead)));
            }
            // `ewma` shuns a member that fails before it can be ejected.
            assert!(name == "ewma" || ejected(&mut rig) == dead, "{name} over {members}");
            assert!(failed <= 5 * dead.len(), "{name} over {members} failed {failed} calls");
        }
    }
}

#[test]
fn a_pool_in_which_all_fail_still_serves() {
    for members in ["a", "ab", "abc", "abcd", "abcde"] {
        let mut rig = rig("", named(members));
        for key in 0..200 {
            rig.call_failing_on(&format!("key-{key}"), members);
            rig.wait(1);
            assert!(rig.status().usable >= members.len().div_ceil(2), "{members}");
        }
    }
}

#[test]
fn panic_mode_uses_the_ejected_and_never_a_member_that_is_down() {
    let mut members = named("abcd");
    members.push(Member::new("e").with_state(MemberState::Down));
    let mut rig = rig("max_ejected = 1", members);
    rig.calls(40, "a");
    assert!(!rig.status().panic && !rig.calls(12, "").contains('a'));

    rig.wait(10);
    rig.calls(40, "b");
    assert_eq!((rig.status().panic, &*ejected(&mut rig)), (true, "ab"));
    let served = rig.calls(40, "");
    assert_eq!(['a', 'b', 'c', 'd', 'e'].map(|name| served.matches(name).count()), [10, 10, 10, 10, 0]);

    rig.wait(20);
    assert!(!rig.status().panic && !rig.calls(12, "").contains('b'));
}

#[test]
fn without_panic_mode_a_pool_that_is_all_ejected_is_unavailable() {
    let mut rig = rig("max_ejected = 1\npanic_below = 0\nfailures = 1", named("ab"));
    rig.calls(2, "ab");
    assert_eq!(rig.balancer.pick(rig.now, &mut Call::new()).unwrap_err(), PickError::Unavailable);
}

#[test]
fn an_ejection_lasts_through_updates_and_swaps_unless_they_lower_the_cap() {
    let mut rig = rig("panic_below = 0", named("abc"));
    rig.calls(30, "a");
    rig.update(named("dca"));
    rig.swap(&config("balance.policy = 'least-conn'\nhealth.panic_below = 0"));
    assert!(!rig.calls(12, "").contains('a'));
    rig.update(named("a"));
    assert_eq!(rig.calls(2, ""), "aa");

    rig.update(named("abc"));
    rig.calls(30, "b");
    assert_eq!(ejected(&mut rig), "b");
    rig.swap(&config("health.failures = 0"));
    assert_eq!(ejected(&mut rig), "");
}

#[test]
fn a_new_member_ramps_up_to_its_share() {
    for name in ["round-robin", "least-conn"] {
        let config = config(&format!("balance.policy = '{name}'\nhealth.slow_start = '100s'"));
        let mut rig = Rig::new(&config, named("abcd"));
        assert_eq!(member(rig.status(), "a").warmth, None, "the first members have nobody to hide behind");
        rig.update(named("abcde"));
        for (wait, expected) in [(0, 18..=22), (50, 90..=115), (50, 199..=201)] {
            rig.wait(wait);
            let calls = rig.calls(1000, "").matches('e').count();
            assert!(expected.contains(&calls), "{name} gave {calls}, not {expected:?}");
        }
    }
}

#[test]
fn a_member_back_from_ejection_starts_slowly_unless_it_is_all_that_is_left() {
    let mut rig = rig("slow_start = '100s'", named("ab"));
    rig.calls(20, "a");
    rig.wait(30);
    assert!((4..=6).contains(&rig.calls(100, "").matches('a').count()));
    rig.update(named("a"));
    assert_eq!(rig.calls(3, ""), "aaa");
}

#[test]
fn health_settings_out_of_range_are_refused_in_a_file_and_in_code() {
    for (line, expected) in [
        ("max_ejected = 10", "10 is not a share from 0 to 1"),
        ("panic_below = nan", "NaN is not a share"),
        ("eject_for = '0s'", "to turn ejection off, set failures = 0"),
        ("slow_start = 30", "a duration needs a unit"),
        ("failure = 3", "failures"),
    ] {
        let error = Config::parse("test.toml", format!("[health]\n{line}").as_bytes(), &BTreeMap::new());
        let error = error.unwrap_err().to_string();
        assert!(error.contains("test.toml") && error.contains(expected), "{error}");
    }
    let mut health = Health::default();
    health.panic_below = 50.0;
    let error = Pool::builder("test").health(health).build().unwrap_err().to_string();
    assert!(error.contains("panic_below: 50 is not a share"), "{error}");
}

#[test]
fn settings_that_are_deserialized_directly_are_validated_too() {
    let error = Health::deserialize(serde_json::json!({ "eject_for": "0s" })).unwrap_err();
    assert!(error.to_string().contains("eject_for must be longer than 0s"), "{error}");
}
