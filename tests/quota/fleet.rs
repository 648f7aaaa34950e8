//! `paceline run --take` in several processes, against a server that counts their calls.

use std::io::Write;
use std::ops::Range;
use std::process::{ChildStdin, Command};
use std::time::Duration;

use paceline_test_support::{Process, in_repository, wait_for, wait_until};
use tempfile::TempDir;

use crate::support::{SECOND, assert_says, bucket, busiest, table};
use crate::upstream::{Call, Upstream};
use crate::valkey::Valkey;

/// The default.
const WORKERS: usize = 4;

struct Member {
    process: Process,
    input: Option<ChildStdin>,
    _folder: TempDir,
}

impl Member {
    fn send(&mut self, keys: Range<usize>) {
        let lines: String = keys.map(|key| format!("{key}\n")).collect();
        // It may have refused to start.
        let _ = self.input.as_mut().unwrap().write_all(lines.as_bytes());
    }
}

fn member(policy_file: &str, url: &str, keys: usize, adjust: impl FnOnce(&mut Command)) -> Member {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("paceline.toml"), policy_file).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.args("run --config paceline.toml --stdin --once --take api --http".split(' ')).arg(url);
    adjust(command.current_dir(&folder));
    let mut process = Process::start(&mut command);
    let mut member = Member { input: Some(process.take_input()), process, _folder: folder };
    member.send(0..keys);
    member
}

fn fleet(policy_file: &str, upstream: &Upstream) -> [Member; 3] {
    ["a", "b", "c"].map(|name| member(policy_file, &upstream.url(name), 3000, |_| {}))
}

fn fifty_a_second(valkey: &Valkey) -> String {
    table("api", "window", "count = 50, per = '1s', margin = '1s'") + &valkey.store()
}

fn times(calls: &[Call]) -> Vec<Duration> {
    calls.iter().map(|call| call.at).collect()
}

/// Waits for `count` calls in a row, from now on, of which each of `names` made at least half of an even
/// share. Their rate depends on the machine, so it is only printed: the library's own tests hold a fleet to
/// 90% of its allowance in virtual time.
fn wait_for_fair_calls(upstream: &Upstream, count: usize, names: &[&str]) {
    let began = upstream.now();
    let (shares, took) = wait_for("a fair stretch of calls", || {
        let calls = upstream.calls_since(began);
        let [before, calls @ ..] = &calls[calls.len().checked_sub(count + 1)?..] else { return None };
        let share = |name: &&str| calls.iter().filter(|call| call.from == *name).count();
        let shares: Vec<_> = names.iter().map(share).collect();
        let fair = shares.iter().all(|share| share * names.len() * 2 >= count);
        fair.then(|| (shares, calls[count - 1].at - before.at))
    });
    println!("{shares:?} calls, {:.1} a second", count as f64 / took.as_secs_f64());
}

#[test]
fn three_processes_share_fifty_a_second_and_two_go_on_when_one_is_killed() {
    let (valkey, upstream) = (Valkey::start(), Upstream::start());
    let [_a, _b, mut c] = fleet(&fifty_a_second(&valkey), &upstream);
    wait_for_fair_calls(&upstream, 200, &["a", "b", "c"]);
    c.process.kill();
    wait_for_fair_calls(&upstream, 200, &["a", "b"]);

    let mut calls = upstream.calls_since(Duration::ZERO);
    assert!(calls.len() as u64 <= 50 * (upstream.now().as_secs() + 1));
    // Its last calls may never have been reported, and then count from their start and not their arrival.
    for _ in 0..WORKERS {
        calls.remove(calls.iter().rposition(|call| call.from == "c").unwrap());
    }
    assert!(busiest(&times(&calls), SECOND) <= 50);
}

#[test]
fn processes_take_turns_at_a_bucket_that_holds_almost_nothing() {
    let (valkey, upstream) = (Valkey::start(), Upstream::start());
    let _fleet = fleet(&(bucket("api", "50ms", 2) + &valkey.store()), &upstream);
    wait_for_fair_calls(&upstream, 60, &["a", "b", "c"]);
    let calls = upstream.calls_since(Duration::ZERO);
    assert!(calls.len() as u128 <= 2 + upstream.now().as_millis() / 50);
}

#[test]
fn nothing_goes_out_while_valkey_is_down_and_the_bound_holds_when_it_comes_back_empty() {
    let (mut valkey, upstream) = (Valkey::start(), Upstream::start());
    // Longer than the outage, so that a fresh budget would show.
    let policy_file = table("api", "window", "count = 60, per = '8s'") + &valkey.store();
    let mut fleet = ["a", "b", "c"].map(|name| member(&policy_file, &upstream.url(name), 20, |_| {}));
    let calls = || upstream.calls_since(Duration::ZERO);
    wait_until("the budget to be used", || calls().len() == 60);
    valkey.kill();
    for member in &mut fleet {
        member.send(20..40);
        member.process.wait_for_log("onnection refused");
    }
    assert_eq!(calls().len(), 60);

    valkey.start_again();
    wait_until("the next budget to be used", || calls().len() == 120);
    // A second less than the window, since the first call took some time to arrive.
    assert!(calls()[60].at >= calls()[0].at + SECOND * 7, "{:?}", calls()[60]);
}

#[test]
fn each_process_keeps_to_its_local_share_while_valkey_is_down() {
    let (mut valkey, upstream) = (Valkey::start(), Upstream::start());
    let share = "fallback = { policy = 'window', settings = { count = 10, per = '1s', margin = '1s' } }\n";
    let fleet = fleet(&(fifty_a_second(&valkey) + share), &upstream);
    wait_for_fair_calls(&upstream, 200, &["a", "b", "c"]);
    let logged: Vec<_> = fleet.iter().map(|member| member.process.log().len()).collect();
    valkey.kill();
    for (member, before) in fleet.iter().zip(logged) {
        wait_until("the outage to be noticed", || member.process.log()[before..].contains("local share"));
    }
    std::thread::sleep(SECOND);
    let down = upstream.now();
    wait_for_fair_calls(&upstream, 90, &["a", "b", "c"]);
    assert!(busiest(&times(&upstream.calls_since(down)), SECOND) <= 30);

    valkey.start_again();
    fleet.iter().for_each(|member| member.process.wait_for_log("store is back"));
    std::thread::sleep(SECOND);
    let back = upstream.now();
    wait_for_fair_calls(&upstream, 200, &["a", "b", "c"]);
    assert!(busiest(&times(&upstream.calls_since(back)), SECOND) <= 50);
    assert!(busiest(&times(&upstream.calls_since(Duration::ZERO)), SECOND) <= 50 + 30);
}

#[test]
fn tls_needs_a_trusted_certificate_and_the_password_shows_in_no_log() {
    let (valkey, upstream) = (Valkey::with_tls("s3cret/pass"), Upstream::start());
    let start = |password: &str, trusts: bool| {
        let store = format!("store = 'rediss://:{password}@127.0.0.1:{}'\n", valkey.port);
        member(&(bucket("api", "1ms", 5) + &store), &upstream.url("a"), 3, |command| {
            command.env("RUST_LOG", "debug");
            if trusts {
                command.env("SSL_CERT_FILE", valkey.folder.path().join("ca.pem"));
            }
        })
    };
    let (stranger, mistaken) = (start("s3cret%2Fpass", false), start("s3cret-typo", true));
    stranger.process.wait_for_log("certificate");
    mistaken.process.wait_for_log("WRONGPASS");
    assert!(upstream.calls_since(Duration::ZERO).is_empty());

    let mut trusting = start("s3cret%2Fpass", true);
    trusting.input = None;
    assert!(trusting.process.wait().success());
    assert_eq!(upstream.calls_since(Duration::ZERO).len(), 3);
    for member in [stranger, mistaken, trusting] {
        assert!(!member.process.log().contains("s3cret"));
    }
}

#[test]
fn a_server_that_repeats_the_password_does_not_get_it_into_the_log() {
    let (valkey, upstream) = (Valkey::with(&["--rename-command", "AUTH", ""]), Upstream::start());
    let store = format!("store = 'redis://:s3cret@127.0.0.1:{}'\n", valkey.port);
    let member = member(&(bucket("api", "1ms", 5) + &store), &upstream.url("a"), 1, |_| {});
    member.process.wait_for_log("takes are refused");
    assert!(!member.process.log().contains("s3cret"));
}

#[test]
fn a_take_that_names_no_quota_is_refused_at_the_start() {
    let upstream = Upstream::start();
    let mut member = member(&bucket("dns", "1s", 1), &upstream.url("a"), 1, |_| {});
    assert_eq!(member.process.wait().code(), Some(2));
    assert_says(member.process.log(), "[quota.api]");
}

#[test]
fn a_password_comes_from_the_environment_or_a_file_and_the_manuals_acl_is_enough() {
    let (valkey, upstream) = (Valkey::start(), Upstream::start());
    let manual = std::fs::read_to_string(in_repository("docs/quotas.md")).unwrap();
    let acl = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    valkey.command::<()>(&acl.replace("PASSWORD", "s3cret"));
    let file = valkey.folder.path().join("password");
    std::fs::write(&file, "\u{feff}s3cret\r\n").unwrap();

    let policy_file =
        bucket("api", "1ms", 5) + &format!("store = 'redis://paceline@127.0.0.1:{}/3'", valkey.port);
    for variables in [
        &[("PACELINE_STORE_PASSWORD", "s3cret")][..],
        &[
            ("PACELINE_STORE_API_PASSWORD_FILE", file.to_str().unwrap()),
            ("PACELINE_STORE_PASSWORD", "another's"),
        ],
    ] {
        let mut member = member(&policy_file, &upstream.url("a"), 3, |command| {
            command.envs(variables.iter().copied());
        });
        member.input = None;
        assert!(member.process.wait().success());
        assert!(!member.process.log().contains("WARN"), "{}", member.process.log());
    }
    assert_eq!(upstream.calls_since(Duration::ZERO).len(), 6);

    let lost = member(&policy_file, &upstream.url("a"), 1, |command| {
        command.env("PACELINE_STORE_PASSWORD_FILE", "no-such-file");
    });
    lost.process.wait_for_log("cannot read no-such-file, which PACELINE_STORE_PASSWORD_FILE names");
}

#[test]
fn calls_made_just_before_a_sigkill_count_after_it_under_the_same_policy_or_another() {
    let (upstream, folder) = (Upstream::start(), TempDir::new().unwrap());
    let window = table("api", "window", "count = 5, per = '1h'");
    for (policy_file, keys, total) in [(&window, 3, 3), (&window, 10, 5), (&bucket("api", "1h", 6), 10, 6)] {
        let mut member = member(policy_file, &upstream.url("a"), keys, |command| {
            command.arg("--state").arg(folder.path().join("state"));
        });
        wait_until("the calls", || upstream.calls_since(Duration::ZERO).len() >= total);
        if keys > total {
            member.process.wait_for_log("in line for its quotas");
        }
        member.process.kill();
        assert_eq!(upstream.calls_since(Duration::ZERO).len(), total);
    }
}
