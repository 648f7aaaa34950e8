//! Memos, as real guests see them.

use std::num::NonZeroU32;

use paceline::internals::{Admission, FinishedRun, Instant};
use paceline::policy::internals::{Chain, Fault, Guest, MEMO_PARTS, PoolView, SavedMemos};
use paceline::policy::{Policy, Slot};
use serde_json::{Value, json};

use crate::guests::{assert_says, rogue};
use crate::questions::{about, ask, at, delay, failure, host, members, run_start, start};

/// The rogue keeps a memo for a minute.
const LIFE: u64 = 60_000;

fn counter() -> Guest {
    start(&rogue(json!({})), Slot::Backoff)
}

fn standard(name: &str, settings: Value) -> Policy {
    Policy::standard(name).unwrap().settings(settings)
}

fn bucket(scope: &str, burst: u32) -> Policy {
    let mut settings = json!({ "per_key": {} });
    settings[scope] = json!({ "every": "1h", "burst": burst });
    standard("rate", settings)
}

fn takes(chain: &mut Chain, key: &str) -> bool {
    let answer = about(key, |about| chain.admit(about, &run_start(at(0))));
    chain.commit();
    answer == Ok(Admission::Go)
}

fn grants(chain: &mut Chain, keys: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
    keys.into_iter().filter(|key| takes(chain, key.as_ref())).count()
}

#[test]
fn a_memo_belongs_to_its_key_and_lasts_until_its_time() {
    let mut guest = counter();
    assert_eq!(delay(&mut guest, "a", at(0)), Ok(1));
    assert_eq!(delay(&mut guest, "", at(0)), Ok(1));
    assert_eq!(delay(&mut guest, "a", at(LIFE - 1)), Ok(2));
    assert_eq!(delay(&mut guest, "", at(LIFE - 1)), Ok(2));
    assert_eq!(delay(&mut guest, "a", at(2 * LIFE - 1)), Ok(1));
}

#[test]
fn memos_outlive_a_trap_and_the_call_that_trapped_writes_none() {
    let mut guest = start(&rogue(json!({ "mode": "panic", "provoked": true })), Slot::Backoff);
    assert_eq!(delay(&mut guest, "a", at(0)), Ok(1));
    assert_eq!(delay(&mut guest, "!a", at(0)), Err(Fault::Trap));
    assert_eq!(delay(&mut guest, "a", at(1000)), Ok(2));
}

#[test]
fn an_invalid_answer_and_a_replay_write_no_memo() {
    let mut limit = start(&rogue(json!({ "mode": "nonsense" })), Slot::Limit);
    assert_eq!(ask(&mut limit, Slot::Limit, "a", at(0)), Err(Fault::Answer));
    assert_eq!(about("a", |about| limit.memos_of(about, at(0))), [None, None, None]);

    let mut guest = counter();
    about("a", |about| guest.after_run(about, &FinishedRun { replay: true, ..failure(at(0)) })).unwrap();
    assert_eq!(delay(&mut guest, "a", at(0)), Ok(1));
}

#[test]
fn the_probe_leaves_no_memo_no_count_and_no_turn_of_a_rotation() {
    let mut guest = counter();
    assert_eq!((guest.next_sweep(), guest.stats().decisions), (None, 0));
    assert_eq!(delay(&mut guest, "paceline/probe", at(0)), Ok(1));

    let policy = standard("round-robin", json!({ "random_start": false }));
    let mut guest = Guest::start_balancer(&policy, &host(), members(["a", "b", "c"])).unwrap();
    assert_eq!(guest.pick(at(0), None, None, &mut PoolView::idle(3)), Ok(Some(0)));
}

#[test]
fn memos_pass_only_to_a_policy_of_the_same_name() {
    let mut old = counter();
    delay(&mut old, "a", at(0)).unwrap();
    let mut stranger = start(&standard("exponential", json!({})), Slot::Backoff);
    stranger.inherit(&mut old);
    (0..MEMO_PARTS).for_each(|part| stranger.restore_memos(&old.save_memos(at(0), part)));
    assert_eq!(stranger.next_sweep(), None);

    let mut heir = start(&rogue(json!({ "only": "other settings" })), Slot::Backoff);
    heir.inherit(&mut old);
    assert_eq!(delay(&mut heir, "a", at(0)), Ok(2));
}

#[test]
fn a_rotation_carries_on_across_a_change_of_members() {
    let policy = standard("round-robin", json!({ "random_start": false }));
    let mut old = Guest::start_balancer(&policy, &host(), members(["a", "b", "c"])).unwrap();
    assert_eq!(old.pick(at(0), None, None, &mut PoolView::idle(3)), Ok(Some(0)));
    let mut new = Guest::start_balancer(&policy, &host(), members(["a", "c"])).unwrap();
    new.inherit(&mut old);
    assert_eq!(new.pick(at(0), None, None, &mut PoolView::idle(2)), Ok(Some(1)));
}

#[test]
fn saved_memos_come_back_but_for_the_expired_and_the_unwanted() {
    let mut old = counter();
    delay(&mut old, "stale", at(0)).unwrap();
    (0..500).for_each(|index| _ = delay(&mut old, &format!("key-{index}"), at(LIFE / 2)));
    let mut new = counter();
    for part in 0..MEMO_PARTS {
        let text = serde_json::to_string(&old.save_memos(at(LIFE), part)).unwrap();
        assert!(!text.contains("stale"));
        let mut saved: SavedMemos = serde_json::from_str(&text).unwrap();
        saved.retain_keys(|key| key != "key-7");
        new.restore_memos(&saved);
    }
    for index in 0..500 {
        assert_eq!(delay(&mut new, &format!("key-{index}"), at(LIFE)), Ok(if index == 7 { 1 } else { 2 }));
    }
}

#[test]
fn sweeps_free_every_memo_and_then_stop() {
    let mut guest = counter();
    (0..1000).for_each(|index| _ = delay(&mut guest, &format!("key-{index}"), at(index)));
    assert_eq!(guest.next_sweep(), Some(at(LIFE)));
    let mut sweeps = 0;
    while let Some(due) = guest.next_sweep() {
        guest.sweep(due);
        sweeps += 1;
        assert!(sweeps <= 2 * MEMO_PARTS, "a shard was swept more than twice");
    }
    assert!((0..MEMO_PARTS).all(|part| guest.save_memos(Instant::MIN, part).is_empty()));
}

#[test]
fn a_full_table_refuses_new_memos_and_keeps_serving_the_old() {
    let mut host = host();
    host.limits.memos = NonZeroU32::new(3).unwrap();
    let mut guest = Guest::start(&rogue(json!({})), Slot::Backoff, &host).unwrap();
    assert_eq!(
        ["a", "b", "c", "d", "a"].map(|key| delay(&mut guest, key, at(0))),
        [Ok(1), Ok(1), Ok(1), Err(Fault::Memos), Ok(2)]
    );
    guest.sweep(at(LIFE));
    assert_eq!(delay(&mut guest, "d", at(LIFE)), Ok(1));
}

#[test]
fn large_memos_stop_at_the_total() {
    let mut host = host();
    host.limits.all_memos_mib = NonZeroU32::new(1).unwrap();
    let mut guest = Guest::start(&rogue(json!({ "mode": "large-memo" })), Slot::Backoff, &host).unwrap();
    let kept = (0..20).filter(|index| delay(&mut guest, &format!("key-{index}"), at(0)).is_ok()).count();
    assert_eq!(kept, 1024 / 200);
    assert_says(&guest.stats().last_fault.unwrap(), "all_memos_mib = 1");
}

#[test]
fn a_chain_charges_every_link_or_none() {
    let mut chain =
        Chain::start(&[bucket("overall", 3), bucket("per_key", 1)], Slot::Limit, &host()).unwrap();
    assert_eq!(grants(&mut chain, ["a"; 10]), 1);
    assert_eq!(about("b", |about| chain.admit(about, &run_start(at(0)))), Ok(Admission::Go));
    chain.discard();
    assert_eq!(grants(&mut chain, ["b", "c", "d", "e"]), 2);
}

#[test]
fn a_fault_in_a_later_link_charges_no_earlier_one() {
    let links = [bucket("overall", 1), rogue(json!({ "mode": "panic", "only": "bad" }))];
    let mut chain = Chain::start(&links, Slot::Limit, &host()).unwrap();
    assert_eq!(["bad", "a", "b"].map(|key| takes(&mut chain, key)), [false, true, false]);
}

#[test]
fn links_of_one_name_keep_their_own_memos_through_a_reordering_and_a_restart() {
    let (overall, per_key) = (bucket("overall", 3), bucket("per_key", 1));
    let mut old = Chain::start(&[overall.clone(), per_key.clone()], Slot::Limit, &host()).unwrap();
    assert!(takes(&mut old, "a"));
    let reordered = [per_key, overall];
    let mut swapped = Chain::start(&reordered, Slot::Limit, &host()).unwrap();
    swapped.inherit(&mut old);
    let mut restarted = Chain::start(&reordered, Slot::Limit, &host()).unwrap();
    (0..MEMO_PARTS).for_each(|part| restarted.restore_memos(&swapped.save_memos(at(0), part)));
    assert_eq!(["a", "b", "c", "d"].map(|key| takes(&mut restarted, key)), [false, true, true, false]);
}

#[test]
fn random_numbers_follow_the_seed_and_do_not_repeat_after_a_swap() {
    let policy = standard("exponential", json!({ "base": "1000s", "max": "1h", "jitter": 0.9 }));
    let first_delay = |guest: &mut Guest| delay(guest, "a", at(0)).unwrap();
    let mut old = start(&policy, Slot::Backoff);
    let first = first_delay(&mut old);
    assert_eq!(first_delay(&mut start(&policy, Slot::Backoff)), first);
    let mut heir = start(&policy, Slot::Backoff);
    heir.inherit(&mut old);
    assert_ne!(first_delay(&mut heir), first);
}
