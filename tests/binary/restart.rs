//! Signals, and `--state`.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use paceline::State;
use paceline_test_support::{Process, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use crate::site::{Site, backoff, finish, gaps};

const RUN: &str = "--config p.toml --dir files --state state";

#[test]
fn a_backoff_resumes_after_a_kill() {
    let site = Site::new(r#"[ "$PACELINE_KEY" != a ]"#);
    site.write("files/a", "");
    site.write(
        "p.toml",
        "[backoff]\npolicy = 'fast-slow'\nsettings = { fast = '1ms', fast_attempts = 2, slow = '1h' }",
    );
    let mut process = site.start(RUN);
    let third = site.wait_for_runs("a", 3)[2].at;
    wait_until("the third failure to be logged", || process.log().matches("exit 1").count() == 3);
    site.put("files/b", "");
    wait_until("a state that was saved since", || {
        fs::read(site.path("state")).is_ok_and(|bytes| State::from_bytes(&bytes).unwrap().len() == 2)
    });
    process.kill();

    site.write("files/c", "");
    let _process = site.start(RUN);
    site.wait_for_runs("c", 1);
    assert_eq!(site.runs_of("a").len(), 3);

    // A shorter wait is counted from the failure before the kill, and goes on with its count.
    site.put(
        "p.toml",
        "[backoff]\npolicy = 'fast-slow'\nsettings = { fast = '1ms', fast_attempts = 2, slow = '2s' }",
    );
    let fourth = &site.wait_for_runs("a", 4)[3];
    assert_eq!(fourth.failures, 3);
    assert!(fourth.at - third >= Duration::from_secs(2));
}

#[test]
fn sigterm_lets_the_run_finish_and_its_timer_fires_after_the_restart() {
    let site = Site::new("until [ -e go ]; do sleep 0.05; done; echo >>finished; exit 1");
    site.write("files/a", "");
    site.write("p.toml", backoff(r#"base = "3s", jitter = 0"#));
    let mut process = site.start(RUN);
    site.wait_for_runs("a", 1);
    kill_process(Pid::from_raw(process.id() as i32).unwrap(), Signal::TERM).unwrap();
    process.wait_for_log("stopping");
    site.write("go", "");
    assert!(process.wait().success());
    assert_eq!(site.read("finished"), "\n");

    let _process = site.start(RUN);
    let runs = site.wait_for_runs("a", 2);
    assert_eq!(runs[1].failures, 1);
    assert!(gaps(&runs)[0] >= Duration::from_secs(3));
}

#[test]
fn sighup_stops_as_sigterm_does_though_the_log_can_no_longer_be_written() {
    let site = Site::new("until [ -e go ] || [ ! -e files ]; do sleep 0.05; done; exit 1");
    site.write("files/a", "");
    site.write("p.toml", backoff("base = '1h', max = '1h'"));
    let launcher = ["sh", "-c", r#"exec env --default-signal=HUP "$@" 2>/dev/full"#, "sh"];
    let mut process = Process::start(&mut site.command_under(&launcher, RUN));
    site.wait_for_runs("a", 1);
    kill_process(Pid::from_raw(process.id() as i32).unwrap(), Signal::HUP).unwrap();
    site.write("go", "");
    assert_eq!(process.wait().code(), Some(0));

    site.write("p.toml", backoff("base = '1ms', max = '1ms'"));
    let _process = site.start(RUN);
    assert_eq!(site.wait_for_runs("a", 2)[1].failures, 1);
}

#[test]
fn under_nohup_sighup_stops_nothing() {
    let site = Site::new("");
    site.write("files/a", "");
    let process = Process::start(&mut site.command_under(&["nohup"], "--dir files"));
    site.wait_for_runs("a", 1);
    kill_process(Pid::from_raw(process.id() as i32).unwrap(), Signal::HUP).unwrap();
    site.put("files/b", "");
    site.wait_for_runs("b", 1);
    assert!(!process.log().contains("stopping"));
}

#[test]
fn a_second_ctrl_c_kills_the_run() {
    let site = Site::new("echo $$ >pid; exec sleep 600");
    site.write("files/a", "");
    let mut process = site.start("--dir files");
    wait_until("the run", || site.read("pid").ends_with('\n'));
    let interrupt = |id: u32| kill_process(Pid::from_raw(id as i32).unwrap(), Signal::INT).unwrap();
    interrupt(process.id());
    process.wait_for_log("stopping");
    interrupt(process.id());
    assert_eq!(process.wait().code(), Some(130));
    // A zombie has no command line.
    let command_line = format!("/proc/{}/cmdline", site.read("pid").trim());
    wait_until("the command to die", || fs::read(&command_line).unwrap_or_default().is_empty());
}

#[test]
fn what_happened_to_the_files_while_it_was_down_arrives_with_its_cause() {
    let site = Site::new("");
    for name in ["same", "edited", "removed"] {
        site.write(format!("files/{name}"), "one");
    }
    assert_eq!(site.finish("--dir files --state state --once", "").0, 0);
    fs::remove_file(site.path("runs")).unwrap();
    site.put("files/same", "one");
    site.write("files/edited", "two");
    site.write("files/new", "one");
    fs::remove_file(site.path("files/removed")).unwrap();
    assert_eq!(site.finish("--dir files --state state --once", "").0, 0);
    assert_eq!(site.summary(), ["edited changed", "new listed", "removed deleted", "same listed"]);
}

#[test]
fn what_cannot_be_read_at_the_start_is_not_deleted_and_hides_no_other_removal() {
    let site = Site::new("");
    ["files/hidden/a", "files/removed"].iter().for_each(|name| site.write(name, "one"));
    assert_eq!(site.finish(ONCE, "").0, 0);
    site.take_summary();
    fs::remove_file(site.path("files/removed")).unwrap();
    // A loop, since root can read any folder.
    fs::remove_dir_all(site.path("files/hidden")).unwrap();
    site.link("files/hidden", "hidden");
    assert_eq!(site.finish(ONCE, "").0, 2);
    assert_eq!(site.summary(), ["removed deleted"]);
}

#[test]
fn a_file_that_returns_unchanged_runs_although_its_deletion_gave_up() {
    let site = Site::new(GIVE_UP);
    site.write("files/a", "one");
    assert_eq!(site.finish(ONCE, "").0, 1);
    site.rename("files/a", "a");
    assert_eq!(site.finish(ONCE, "").0, 1);
    site.rename("a", "files/a");
    assert_eq!(site.finish(ONCE, "").0, 1);
    assert_eq!(Vec::from_iter(site.runs().iter().map(|run| &run.cause)), ["listed", "deleted", "changed"]);
}

const ONCE: &str = "--dir files --state state --once";
const GIVE_UP: &str = r#"echo '{"outcome":"terminal"}'"#;
const LARGE: usize = 2 << 20;

/// As `cp -p` and `rsync -t` leave a file.
fn write_with_time(site: &Site, name: &str, content: impl AsRef<[u8]>, seconds: u64) {
    site.write(name, content);
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    File::open(site.path(name)).unwrap().set_modified(time).unwrap();
}

#[test]
fn a_key_that_gave_up_hears_of_a_new_mode_or_content_whatever_the_size_and_time() {
    let site = Site::new(GIVE_UP);
    for name in ["same", "edited", "mode"] {
        write_with_time(&site, &format!("files/{name}"), vec![b'a'; LARGE], 1000);
    }
    assert_eq!(site.finish(ONCE, "").0, 1);
    site.take_summary();
    write_with_time(&site, "files/same", vec![b'a'; LARGE], 2000);
    write_with_time(&site, "files/edited", [vec![b'a'; LARGE - 1], vec![b'b']].concat(), 1000);
    site.make_executable("files/mode");
    assert_eq!(site.finish(ONCE, "").0, 1);
    assert_eq!(site.take_summary(), ["edited changed", "mode metadata"]);
    assert_eq!(site.finish(ONCE, "").0, 1);
    assert_eq!(site.take_summary(), [""; 0]);
}

#[test]
fn the_versions_in_format_1_read_as_edits_only_after_an_edit() {
    // The state is of these files, each of which had succeeded.
    let site = Site::new("");
    site.write("state", include_bytes!("format-1.state"));
    write_with_time(&site, "files/small", "one", 1000);
    write_with_time(&site, "files/large", vec![b'a'; LARGE], 1000);
    write_with_time(&site, "files/edited", vec![b'b'; LARGE], 2000);
    assert_eq!(site.finish(ONCE, "").0, 0);
    assert_eq!(site.take_summary(), ["edited changed", "large listed", "small listed"]);
    for (byte, seconds, cause) in [(b'a', 3000, "listed"), (b'b', 3000, "changed")] {
        write_with_time(&site, "files/large", vec![byte; LARGE], seconds);
        assert_eq!(site.finish(ONCE, "").0, 0);
        assert_eq!(site.take_summary(), ["edited listed", &format!("large {cause}"), "small listed"]);
    }
}

#[test]
fn a_key_that_gave_up_hears_of_new_labels_on_standard_input() {
    let site = Site::new(GIVE_UP);
    for (tier, runs) in [("gold", &["a listed"][..]), ("gold", &[]), ("tin", &["a metadata"])] {
        let line = format!(r#"{{"key":"a","cause":"listed","labels":{{"tier":"{tier}"}}}}"#);
        assert_eq!(site.finish("--stdin --state state --once", line).0, 1);
        assert_eq!(site.take_summary(), runs);
    }
}

#[test]
fn a_key_that_gave_up_runs_again_when_its_script_is_mended() {
    let site = Site::new("");
    site.write("files/a", "");
    let run = || finish(&mut site.bare(&format!("{ONCE} -- sh script")), "").0;
    site.write("script", format!("echo >>count; {GIVE_UP}"));
    assert_eq!((run(), run(), site.read("count").len()), (1, 1, 1));
    site.write("script", "echo >>count");
    assert_eq!((run(), site.read("count").len()), (0, 2));
}

#[test]
fn a_saved_key_with_an_ignored_name_is_deleted_only_if_its_file_is_gone() {
    let site = Site::new("[ $PACELINE_CAUSE = deleted ] || echo '{\"outcome\":\"terminal\"}'");
    assert_eq!(site.finish("--stdin --state state --once", "notes~\n.git/config\nremoved~").0, 1);
    site.take_summary();
    ["files/notes~", "files/.git/config"].iter().for_each(|name| site.write(name, ""));
    assert_eq!(site.finish(ONCE, "").0, 0);
    assert_eq!(site.summary(), ["removed~ deleted"]);
    assert_eq!(State::from_bytes(&fs::read(site.path("state")).unwrap()).unwrap().len(), 0);
}
