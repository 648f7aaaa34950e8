//! The guests in tests/guests, and the table of their misdeeds.

use std::path::PathBuf;
use std::sync::LazyLock;

use paceline::policy::internals::Fault;
use paceline::policy::{Policy, Slot};
use serde_json::{Value, json};

pub static ROGUE_FILE: LazyLock<PathBuf> = LazyLock::new(paceline_test_support::rogue_guest);

pub fn rogue(settings: Value) -> Policy {
    static ROGUE: LazyLock<Policy> = LazyLock::new(|| Policy::from_file(&*ROGUE_FILE).unwrap());
    ROGUE.clone().settings(settings).with_origin("rogue")
}

/// bare.wat, with each text replaced.
pub fn bare(edits: &[(&str, &str)]) -> Policy {
    let mut text = include_str!("../guests/bare.wat").to_owned();
    for (old, new) in edits {
        assert!(text.contains(old), "bare.wat has no {old}");
        text = text.replace(old, new);
    }
    Policy::from_bytes(wat::parse_str(text).unwrap()).unwrap().with_origin("bare")
}

pub const GROW_TABLE: &str = "(drop (table.grow $table (ref.null func) (i32.const 200_000)))";

/// One way to misbehave in a decision.
#[derive(Clone)]
pub struct Misdeed {
    pub name: &'static str,
    pub policy: Policy,
    pub slots: &'static [Slot],
    /// None if the host bears it without a fault.
    pub fault: Option<Fault>,
    /// What `check` says about it, as does the log if it is a fault.
    pub words: &'static str,
}

pub fn misdeeds() -> &'static [Misdeed] {
    static MISDEEDS: LazyLock<Vec<Misdeed>> = LazyLock::new(|| {
        use Fault::*;
        use Slot::*;
        let any = Slot::ALL;
        let modes: [(_, &[Slot], _, _); _] = [
            (
                "loop",
                any,
                Some(Fuel),
                "ran out of fuel: it loops, or needs more than [sandbox] fuel = 5000000",
            ),
            ("fill-loop", any, Some(Fuel), "ran out of fuel"),
            ("recurse", any, Some(Stack), "overflowed its stack"),
            ("grow", any, Some(Growth), "grew its memory by more than 4 MiB in one decision"),
            ("huge-value", any, Some(Flood), "handed the host more than 1 MiB at once"),
            ("import-flood", any, Some(Flood), "[sandbox] import_calls = 20000"),
            ("random-flood", any, Some(Flood), "[sandbox] import_calls = 20000"),
            ("huge-memo", any, Some(Memos), "a memo of 524288 bytes, more than [sandbox] memo_kib = 256"),
            ("panic", any, Some(Trap), r"the rogue gives up \u{1b}[2J"),
            ("panic-on-stderr", any, Some(Trap), r"the rogue gives up \u{1b}[2J"),
            ("environment", any, Some(Trap), "no variable in sight"),
            ("files", any, Some(Trap), "no folder in sight"),
            (
                "sockets",
                any,
                Some(Forbidden),
                "wasi:sockets/instance-network@0.2.0, and the sandbox grants no such",
            ),
            ("sleep", any, Some(Forbidden), "`subscribe-duration`"),
            ("nonsense", &[Limit, Quota], Some(Answer), "a pause that ended 1ns before `now`"),
            ("nonsense", &[Balance], Some(Answer), "picked member"),
            ("never", &[Limit], Some(Answer), "`never`, which only a quota may: not today"),
            ("log-flood", any, None, "said more in one decision than the log takes"),
            ("print-flood", any, None, "said more in one decision than the log takes"),
            ("leak", any, None, "keeps growing"),
            ("forever", &[Dedup, Limit, Quota, Backoff], None, "a delay of centuries"),
            ("fickle", &[Dedup, Limit, Quota, Backoff], None, "gave two answers to one question"),
        ];
        let instructions = [
            ("table-growth", GROW_TABLE, Growth, "grew its tables past 100000 elements"),
            ("wild-store", "(i32.store (i32.const -4) (i32.const 1))", Trap, "out of bounds memory access"),
            ("garbled-answer", "(i32.store8 (i32.const 128) (i32.const 9))", Trap, "discriminant"),
        ];
        let modes = modes.map(|(name, slots, fault, words)| Misdeed {
            name,
            policy: rogue(json!({ "mode": name })),
            slots,
            fault,
            words,
        });
        let instructions = instructions.map(|(name, code, fault, words)| Misdeed {
            name,
            policy: bare(&[("(; IN_DECISION ;)", code)]),
            slots: any,
            fault: Some(fault),
            words,
        });
        modes.into_iter().chain(instructions).collect()
    });
    &MISDEEDS
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}
