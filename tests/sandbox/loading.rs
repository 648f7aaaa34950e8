//! What is refused before its first decision, and what the refusal says.

use std::fs::{self, File};
use std::num::NonZeroU64;

use paceline::policy::PolicyErrorKind::{self, *};
use paceline::policy::internals::{Guest, standard_names};
use paceline::policy::{Policy, PolicyError, Slot};
use serde_json::json;

use crate::guests::{GROW_TABLE, assert_says, bare, rogue};
use crate::questions::{ask, at, host, members, start};

fn try_start(policy: &Policy, slot: Slot) -> Result<Guest, PolicyError> {
    let mut host = host();
    host.limits.setup_fuel = NonZeroU64::new(50_000_000).unwrap();
    Guest::start(policy, slot, &host)
}

#[track_caller]
fn assert_refused<T>(result: Result<T, PolicyError>, kind: PolicyErrorKind, words: &[&str]) {
    let error = result.err().unwrap_or_else(|| panic!("accepted, though it should say {words:?}"));
    words.iter().for_each(|words| assert_says(&error.to_string(), words));
    assert_eq!(error.kind(), kind, "{error}");
}

#[test]
fn a_file_that_is_no_component_is_told_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.wasm");
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Policy::from_file(&path)?.info()
    };
    assert_refused(load(b""), NotAComponent, &["mine.wasm: it is empty"]);
    assert_refused(load(b"(component)"), NotAComponent, &["not WebAssembly"]);
    assert_refused(
        load(&wat::parse_str("(module)").unwrap()),
        NotAComponent,
        &["core WebAssembly module", "wasm32-wasip2"],
    );
    assert_refused(
        load(&wat::parse_str("(component)").unwrap()),
        Incompatible,
        &["not a policy", "paceline new"],
    );
    let whole = Policy::standard("immediate").unwrap();
    for length in [6, 1000, whole.bytes().len() / 2, whole.bytes().len() - 1] {
        assert_refused(load(&whole.bytes()[..length]), NotAComponent, &["cut short"]);
    }

    File::create(&path).unwrap().set_len(1 << 36).unwrap();
    assert_refused(Policy::from_file(&path), TooLarge, &["limit of 64 MiB"]);
    assert_refused(Policy::from_file(folder.path()), Unreadable, &["not a regular file"]);
    assert_refused(
        Policy::from_file(folder.path().join("gone\n.wasm")),
        Unreadable,
        &[r"gone\n.wasm: cannot read it"],
    );
}

#[test]
fn a_misspelt_name_gets_a_guess_and_the_list() {
    assert_refused(
        Policy::standard("exponentail"),
        UnknownName,
        &[r#"did you mean "exponential"?"#, "maglev"],
    );
}

#[test]
fn each_standard_policy_has_the_name_and_the_slots_that_it_is_listed_with() {
    for (name, slots) in standard_names() {
        let info = Policy::standard(name).unwrap().info().unwrap();
        assert_eq!((info.name.as_str(), info.slots.as_slice()), (name, slots));
    }
}

#[test]
fn a_policy_for_another_slot_is_told_both() {
    let policy = Policy::standard("rate").unwrap();
    assert_refused(
        try_start(&policy, Slot::Backoff),
        WrongSlot,
        &["a limit or quota policy", "the backoff slot"],
    );
}

#[test]
fn refused_settings_and_members_come_with_the_policys_own_words() {
    assert_refused(
        try_start(&rogue(json!({ "mod\x1b": 1 })), Slot::Dedup),
        Settings,
        &[r"unknown field `mod\u{1b}`"],
    );
    assert_refused(try_start(&rogue(json!([1])), Slot::Dedup), Settings, &["must be a table"]);
    let choosy = rogue(json!({ "mode": "never", "during": "set-members" }));
    assert_refused(Guest::start_balancer(&choosy, &host(), members(["a"])), Members, &["not these"]);
}

#[test]
fn another_major_version_is_refused_and_a_newer_minor_one_runs() {
    assert_refused(
        bare(&[("@1.0.0", "@2.0.0")]).info(),
        Incompatible,
        &["@2.0.0", "major version 1", "upgrade paceline"],
    );
    assert_refused(bare(&[("@1.0.0", "@0.9.0")]).info(), Incompatible, &["@0.9.0", "rebuild the policy"]);

    let newer = |function: &str| {
        let import = format!(
            r#"(import "paceline:policy/context@1.7.0" (instance (export "{function}" (func (result u64)))))"#
        );
        bare(&[("@1.0.0", "@1.7.0"), ("(; IMPORTS ;)", &import)])
    };
    assert_eq!(ask(&mut start(&newer("random"), Slot::Backoff), Slot::Backoff, "key", at(0)), Ok(()));
    assert_refused(newer("moon-phase").info(), Incompatible, &["moon-phase", "upgrade paceline"]);
}

#[test]
fn an_unknown_import_is_refused_unless_it_is_wasi() {
    let importing = |name: &str| {
        bare(&[("(; IMPORTS ;)", &format!(r#"(import "{name}" (instance (export "get" (func))))"#))]).info()
    };
    assert_refused(importing("acme:db/store"), Incompatible, &["`acme:db/store`", "remove the import"]);
    assert_eq!(
        importing("wasi:http/outgoing-handler@0.2.3").unwrap().imports,
        ["wasi:http/outgoing-handler@0.2.3"]
    );
}

#[test]
fn an_export_that_differs_from_the_wit_is_named() {
    let changed = bare(&[(r#"(field "after" u64)"#, r#"(field "after" u32)"#)]);
    assert_refused(
        try_start(&changed, Slot::Backoff),
        Incompatible,
        &["`backoff.after-run` has the wrong type"],
    );
    let lacking = bare(&[(r#"(export "pick" (func $pick))"#, "")]);
    assert_refused(try_start(&lacking, Slot::Balance), Incompatible, &["`balance.pick` is missing"]);
}

#[test]
fn a_guest_that_misbehaves_while_it_is_set_up_is_refused() {
    let deeds = [
        ("(loop $again (br $again))", "[sandbox] setup_fuel = 50000000"),
        ("(call $dive)", "overflowed its stack"),
        ("(drop (memory.grow (i32.const 3000)))", "[sandbox] memory_mib = 128"),
        (GROW_TABLE, "grew its tables"),
        ("unreachable", "panicked"),
    ];
    let moments = [
        ("(; AT_INSTANTIATION ;)", "at instantiation"),
        ("(; IN_DESCRIBE ;)", "in `describe`"),
        ("(; IN_CONFIGURE ;)", "in `configure`"),
    ];
    for (code, words) in deeds {
        for (place, when) in moments {
            let policy = bare(&[("(; DEFINITIONS ;)", "(func $dive (call $dive))"), (place, code)]);
            assert_refused(try_start(&policy, Slot::Dedup), Faulted, &[when, words]);
        }
    }
    for (mode, words) in [
        ("huge-value", "more than 1 MiB at once"),
        ("random-flood", "import_calls"),
        ("huge-memo", "memo_kib"),
        ("panic", "the rogue gives up"),
        ("sockets", "grants no such thing"),
    ] {
        let policy = rogue(json!({ "mode": mode, "during": "configure" }));
        assert_refused(try_start(&policy, Slot::Dedup), Faulted, &["in `configure`", words]);
    }
    let policy = rogue(json!({ "mode": "loop", "during": "set-members" }));
    assert_refused(try_start(&policy, Slot::Balance), Faulted, &["in `set-members`", "setup_fuel"]);
}

#[test]
fn the_memory_cap_is_on_all_memories_together() {
    let policy = bare(&[("(; DEFINITIONS ;)", "(memory 1100) (memory 1100)")]);
    assert_refused(policy.info(), Faulted, &["at instantiation", "memory_mib = 128"]);
}

#[test]
fn a_guest_that_fails_an_ordinary_decision_is_refused() {
    for &slot in Slot::ALL {
        let policy = rogue(json!({ "mode": "panic", "during": "trial" }));
        assert_refused(try_start(&policy, slot), Faulted, &["on a trial decision", "the rogue gives up"]);
    }
    let policy = rogue(json!({ "mode": "nonsense", "during": "trial" }));
    assert_refused(try_start(&policy, Slot::Limit), Faulted, &["`until` must be in the future"]);
}

#[test]
fn what_a_policy_says_of_itself_is_one_harmless_line() {
    assert_eq!(rogue(json!({})).info().unwrap().description, r"Misbehaves on \u{1b}[31mrequest");
    assert_refused(bare(&[(r#""bare""#, r#""    ""#)]).info(), Faulted, &["a name that is blank"]);
}

#[test]
fn policies_are_equal_when_their_bytes_and_settings_are() {
    let standard = Policy::standard("rate").unwrap();
    let copy = Policy::from_bytes(standard.bytes()).unwrap();
    assert_eq!(copy, standard);
    let changed = copy.settings(json!({ "rest": "1s" }));
    assert_eq!(changed.digest(), standard.digest());
    assert_ne!(changed, standard);
}
