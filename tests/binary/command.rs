//! The contract with the command.

use std::fs;
use std::io::Write;
use std::time::Duration;

use paceline_test_support::{Process, wait_until};

use crate::site::{Site, backoff, finish, gaps};

const ONCE: &str = "--config p.toml --stdin --once";

#[test]
fn the_exit_status_and_the_last_line_decide_the_outcome() {
    // With two attempts allowed: the exit code of --once, the number of runs, and something in the log.
    let cases = [
        (r#"echo '{"outcome":"terminal"}'; echo later"#, 0, 1, "later"),
        (r#"echo '{"id":7}'"#, 0, 1, "succeeded"),
        ("echo first >&2; echo why >&2; exit 3", 1, 2, "exit 3: why"),
        ("kill -9 $$", 1, 2, "killed by signal 9"),
        (r#"printf '{"outcome":"terminal","error":"no such zone"}\r\n\n'"#, 1, 1, "terminal"),
        (r#"printf '{"outcome":"waiting"}'"#, 1, 2, "waiting"),
        (r#"echo '{"outcome":"succeeded"}'; exit 4"#, 1, 2, "exit 4"),
        (r#"echo '{"outcome":"throtled"}'"#, 1, 2, "`throttled`"),
        (r#"echo '{"outcome":"throttled","hint":30}'"#, 1, 2, "needs a unit"),
        (r#"echo '{"outcome":"waiting","hint":"30s",}'"#, 1, 2, "not JSON: trailing comma"),
        (r#"printf '{"outcome":"failed","error":"%070000d"}' 0"#, 1, 2, "longer than 64 KiB"),
    ];
    std::thread::scope(|scope| {
        for (script, code, runs, logged) in cases {
            scope.spawn(move || {
                let site = Site::new(script);
                site.write("p.toml", backoff("max_attempts = 2"));
                let (exited, log) = site.finish(ONCE, "a");
                assert_eq!((exited, site.runs().len()), (code, runs), "{script}\n{log}");
                assert!(log.contains(logged), "{script}\n{log}");
            });
        }
    });
}

#[test]
fn a_throttled_run_waits_out_its_hint_and_the_retry_knows_its_count() {
    let site = Site::new(
        r#"[ "$PACELINE_FAILURES" = 1 ] || { echo '{"outcome":"throttled","hint":"1s"}'; exit 1; }"#,
    );
    assert_eq!(site.finish("--stdin --once", "a").0, 0);
    assert_eq!(site.summary(), ["a changed", "a timer"]);
    assert!(gaps(&site.runs())[0] >= Duration::from_secs(1));
}

#[test]
fn why_tells_a_retry_from_a_requeue() {
    let site = Site::new(
        r#"echo "$PACELINE_CAUSE $PACELINE_WHY" >>whys
        case $PACELINE_WHY in event) exit 1;; retry) echo '{"hint":"10ms"}';; esac"#,
    );
    site.write("files/a", "");
    let _process = site.start("--dir files");
    wait_until("three runs", || site.read("whys").lines().count() == 3);
    assert_eq!(site.read("whys"), "listed event\ntimer retry\ntimer timer\n");
}

#[test]
fn an_edit_under_cancel_on_kills_the_command_and_is_no_failure() {
    let site = Site::new(
        r#"echo "$PACELINE_FAILURES" >>failures
        if [ "$(cat files/a)" = broken ]; then echo $$ >pid; exec sleep 600; fi
        ! grep -qs . "/proc/$(cat pid)/cmdline" || echo overlap >>failures; echo done >>failures"#,
    );
    site.write("p.toml", "cancel_on = ['changed']");
    site.write("files/a", "broken");
    let _process = site.start("--config p.toml --dir files");
    wait_until("the first run", || !site.read("pid").is_empty());
    site.put("files/a", "fixed");
    wait_until("the second run", || site.read("failures").ends_with("done\n"));
    assert_eq!(site.read("failures"), "0\n0\ndone\n");
}

#[test]
fn a_timeout_kills_the_group_and_what_left_it_before_the_key_runs_again() {
    let site = Site::new(
        r#"for pid in $(cat pids); do grep -qs . "/proc/$pid/cmdline" && echo "$pid" >>survivors; done
        trap '' TERM; sleep 600 & inside=$!; setsid sleep 600 & echo $$ $inside $! >>pids; wait"#,
    );
    site.write("pids", "");
    site.write("p.toml", "timeout = '1s'");
    site.write("files/a", "");
    let mut process = site.start("--config p.toml --dir files");
    wait_until("three runs", || site.read("pids").lines().count() >= 3);
    assert!(process.terminate().success());
    assert_eq!(site.read("survivors"), "");
    for pid in site.read("pids").split_whitespace() {
        assert_eq!(fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default(), b"");
    }
}

#[test]
fn a_process_left_in_the_background_does_not_hold_the_run() {
    let site = Site::new(r#"(while [ -e files ]; do sleep 0.1; done) & echo '{"outcome":"terminal"}'"#);
    assert_eq!(site.finish("--stdin --once", "a").0, 1);
}

#[test]
fn processes_left_in_the_background_cost_few_descriptors_and_can_still_write() {
    let site = Site::new(r#"(flock -s gate true; echo "late $PACELINE_KEY"; echo also >&2; echo >>lived) &"#);
    let gate = fs::File::create(site.path("gate")).unwrap();
    gate.lock().unwrap();
    let launcher = ["sh", "-c", r#"ulimit -n 100; exec "$@""#, "sh"];
    let mut process = Process::start(&mut site.command_under(&launcher, "--stdin"));
    process
        .take_input()
        .write_all(String::from_iter((0..80).map(|key| format!("{key}\n"))).as_bytes())
        .unwrap();
    wait_until("all runs", || process.log().matches("succeeded").count() == 80);
    assert!(!process.log().contains("cannot"), "{}", process.log());
    gate.unlock().unwrap();
    wait_until("each to write and live", || site.read("lived").len() == 80);
    wait_until("their output", || process.log().matches("late ").count() == 80);
}

#[test]
fn the_secrets_of_paceline_are_not_in_the_environment() {
    let site = Site::new("env >environment");
    let mut command = site.command("--stdin --once");
    command.envs(["PACELINE_ADMIN_TOKEN", "PACELINE_STORE_PASSWORD", "OTHER"].map(|name| (name, "secret")));
    assert_eq!(finish(&mut command, "a").0, 0);
    assert!(site.read("environment").lines().filter(|line| line.ends_with("=secret")).eq(["OTHER=secret"]));
}

#[test]
fn all_of_a_large_output_is_passed_on_and_its_last_line_still_counts() {
    let site = Site::new(r#"head -c 20000000 /dev/zero; echo; echo '{"outcome":"terminal"}'"#);
    site.write("files/a", "");
    let output = site.command("--dir files --once").output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 20_000_024));
}

#[test]
fn take_spends_a_token_on_each_run() {
    let site = Site::new("");
    site.write("p.toml", "[quota.api]\nsettings = { overall = { every = '1h', burst = 2 } }");
    for key in ["a", "b", "c"] {
        site.write(format!("files/{key}"), "");
    }
    let mut process = site.start("--config p.toml --dir files --once --take api");
    wait_until("two runs", || site.runs().len() >= 2);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(site.runs().len(), 2);
    site.put("p.toml", "[quota.api]\nsettings = { overall = { every = '1h', burst = 3 } }");
    assert!(process.wait().success());
    assert_eq!(site.summary(), ["a listed", "b listed", "c listed"]);
}
