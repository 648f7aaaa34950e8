//! What a fault costs, and when a faulty guest is asked again.

use std::num::NonZeroU32;

use paceline::policy::Slot;
use paceline::policy::internals::{Chain, Fault, Guest, Host, PoolView};
use paceline_test_support::wait_until;
use serde_json::json;

use crate::guests::{assert_says, bare, misdeeds, rogue};
use crate::logs;
use crate::questions::{about, ask, at, delay, failure, host, members, run_start, start};

#[test]
fn each_misdeed_is_its_own_fault_in_every_slot_within_the_fuel_and_is_said_once() {
    for misdeed in misdeeds() {
        let Some(fault) = misdeed.fault else { continue };
        for &slot in misdeed.slots {
            let case = format!("{} as {slot}", misdeed.name);
            logs::take();
            let mut guest = start(&misdeed.policy, slot);
            for minute in 0..4 {
                assert_eq!(
                    ask(&mut guest, slot, &format!("key-{minute}"), at(minute * 60_000)),
                    Err(fault),
                    "{case}"
                );
            }
            let (stats, log) = (guest.stats(), logs::take());
            assert_eq!((stats.decisions, stats.faults, stats.fallbacks), (4, 4, 4), "{case}");
            assert!(stats.fuel <= 4 * host().limits.fuel.get(), "{case}");
            assert_eq!(log.lines().count(), 1, "{case}: {log}");
            assert_says(&log, misdeed.words);
            assert_says(&log, "key=key-0");
        }
    }
}

#[test]
fn a_guest_that_traps_on_everything_is_rebuilt_ever_more_slowly() {
    let mut guest = start(&rogue(json!({ "mode": "panic" })), Slot::Backoff);
    let asked: Vec<u64> = (0..12_000)
        .map(|step| step * 10)
        .filter(|&millis| delay(&mut guest, &format!("key-{millis}"), at(millis)) == Err(Fault::Trap))
        .collect();
    let gaps: Vec<_> = asked.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(
        gaps,
        [10, 10, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5120, 10_240, 20_480, 30_000, 30_000]
    );
}

#[test]
fn a_key_that_traps_is_kept_away_ever_longer_and_costs_other_keys_nothing() {
    let mut guest = start(&rogue(json!({ "mode": "panic", "only": "bad" })), Slot::Backoff);
    let mut asked = Vec::new();
    for second in 0..1200 {
        match delay(&mut guest, "bad", at(second * 1000)) {
            Err(Fault::Trap) => asked.push(second),
            other => assert_eq!(other, Err(Fault::Quarantined)),
        }
        // Until then, its repeats follow each other with no good answer between.
        if second >= 127 {
            assert!(delay(&mut guest, "good", at(second * 1000)).is_ok(), "at {second} s");
        }
    }
    assert_eq!(asked, [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 811, 1111]);
}

#[test]
fn more_bad_keys_than_the_quarantine_holds_still_leave_good_keys_alone() {
    let trap = "(if (i32.eq (global.get $calls) (i32.const 1)) (then unreachable)) (global.set $calls (i32.const 1))";
    let every_second_call = bare(&[
        ("(; DEFINITIONS ;)", "(global $calls (mut i32) (i32.const 0))"),
        ("(; IN_DECISION ;)", trap),
    ]);
    let mut guest = start(&every_second_call, Slot::Backoff);
    for index in 0..4200 {
        assert_eq!(delay(&mut guest, "good", at(0)), Ok(0));
        assert_eq!(delay(&mut guest, &format!("bad-{index}"), at(0)), Err(Fault::Trap));
    }
    assert_eq!(delay(&mut guest, "bad-0", at(0)), Err(Fault::Quarantined));
    assert_eq!(delay(&mut guest, "bad-4199", at(0)), Ok(0));
}

#[test]
fn a_live_guest_has_a_spare_at_once_and_builds_the_next_in_the_background() {
    let policy = rogue(json!({ "mode": "panic", "only": "bad" }));
    let mut guest = Guest::start(&policy, Slot::Backoff, &Host::live()).unwrap();
    assert_eq!(delay(&mut guest, "bad-0", at(0)), Err(Fault::Trap));
    assert_eq!(delay(&mut guest, "good", at(0)), Ok(1));
    for round in 1..4 {
        assert_eq!(delay(&mut guest, &format!("bad-{round}"), at(0)), Err(Fault::Trap));
        wait_until("the next instance", || delay(&mut guest, "good", at(0)) == Ok(round + 1));
    }
}

#[test]
fn an_invalid_answer_costs_no_instance_and_no_quarantine() {
    let mut guest = start(&rogue(json!({ "mode": "nonsense", "provoked": true })), Slot::Limit);
    for _ in 0..10 {
        assert_eq!(ask(&mut guest, Slot::Limit, "!key", at(0)), Err(Fault::Answer));
    }
    assert_eq!(ask(&mut guest, Slot::Limit, "key", at(0)), Ok(()));
}

#[test]
fn a_leak_ends_at_the_memory_cap_and_the_spare_starts_afresh() {
    let mut host = host();
    host.limits.memory_mib = NonZeroU32::new(2).unwrap();
    let mut guest = Guest::start(&rogue(json!({ "mode": "leak" })), Slot::Backoff, &host).unwrap();
    let fresh = guest.memory_bytes();
    let fault = (0..100_000).find_map(|_| {
        assert!(guest.memory_bytes() <= 2 << 20);
        delay(&mut guest, "key", at(0)).err()
    });
    assert_eq!(fault, Some(Fault::Growth));
    assert_says(&guest.stats().last_fault.unwrap(), "[sandbox] memory_mib = 2");
    assert!(guest.memory_bytes() <= fresh + (64 << 10));
    assert_eq!(delay(&mut guest, "other", at(0)), Ok(1));
}

#[test]
fn deep_recursion_on_a_thread_with_a_small_stack_is_only_a_fault() {
    let mut guest = start(&rogue(json!({ "mode": "recurse" })), Slot::Backoff);
    let thread =
        std::thread::Builder::new().stack_size(192 << 10).spawn(move || delay(&mut guest, "key", at(0)));
    assert_eq!(thread.unwrap().join().unwrap(), Err(Fault::Stack));
}

#[test]
fn a_flood_of_lines_is_cut_to_a_burst_and_one_a_second_and_stays_text() {
    for mode in ["log-flood", "print-flood"] {
        logs::take();
        let mut guest = start(&rogue(json!({ "mode": mode })), Slot::Backoff);
        for step in 0..=50 {
            delay(&mut guest, "key", at(step * 100)).unwrap();
        }
        let log = logs::take();
        assert_eq!(log.lines().count(), 20 + 5, "{log}");
        assert_says(&log, r"noise \u{1b}[2J");
        assert_says(&log, "dropped=");
    }
}

#[test]
fn a_trap_in_feedback_is_contained_too() {
    let mut chain =
        Chain::start(&[rogue(json!({ "mode": "loop", "during": "feedback" }))], Slot::Limit, &host())
            .unwrap();
    assert!(chain.wants_feedback());
    about("key", |about| chain.on_finish(about, &failure(at(0))));
    assert_eq!(chain.links().iter().map(|link| link.stats().faults).sum::<u64>(), 1);
    assert!(about("other", |about| chain.admit(about, &run_start(at(0)))).is_ok());
}

#[test]
fn an_excluded_member_is_no_answer_and_the_pool_comes_back_unchanged() {
    let mut guest =
        Guest::start_balancer(&rogue(json!({ "mode": "nonsense" })), &host(), members(["a", "b"])).unwrap();
    let mut pool = PoolView { excluded: vec![1], ..PoolView::idle(2) };
    let before = pool.clone();
    assert_eq!(guest.pick(at(0), None, None, &mut pool), Err(Fault::Answer));
    assert_says(&guest.stats().last_fault.unwrap(), "picked member 1, which is excluded");
    assert_eq!(pool, before);
}

#[test]
fn a_fault_in_a_hand_over_leaves_a_balancer_that_picks() {
    for (mode, during) in [("loop", "places"), ("nonsense", "places"), ("loop", "resume")] {
        let policy = rogue(json!({ "mode": mode, "during": during }));
        let mut old = Guest::start_balancer(&policy, &host(), members(["a", "b"])).unwrap();
        let mut new = Guest::start_balancer(&policy, &host(), members(["b", "c"])).unwrap();
        new.inherit(&mut old);
        assert_eq!(new.stats().faults, 1, "{mode} in {during}");
        assert_eq!(new.pick(at(0), None, None, &mut PoolView::idle(2)), Ok(Some(0)));
    }
}

#[test]
fn a_composed_policy_cannot_spin_on_copies_that_take_no_fuel() {
    let parts = r#"
        (component $callee
          (core module $m (memory (export "m") 800) (func (export "f") (param i32 i32))
            (func (export "r") (param i32 i32 i32 i32) (result i32) (i32.const 0)))
          (core instance $i (instantiate $m))
          (func (export "f") (param "text" string)
            (canon lift (core func $i "f") (memory (core memory $i "m")) (realloc (core func $i "r")))))
        (component $caller
          (import "f" (func $f (param "text" string)))
          (core module $memory (memory (export "m") 800))
          (core instance $memory (instantiate $memory))
          (core func $f (canon lower (func $f) (memory (core memory $memory "m"))))
          (core module $m (import "a" "f" (func $f (param i32 i32)))
            (func $start (loop (call $f (i32.const 0) (i32.const 50_000_000)) (br_if 0 (i32.const AGAIN))))
            (start $start))
          (core instance (instantiate $m (with "a" (instance (export "f" (func $f)))))))
        (instance $callee (instantiate $callee))
        (instance (instantiate $caller (with "f" (func $callee "f"))))"#;
    let composed = |again| bare(&[("(; IMPORTS ;)", &parts.replace("AGAIN", again))]);
    composed("0").info().unwrap();

    let mut host = host();
    host.limits.setup_fuel = 5_000_000.try_into().unwrap();
    let error = Guest::start(&composed("1"), Slot::Backoff, &host).err().unwrap();
    assert_says(&error.to_string(), "ran out of time");
}
