use paceline::Outcome;
use paceline::balance::{Call, Member, MemberState, Pool};
use serde_json::json;

use crate::support::{named, policy};

const SECRET: Option<&str> = Some("sixteen or more bytes");

fn sticky(name: &str, secret: Option<&str>) -> Pool {
    let pool =
        Pool::builder(name).policy(policy("sticky", json!({ "random_start": false }))).members(named("abc"));
    secret.into_iter().fold(pool, |pool, secret| pool.affinity_secret(secret)).build().unwrap()
}

fn first_token(pool: &Pool) -> String {
    pool.pick().unwrap().affinity_token().into()
}

fn three_picks(pool: &Pool, token: &str) -> String {
    (0..3)
        .map(|_| pool.pick_for(&mut Call::new().affinity(token)).unwrap().member().name().to_owned())
        .collect()
}

#[test]
fn a_token_keeps_its_member_while_that_is_usable() {
    let pool = sticky("web", None);
    let token = first_token(&pool);
    pool.update([Member::new("c"), Member::new("moved").named("a")]).unwrap();
    assert_eq!(three_picks(&pool, &token), "aaa");
    pool.update([Member::new("c"), Member::new("a").with_state(MemberState::Down)]).unwrap();
    assert_eq!(three_picks(&pool, &token), "ccc");
    pool.update(named("d")).unwrap();
    assert_eq!(three_picks(&pool, &token), "ddd");
}

#[test]
fn a_draining_member_keeps_its_sessions_until_it_fails_and_gets_no_others() {
    let pool = sticky("web", None);
    let token = first_token(&pool);
    pool.update([Member::new("a").with_state(MemberState::Draining), Member::new("b")]).unwrap();
    assert_eq!([three_picks(&pool, &token), three_picks(&pool, "")], ["aaa", "bbb"]);
    for _ in 0..5 {
        let mut call = Call::new().affinity(&token);
        let pick = pool.pick_for(&mut call).unwrap();
        assert_eq!(pick.member().name(), "a");
        pick.finish(Outcome::Failed);
        assert_eq!(pool.pick_for(&mut call).unwrap().member().name(), "b", "a retry");
    }
    assert_eq!(three_picks(&pool, &token), "bbb");
    assert_eq!(pool.status().policy.faults, 0);
}

#[test]
fn a_forged_token_only_gets_a_new_pick() {
    let pool = sticky("web", SECRET);
    let real = first_token(&pool);
    for forged in ["", "a", "0", &real[1..], &real.to_lowercase(), &"é".repeat(100_000)] {
        assert_eq!(three_picks(&pool, forged), "bca");
    }
    assert_eq!(pool.status().policy.faults, 0);
}

#[test]
fn replicas_agree_and_nobody_without_the_secret_can_tell_whose_a_token_is() {
    let token = first_token(&sticky("web", SECRET));
    // HMAC-SHA-256 by Python's hmac module. A change here would end every session at an upgrade.
    assert_eq!(token, "Qto6upslNjVqya2MgtN_qA");
    assert_eq!(three_picks(&sticky("web", SECRET), &token), "aaa");
    for other in [sticky("web", Some("another secret of ours")), sticky("api", SECRET), sticky("web", None)] {
        assert_eq!(three_picks(&other, &token), "abc");
    }
    assert_ne!(first_token(&sticky("web", None)), first_token(&sticky("web", None)));
}

#[test]
fn a_short_secret_is_refused() {
    let error = Pool::builder("web").affinity_secret("secret").build().unwrap_err();
    assert_eq!(error.to_string(), "the affinity secret has 6 bytes; it needs at least 16");
}
