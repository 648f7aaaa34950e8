//! What the whole process holds. Each of these tests runs in a process of its own.
#![cfg(target_os = "linux")]

use std::num::NonZeroU32;
use std::process::Command;
use std::{env, fs, thread};

use paceline::policy::{Policy, Slot};
use serde_json::json;

use crate::guests::{ROGUE_FILE, assert_says, bare, rogue};
use crate::running::{Rig, config_with, until};

const MIB: usize = 1 << 20;

fn in_own_process(test: impl Future<Output = ()>) {
    const ALONE: &str = "PACELINE_TEST_ALONE";
    if env::var_os(ALONE).is_some() {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        return runtime.unwrap().block_on(test);
    }
    assert!(ROGUE_FILE.exists());
    let mut again = Command::new(env::current_exe().unwrap());
    let output = again.args(["--exact", thread::current().name().unwrap()]).env(ALONE, "1").output().unwrap();
    assert_says(&String::from_utf8_lossy(&output.stdout), "test result: ok. 1 passed");
}

fn process_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.trim_matches([':', '\t', ' ', 'k', 'B']).parse::<usize>().unwrap() << 10
}

#[test]
fn a_guest_that_hoards_memory_stays_within_its_cap() {
    in_own_process(async {
        const CAP: usize = 16;
        let mut config = config_with(Slot::Dedup, rogue(json!({ "mode": "hoard" })));
        config.sandbox.memory_mib = NonZeroU32::new(CAP as u32).unwrap();
        let rig = Rig::start(config).await;
        let before = process_bytes("VmHWM");

        // Each answer is a MiB that it keeps.
        let answers = || {
            let (decisions, fallbacks) = rig.decisions(Slot::Dedup);
            decisions - fallbacks
        };
        let mut sent = 0;
        while answers() < 400 {
            rig.send(&format!("key-{sent}"), 1);
            sent += 1;
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        until("every key", || rig.finished() == sent).await;
        // The instance in use, and the one before it while that is being freed.
        let grown = process_bytes("VmHWM") - before;
        assert!(grown < (2 * CAP + 8) * MIB, "it grew by {} MiB", grown / MIB);
    });
}

#[test]
fn ten_thousand_swaps_under_load_lose_no_key_and_leave_memory_flat() {
    in_own_process(async {
        const SWAPS: usize = 10_000;
        let rig = Rig::start(config_with(Slot::Backoff, rogue(json!({})))).await;
        let behaving = bare(&[]);
        let held = || {
            let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
            (process_bytes("VmRSS"), mappings, fs::read_dir("/proc/self/fd").unwrap().count())
        };

        let mut warm = (0, 0, 0);
        for swap in 0..SWAPS {
            rig.send(&format!("key-{swap}"), swap % 2);
            let policy = match swap % 250 {
                0 => with_ballast(&behaving, swap),
                _ => behaving.clone().settings(json!({ "swap": swap })),
            };
            rig.handle.swap([Slot::Dedup, Slot::Limit, Slot::Backoff][swap % 3], policy).await.unwrap();
            if swap == SWAPS / 5 {
                warm = held();
            }
        }
        until("every key", || rig.finished() == SWAPS / 2).await;
        assert_eq!(rig.handle.status().swaps, SWAPS as u64);

        // The rig's own list of keys takes less than a MiB.
        let end = held();
        assert!(
            end.0 < warm.0 + 8 * MIB && end.1 < warm.1 + 60 && end.2 < warm.2 + 10,
            "{warm:?} became {end:?}"
        );
    });
}

/// Other code that does the same, and would cost half a MiB if it were kept.
fn with_ballast(policy: &Policy, serial: usize) -> Policy {
    // A custom section of 2^19 bytes, with an empty name.
    let mut bytes = [policy.bytes(), &[0, 0x80, 0x80, 0x20, 0], &serial.to_le_bytes()].concat();
    bytes.resize(policy.bytes().len() + 4 + (1 << 19), 1);
    Policy::from_bytes(bytes).unwrap()
}
