//! What becomes of commands when paceline gets SIGKILL.

use std::fs;
use std::process::Command;

use paceline_test_support::{Process, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use crate::site::{PACELINE, Site, is_alive};

/// Notes which processes of earlier runs are alive, and then starts a child, one with an empty environment, and
/// one outside its group.
const SCRIPT: &str = r#"for pid in $(cat pids); do grep -qs . "/proc/$pid/cmdline" && echo "$pid" >>survivors; done
    [ ! -s pids ] || exit 0
    sleep 120 & child=$!; env -i sleep 120 & bare=$!; setsid sleep 120 &
    echo $$ $child $bare $! >>pids; wait"#;

/// The controller's name is the test's own, or another test's process would do the killing.
fn start(site: &Site) -> (Process, String) {
    site.write("pids", "");
    site.write("files/a", "");
    let options = format!("--dir files --name {}", fastrand::u64(..));
    let process = site.start(&options);
    wait_until("the command", || site.read("pids").ends_with('\n'));
    (process, options)
}

fn watchdog_of(process: &Process) -> Pid {
    wait_for("the watchdog", || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
        let children = threads.flat_map(|thread| fs::read_to_string(thread.unwrap().path().join("children")));
        let is_watchdog = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains("\0watchdog\0"))
        };
        Pid::from_raw(String::from_iter(children).split_whitespace().find(is_watchdog)?.parse().ok()?)
    })
}

#[test]
fn all_processes_of_a_run_die_with_paceline_even_after_its_first_watchdog_has() {
    let site = Site::new(SCRIPT);
    let (mut process, _) = start(&site);
    let first = watchdog_of(&process);
    kill_process(first, Signal::KILL).unwrap();
    wait_until("another watchdog", || watchdog_of(&process) != first);
    process.kill();
    wait_until("the run to die", || !site.read("pids").split_whitespace().any(is_alive));
}

#[test]
fn without_the_watchdog_the_next_process_kills_them_before_its_first_run() {
    let site = Site::new(SCRIPT);
    let (mut process, options) = start(&site);
    // Stopped, it cannot start another watchdog.
    process.signal(Signal::STOP);
    kill_process(watchdog_of(&process), Signal::KILL).unwrap();
    process.kill();
    assert!(site.read("pids").split_whitespace().all(is_alive));
    let (code, log) = site.finish(&format!("{options} --once"), "");
    assert_eq!((code, site.runs().len()), (0, 2), "{log}");
    assert_eq!(site.read("survivors"), "");
}

#[test]
fn the_commands_of_a_live_process_are_left_alone() {
    let site = Site::new(SCRIPT);
    let (_process, options) = start(&site);
    assert_eq!(site.finish(&format!("{options} --once"), "").0, 0);
    assert_eq!(site.read("survivors").lines().count(), 4);
}

#[test]
fn what_a_finished_run_left_in_the_background_is_left_alone() {
    let site = Site::new("(while [ -e files ]; do sleep 0.1; done) & echo $! >pid");
    site.write("files/a", "");
    let mut process = site.start("--dir files");
    process.wait_for_log("succeeded");
    let watchdog = watchdog_of(&process).to_string();
    process.kill();
    wait_until("the watchdog to end", || !is_alive(&watchdog));
    assert!(is_alive(site.read("pid").trim()));
}

#[test]
fn the_next_process_kills_a_group_that_shows_no_run_id_with_or_without_its_leader() {
    for has_leader in [true, false] {
        let site = Site::new(
            r#"[ -s pids ] || exec env -i PATH="$PATH" sh -c 'sleep 120 & echo $$ $! >pids; wait'"#,
        );
        let (mut process, options) = start(&site);
        process.signal(Signal::STOP);
        kill_process(watchdog_of(&process), Signal::KILL).unwrap();
        process.kill();
        let pids = site.read("pids");
        let (leader, child) = pids.trim().split_once(' ').unwrap();
        if !has_leader {
            kill_process(Pid::from_raw(leader.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
        assert!(is_alive(child));
        assert_eq!(site.finish(&format!("{options} --once"), "").0, 0);
        assert!(!is_alive(leader) && !is_alive(child));
    }
}

#[test]
fn the_watchdog_is_restarted_after_the_executable_was_removed() {
    let site = Site::new("");
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let installed = folder.path().join("paceline");
    fs::hard_link(PACELINE, &installed).unwrap();
    let mut command = Command::new(&installed);
    let mut process =
        Process::start(command.current_dir(site.path("")).args(site.command("--dir files").get_args()));
    let first = watchdog_of(&process);
    fs::remove_file(installed).unwrap();
    kill_process(first, Signal::KILL).unwrap();
    wait_until("another watchdog", || watchdog_of(&process) != first);
    assert!(process.terminate().success());
}
