//! Runs the commands of docs/runbook.md as they are written, and holds their output to what it shows.

use std::path::Path;
use std::{env, fs};

use paceline_test_support::{Process, in_repository, wait_until};
use serde_json::Value;

use crate::rig::{PACELINE, Said, Terminal, admin_address};

/// The text of each fenced block in `language`.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The words of a line, without figures, which differ from run to run.
fn words(line: &str) -> Vec<&str> {
    let is_steady = |word: &&str| !word.contains(|character: char| character.is_ascii_digit());
    line.split_whitespace().filter(is_steady).map(|word| word.trim_end_matches('s')).collect()
}

#[test]
fn the_runbook_finds_stops_changes_checks_and_undoes_with_no_restart() {
    let page = fs::read_to_string(in_repository("docs/runbook.md")).unwrap().replace("\r\n", "\n");
    let mut terminal = Terminal::at("");
    let path = format!("{}:{}", Path::new(PACELINE).parent().unwrap().display(), env::var("PATH").unwrap());
    let shell = |terminal: &Terminal, script: &str| {
        let mut command = terminal.program("sh");
        command.current_dir(in_repository("docs/examples/runbook")).env("PATH", &path).args(["-c", script]);
        command
    };

    let start =
        blocks(&page, "sh").flat_map(str::lines).find(|line| line.starts_with("paceline run")).unwrap();
    assert!(start.contains("--admin 7223"));
    let mut controller =
        Process::start(&mut shell(&terminal, &format!("exec {}", start.replace("7223", "0"))));
    terminal.address = admin_address(&controller);
    let errors = || terminal.metric(r#"controller_runtime_reconcile_errors_total{controller="paceline"}"#);
    wait_until("readiness", || terminal.get("/readyz").0 == 200);
    wait_until("the hammering", || errors() >= 30.0);

    let backoff = || terminal.status()["slots"][2]["policies"][0]["settings"]["base"].take();
    let explained = || terminal.json("explain billing/acme")["controllers"][0].take();
    let (mut done, mut errors_when_held) = (Vec::new(), 0.0);
    for step in blocks(&page, "console").flat_map(|block| block.split("$ ").skip(1)) {
        let (command, shown) = step.split_once('\n').unwrap();
        let printed = Said::by(&mut shell(&terminal, command)).ok();
        let lines: Vec<_> = printed.lines().map(words).collect();
        for line in shown.lines().filter(|line| line.trim() != "…") {
            assert!(lines.contains(&words(line)), "`{command}` did not print {line:?}, but:\n{printed}");
        }

        let verb = command.split(' ').nth(1).unwrap();
        match verb {
            "hold" => {
                terminal.wait_for_status("/keys/paused", 2);
                errors_when_held = errors();
            }
            "apply" if command.contains("--dry-run") => assert_eq!(backoff(), "100ms"),
            "apply" => assert_eq!(backoff(), "30s"),
            "rollback" => {
                assert_eq!(backoff(), "100ms");
                terminal.wait_for_status("/keys/paused", 2);
                assert_eq!(
                    (errors(), explained()["waits_for"].take()),
                    (errors_when_held, Value::from("hold"))
                );
            }
            "release" => wait_until("the keys to run again", || errors() > errors_when_held),
            _ => {}
        }
        done.push(verb);
    }
    assert_eq!(done[..5], ["top", "hold", "apply", "status", "rollback"]);
    assert!(done.contains(&"release") && done.contains(&"explain"));
    assert!(controller.terminate().success());
}
