//! `paceline check`.

use std::fs;
use std::path::Path;
use std::process::Command;

use paceline::policy::Policy;
use paceline::policy::internals::standard_names;
use paceline_test_support::in_repository;

use crate::guests::{ROGUE_FILE, assert_says, misdeeds};

/// The exit code, and all that it printed.
pub fn paceline(folder: &Path, args: &[&str]) -> (i32, String) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_paceline")).args(args).current_dir(folder).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!text.contains('\x1b'), "an escape reached the terminal:\n{text}");
    (output.status.code().unwrap(), text)
}

#[track_caller]
fn check(folder: &Path, args: &[&str], code: i32) -> String {
    let (exit, text) = paceline(folder, &[&["check"], args].concat());
    assert_eq!(exit, code, "check {args:?}:\n{text}");
    text
}

fn check_rogue(args: &[&str], code: i32) -> String {
    check(ROGUE_FILE.parent().unwrap(), &[&["rogue.wasm"], args].concat(), code)
}

#[test]
fn every_standard_policy_passes_in_each_of_its_slots() {
    for (name, slots) in standard_names() {
        let text = check(&in_repository("host/paceline/policies"), &[&format!("{name}.wasm")], 0);
        let checked = slots.iter().filter(|slot| text.contains(&format!("  as {slot}, with"))).count();
        assert_eq!(checked, slots.len(), "{text}");
    }
}

#[test]
fn it_shows_what_a_policy_is_and_what_it_costs() {
    let text = check(Path::new("/"), &["exponential", "--settings", r#"{ base = "2s" }"#], 0);
    let policy = Policy::standard("exponential").unwrap();
    let size = format!("{} bytes, {}", policy.bytes().len(), policy.digest());
    let expected = ["(backoff)", &size, "paceline:policy/context@1.1.0", "max_attempts", r#"{"base":"2s"}"#];
    expected
        .iter()
        .chain(&["of the limit of 5000000", "time ", "of 128 MiB", "\npassed"])
        .for_each(|words| assert_says(&text, words));
}

#[test]
fn every_misdeed_fails_in_each_slot_with_an_input_that_shows_it() {
    let folder = tempfile::tempdir().unwrap();
    for misdeed in misdeeds() {
        fs::write(folder.path().join("guest.wasm"), misdeed.policy.bytes()).unwrap();
        let settings = misdeed.policy.given_settings().to_string();
        let mut args = vec!["guest.wasm", "--settings", &settings, "--questions", "60"];
        if misdeed.slots.len() <= 2 {
            args.extend(["--slot", misdeed.slots[0].as_str()]);
        }
        let text = check(folder.path(), &args, 1);
        for slot in misdeed.slots.iter().take(if misdeed.slots.len() <= 2 { 1 } else { usize::MAX }) {
            let section =
                text.split("\n\n").find(|section| section.starts_with(&format!("  as {slot},"))).unwrap();
            assert_says(section, misdeed.words);
            assert_says(section, "    input   ");
        }
    }
}

#[test]
fn the_rogue_passes_when_it_behaves() {
    check_rogue(&["--slot", "backoff"], 0);
}

#[test]
fn a_backoff_that_sets_a_timer_for_the_successes_that_it_ignores_fails() {
    let text =
        check_rogue(&["--slot", "backoff", "--settings", "{ boasts = true }", "--questions", "300"], 1);
    assert_says(&text, "says that it ignores a success with no hint, yet set a timer");
    assert_says(&text, "outcome = succeeded");
}

#[test]
fn a_fault_on_one_key_is_found_if_the_settings_name_it_and_the_seed_repeats_it() {
    let input = |seed| {
        let text = check_rogue(
            &["--slot", "dedup", "--seed", seed, "--settings", r#"{"mode":"panic","only":"shop/bad"}"#],
            1,
        );
        text.lines().find(|line| line.starts_with("    input")).unwrap().to_owned()
    };
    let first = input("7");
    assert_says(&first, r#"key = "shop/bad"#);
    assert_eq!(input("7"), first);
    assert_ne!(input("8"), first);
}

#[test]
fn a_fault_outside_the_main_decision_fails_too() {
    for (slot, during, words) in [
        ("dedup", "configure", "in `configure`"),
        ("backoff", "trial", "on a trial decision"),
        ("quota", "feedback", "on-finish: ended = "),
        ("balance", "resume", "places, then resume"),
    ] {
        let settings = format!(r#"{{ mode = "panic", during = "{during}" }}"#);
        assert_says(&check_rogue(&["--slot", slot, "--settings", &settings, "--questions", "30"], 1), words);
    }
}

#[test]
fn a_policy_file_has_each_of_its_policies_checked_under_its_own_limits() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(&*ROGUE_FILE, folder.path().join("rogue.wasm")).unwrap();
    let check_file = |text: &str, code| {
        fs::write(folder.path().join("paceline.toml"), text).unwrap();
        check(folder.path(), &["paceline.toml", "--questions", "30"], code)
    };
    let shadow = "[sandbox]\nfuel = 900000\n[shadow.backoff]\npolicy = './rogue.wasm'\n";
    let text = check_file(&format!("{shadow}settings = {{ mode = 'loop' }}"), 1);
    ["a valid policy file", "on-change", "[sandbox] fuel = 900000"]
        .iter()
        .for_each(|words| assert_says(&text, words));
    assert_says(
        &check_file(&format!("{shadow}settings = {{ mode = 'loop', during = 'trial' }}"), 1),
        "trial decision",
    );
    assert_says(&check_file("[sandbox]\nfuel = 0", 2), "paceline.toml:2:8");
    assert_says(
        &check_file("[backoff]\npolicy = 'exponential'\nsettings = { base = 5 }", 2),
        "paceline.toml:3:",
    );
}

#[test]
fn a_scenario_is_checked_as_one() {
    let folder = tempfile::tempdir().unwrap();
    let check_scenario = |cause: &str, code| {
        let text = format!("duration = '1s'\n[[events]]\nkey = 'a'\nat = '0s'\ncause = '{cause}'");
        fs::write(folder.path().join("case.toml"), text).unwrap();
        check(folder.path(), &["case.toml", "--questions", "30"], code)
    };
    assert_says(&check_scenario("created", 0), "case.toml is a valid scenario");
    assert_says(&check_scenario("crated", 2), "case.toml:5:");
}

#[test]
fn bad_input_exits_2_and_says_why() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("empty.wasm"), "").unwrap();
    fs::write(folder.path().join("module"), wat::parse_str("(module)").unwrap()).unwrap();
    let cases: [(&[&str], &str); _] = [
        (&["empty.wasm"], "it is empty"),
        (&["module"], "core WebAssembly module"),
        (&["gone.wasm"], "gone.wasm: cannot read it"),
        (&["gone.toml"], "gone.toml: cannot read it"),
        (&["ketamma"], r#"did you mean "ketama"?"#),
        (&["immediate", "--slot", "backoff"], "cannot fill the backoff slot"),
        (&["immediate", "--settings", "{ quiet = '1s' }"], "`quiet`"),
        (&["immediate", "--settings", "quiet"], "neither JSON"),
        (&["gone.toml", "--slot", "dedup"], "a policy file gives its own"),
    ];
    for (args, words) in cases {
        assert_says(&check(folder.path(), args, 2), words);
    }
}
