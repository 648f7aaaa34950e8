use std::fs;

use paceline_test_support::in_repository;

use crate::desk::{Desk, script_of};

/// Does what the new crate's README says: test, build, check and simulate.
fn follow_the_readme(slot: &str) {
    let desk = Desk::new();
    desk.run(&format!("paceline new my-{slot} --slot {slot}"));
    let script = script_of(&desk.read(&format!("my-{slot}/README.md")));
    let printed = desk.run(&format!("cd my-{slot}\n{script}"));
    assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
    assert!(!printed.contains("warning"), "{printed}");
}

#[test]
fn a_new_dedup_policy_passes_its_test_the_check_and_its_scenario() {
    follow_the_readme("dedup");
}

#[test]
fn a_new_limit_policy_passes_its_test_the_check_and_its_scenario() {
    follow_the_readme("limit");
}

#[test]
fn a_new_quota_policy_passes_its_test_the_check_and_its_scenario() {
    follow_the_readme("quota");
}

#[test]
fn a_new_backoff_policy_passes_its_test_the_check_and_its_scenario() {
    follow_the_readme("backoff");
}

#[test]
fn a_new_balance_policy_passes_its_test_the_check_and_its_scenario() {
    follow_the_readme("balance");
}

#[test]
fn the_tutorial_works_as_written() {
    let tutorial = fs::read_to_string(in_repository("docs/writing-a-policy.md")).unwrap();
    let printed = Desk::new().run(&script_of(&tutorial));
    assert_eq!(printed.matches("test result: ok. 1 passed").count(), 1, "{printed}");
    assert!(!printed.contains("warning"), "{printed}");
}

#[test]
fn a_new_crate_stands_alone_inside_another_workspace() {
    let desk = Desk::new();
    desk.write("Cargo.toml", "[workspace]\n");
    desk.run("mkdir 'my policies' && paceline new 'my policies/slow' --slot limit");
    let root = desk.run("cd 'my policies/slow' && cargo locate-project --workspace --message-format plain");
    assert!(root.trim_end().ends_with("my policies/slow/Cargo.toml"), "{root}");
}

#[test]
fn an_existing_folder_is_left_as_it_is() {
    let desk = Desk::new();
    desk.run("mkdir mine && echo precious >mine/README.md");
    let (code, printed) = desk.try_run("paceline new mine --slot dedup");
    assert_eq!(code, Some(2));
    assert!(printed.contains("cannot create the folder mine: File exists"), "{printed}");
    assert_eq!(desk.read("mine/README.md"), "precious\n");
}

#[test]
fn a_name_or_slot_that_cannot_work_is_refused_and_nothing_is_written() {
    let desk = Desk::new();
    let long = format!("{} --slot dedup", "x".repeat(65));
    for (arguments, cause) in [
        ("'my policy' --slot dedup", "start with a lower-case letter"),
        ("9lives --slot dedup", "start with a lower-case letter"),
        (".. --slot dedup", "start with a lower-case letter"),
        (&long, "at most 64"),
        ("paceline-policy --slot dedup", "names a crate that policies use"),
        ("mine --slot retry", "the slots are dedup, limit, quota, backoff and balance"),
    ] {
        let (code, printed) = desk.try_run(&format!("paceline new {arguments}"));
        assert_eq!(code, Some(2), "{arguments}");
        assert!(printed.contains(cause), "{printed}");
    }
    assert_eq!(desk.run("ls -A"), "");
}
