//! `--dir`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use paceline_test_support::Process;

use crate::site::{PACELINE, Site};

#[test]
fn each_change_to_a_file_has_its_cause() {
    let site = Site::new("");
    site.write("files/deep/er/old", "one");
    let _process = site.start("--dir files");
    site.wait_for_cause("deep/er/old", "listed");
    site.put("files/a", "one");
    site.wait_for_cause("a", "created");
    site.put("files/a", "two");
    site.wait_for_cause("a", "changed");
    site.make_executable("files/a");
    site.wait_for_cause("a", "metadata");
    site.rename("files/a", "files/deep/b");
    site.wait_for_cause("a", "deleted");
    site.wait_for_cause("deep/b", "created");
    assert_eq!(site.runs().len(), 6, "{:?}", site.summary());
    site.write("files/deep/er/old", "two");
    site.wait_for_cause("deep/er/old", "changed");
}

#[test]
fn a_folder_that_moves_takes_its_files_and_its_watch_along() {
    let site = Site::new("");
    site.write("outside/sub/a", "one");
    site.write("files/in.txt", "");
    let _process = site.start("--dir files");
    site.wait_for_cause("in.txt", "listed");
    site.rename("outside", "files/in");
    site.wait_for_cause("in/sub/a", "created");
    site.rename("files/in", "files/on");
    site.wait_for_cause("in/sub/a", "deleted");
    site.wait_for_cause("on/sub/a", "created");
    site.put("files/on/sub/a", "two");
    site.wait_for_cause("on/sub/a", "changed");
    site.rename("files/on", "outside");
    site.wait_for_cause("on/sub/a", "deleted");
    assert_eq!(site.runs().len(), 6, "{:?}", site.summary());
}

#[test]
fn no_file_of_a_burst_of_new_folders_is_missed() {
    let site = Site::new("");
    let process = site.start("--dir files");
    process.wait_for_log("listed");
    let names: Vec<_> = (0..60).map(|n| format!("{}/{}/{n}", n % 20, n % 3)).collect();
    names.iter().for_each(|name| site.write(format!("files/{name}"), ""));
    names.iter().for_each(|name| site.wait_for_cause(name, "created"));
}

#[test]
fn a_folder_that_is_moved_away_is_an_error_and_no_deletion() {
    let site = Site::new("");
    site.write("files/a", "");
    let mut process = site.start("--dir files");
    site.wait_for_runs("a", 1);
    site.rename("files", "elsewhere");
    assert_eq!(process.wait().code(), Some(2));
    assert!(process.log().contains("the folder is gone"));
    assert_eq!(site.summary(), ["a listed"]);
}

#[test]
fn only_files_with_utf8_names_are_keys_and_another_name_is_reported() {
    let site = Site::new("");
    site.write("files/a", "");
    site.write(Path::new("files").join(OsStr::from_bytes(b"caf\xe9")), "");
    symlink("a", site.path("files/link")).unwrap();
    symlink("nowhere", site.path("files/dangling")).unwrap();
    symlink(".", site.path("files/loop")).unwrap();
    let (code, log) = site.finish("--dir files --once", "");
    assert_eq!(code, 2);
    assert!(log.contains(r#"caf\xE9": its name is not UTF-8"#), "{log}");
    assert_eq!(site.summary(), ["a listed", "link listed"]);
}

#[test]
fn its_own_files_in_the_folder_are_no_keys() {
    let site = Site::new("");
    site.write("files/p.toml", "workers = 1");
    site.write("files/state", "paceline state\n\x01\0\0\0damaged, so that it is set aside");
    site.write("files/state.txt", "");
    File::create(site.path("files/log")).unwrap();
    let run = site.command("--dir files --config files/p.toml --state ./files/state --record files/trace");
    let mut logging = std::process::Command::new("sh");
    logging.args(["-c", r#"exec "$@" 2>>files/log"#, "sh", PACELINE]).args(run.get_args());
    for (round, name) in ["a", "b"].into_iter().enumerate() {
        let mut process = Process::start(logging.current_dir(site.path("")));
        site.wait_for_runs("state.txt", round + 1);
        site.put("files/p.toml", "workers = 2");
        site.put(format!("files/{name}"), "");
        site.wait_for_runs(name, 1);
        assert!(process.terminate().success());
    }
    let keys: Vec<_> = site.runs().into_iter().map(|run| run.key).collect();
    assert!(keys.iter().all(|key| ["a", "b", "state.txt"].contains(&key.as_str())), "{keys:?}");
    assert!(fs::metadata(site.path("files/trace")).unwrap().len() > 0);
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_controller_does_not_wake() {
    let site = Site::new("cat files/a p.toml");
    site.write("files/a", "");
    site.write("p.toml", "workers = 1");
    let process = site.start("--dir files --config p.toml --state state");
    site.wait_for_runs("a", 1);
    let switches = || -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
        let status = threads
            .map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).unwrap_or_default());
        status
            .flat_map(|it| {
                it.lines().filter(|line| line.contains("ctxt")).map(String::from).collect::<Vec<_>>()
            })
            .collect()
    };
    paceline_test_support::wait_until("two seconds in which no thread runs", || {
        let before = switches();
        site.read("p.toml");
        site.read("files/a");
        std::thread::sleep(std::time::Duration::from_secs(2));
        switches() == before
    });
}

#[test]
fn the_files_of_git_and_of_editors_are_no_keys() {
    let site = Site::new("");
    for name in [".git/HEAD", "sub/.git", ".a.swp", ".gitignore"] {
        site.write(format!("files/{name}"), "");
    }
    let _process = site.start("--dir files");
    site.wait_for_runs(".gitignore", 1);
    for name in [".git/index", "a~", "sub/#a#", "last"] {
        site.put(format!("files/{name}"), "");
    }
    site.wait_for_runs("last", 1);
    assert_eq!(site.summary(), [".gitignore listed", "last created"]);
}

#[test]
fn an_edit_to_a_large_file_is_seen_though_its_size_and_time_stay() {
    let site = Site::new("");
    site.write("files/large", vec![0; 2 << 20]);
    let _process = site.start("--dir files");
    site.wait_for_runs("large", 1);
    let mut file = File::options().write(true).open(site.path("files/large")).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    std::io::Write::write_all(&mut file, b"1").and_then(|()| file.set_modified(time)).unwrap();
    site.wait_for_cause("large", "changed");
}

#[test]
fn a_folder_that_cannot_be_watched_says_so_and_is_read_until_it_can() {
    let site = Site::new("");
    // Nothing can watch a path that is longer than the system allows.
    let deep = vec!["d".repeat(200); 12].join("/");
    site.write(format!("files/deep/{deep}/file"), "");
    site.write(format!("more/{deep}/file"), "");
    site.rename("more", format!("files/deep/{deep}/more"));
    let port = paceline_test_support::free_port();
    let process = site.start(&format!("--dir files --admin {port}"));
    let status = || {
        let mut command = std::process::Command::new(PACELINE);
        command.args(["status", "--format", "json", "--admin", &port.to_string()]);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };
    process.wait_for_log("cannot watch");
    assert!(status().contains("cannot watch it"), "{}", status());
    site.put("files/a", "");
    site.wait_for_cause("a", "created");
    site.rename("files/deep", "deep");
    process.wait_for_log("watching");
    assert!(status().contains("controllers") && !status().contains("cannot watch it"), "{}", status());
}
