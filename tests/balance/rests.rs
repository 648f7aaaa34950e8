//! Members that answer with a `Retry-After`.

use std::time::Duration;

use paceline::Outcome;
use paceline::balance::Call;
use serde_json::json;

use crate::support::{POLICIES, Rig, config, in_order, member, named, picks, policy, pool};

const MINUTE: Duration = Duration::from_secs(60);

/// Has the member `name` answer one call with `outcome` and `wait`.
fn answer(rig: &mut Rig, name: &str, outcome: Outcome, wait: Duration) {
    let mut call = Call::new();
    loop {
        let ticket = rig.balancer.pick(rig.now, &mut call).unwrap();
        if ticket.member().name() == name {
            rig.balancer.rest(rig.now, &ticket, outcome, wait);
            return rig.finish(ticket, outcome);
        }
        rig.balancer.finish(rig.now, ticket, None);
    }
}

fn rest_of(rig: &mut Rig, name: &str) -> Option<f64> {
    member(rig.status(), name).resting_seconds
}

#[test]
fn under_every_policy_members_rest_for_as_long_as_they_ask() {
    for name in POLICIES {
        let mut rig = Rig::with_policy(policy(name, json!({})), named("abc"));
        answer(&mut rig, "a", Outcome::Throttled, MINUTE);
        answer(&mut rig, "b", Outcome::Throttled, 2 * MINUTE);
        let served = |rig: &mut Rig| {
            let open: Vec<_> = (0..300).map(|key| rig.start(&format!("key-{key}"))).collect();
            ["a", "b"].map(|name| open.iter().any(|ticket| ticket.member().name() == name))
        };
        rig.wait(59);
        assert_eq!((served(&mut rig), rig.status().usable), ([false, false], 1), "{name}");
        rig.wait(1);
        assert_eq!((served(&mut rig), rig.status().usable), ([true, false], 2), "{name}");
        assert_eq!(rig.status().ejections, 0);
        rig.assert_no_fallbacks();
    }
}

#[test]
fn only_a_real_wait_after_throttling_or_a_failure_is_a_rest() {
    for (outcome, wait, expected) in [
        (Outcome::Throttled, MINUTE, Some(60.0)),
        (Outcome::Failed, MINUTE, Some(60.0)),
        (Outcome::Throttled, Duration::MAX, Some(7.0 * 86_400.0)),
        (Outcome::Throttled, Duration::ZERO, None),
        (Outcome::Succeeded, MINUTE, None),
        (Outcome::Waiting, MINUTE, None),
        (Outcome::Terminal, MINUTE, None),
    ] {
        let mut rig = Rig::with_policy(in_order(), named("ab"));
        answer(&mut rig, "a", outcome, wait);
        assert_eq!(rest_of(&mut rig, "a"), expected, "{outcome} {wait:?}");
    }
}

#[test]
fn a_later_answer_lengthens_a_rest_and_never_shortens_it() {
    let mut rig = Rig::with_policy(in_order(), named("ab"));
    for seconds in [1, 60, 2] {
        answer(&mut rig, "a", Outcome::Throttled, Duration::from_secs(seconds));
    }
    rig.wait(59);
    assert_eq!(rig.calls(4, ""), "bbbb");
    rig.wait(1);
    assert!(rig.calls(4, "").contains('a'));
}

#[test]
fn a_rest_outlasts_an_update_and_a_shorter_ejection() {
    let mut rig = Rig::new(&config("health.failures = 1"), named("ab"));
    answer(&mut rig, "a", Outcome::Failed, MINUTE);
    rig.update(named("ba"));
    rig.wait(59);
    assert_eq!((rig.status().ejections, &*rig.calls(4, "")), (1, "bbbb"));
}

#[test]
fn a_pool_in_which_all_rest_serves_until_one_is_back() {
    let mut rig = Rig::with_policy(in_order(), named("a"));
    answer(&mut rig, "a", Outcome::Throttled, 2 * MINUTE);
    assert_eq!((rig.status().usable, &*rig.calls(2, "")), (1, "aa"));

    rig.update(named("ab"));
    answer(&mut rig, "b", Outcome::Throttled, MINUTE);
    assert_eq!(rig.calls(10, "").matches('a').count(), 5);
    rig.wait(60);
    assert_eq!(rig.calls(4, ""), "bbbb");
}

#[test]
fn a_slow_start_gives_way_to_a_rest() {
    let mut rig = Rig::new(&config("health.slow_start = '100s'"), named("a"));
    rig.update(named("ab"));
    answer(&mut rig, "a", Outcome::Throttled, MINUTE);
    assert_eq!(rig.calls(6, ""), "bbbbbb");
}

#[test]
fn a_session_stays_on_its_resting_member() {
    let pool = pool(policy("sticky", json!({ "random_start": false })), named("ab"));
    let mut pick = pool.pick().unwrap();
    pick.report_with_wait(Outcome::Throttled, Some(5 * MINUTE));
    assert_eq!(picks(&pool, 4), "bbbb");
    let session = pool.pick_for(&mut Call::new().affinity(pick.affinity_token())).unwrap();
    assert_eq!(session.member().name(), "a");
}
