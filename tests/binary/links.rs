//! `--dir` on symlinks: mounted ConfigMaps, git-sync's checkouts, and links to single files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use paceline_test_support::Process;

use crate::site::Site;

/// Updates the volume at `files` in the kubelet's steps.
fn project(site: &Site, revision: u32, files: &[(&str, &str)]) {
    let folder = |revision| format!("..2026_01_01_00_00_00.{revision}");
    for (name, content) in files {
        site.write(format!("files/{}/{name}", folder(revision)), content);
    }
    site.link("files/..data", &folder(revision));
    for (name, _) in files {
        let top = name.split('/').next().unwrap();
        if !site.path("files").join(top).is_symlink() {
            site.link(&format!("files/{top}"), &format!("..data/{top}"));
        }
    }
    for link in fs::read_dir(site.path("files")).unwrap().map(|entry| entry.unwrap().path()) {
        if !link.exists() {
            fs::remove_file(link).unwrap();
        }
    }
    if revision > 1 {
        fs::remove_dir_all(site.path("files").join(folder(revision - 1))).unwrap();
    }
}

#[track_caller]
fn expect(site: &Site, runs: &[&str]) {
    paceline_test_support::wait_until(&format!("{runs:?}"), || site.runs().len() >= runs.len());
    assert_eq!(site.take_summary(), runs);
}

#[test]
fn a_mounted_configmap_gives_its_own_names_and_runs_only_what_an_update_changes() {
    let site = Site::new("");
    let same = [("same", ""), ("sub/same", ""), ("p.toml", "")];
    project(
        &site,
        1,
        &[&same[..], &[("a", "1"), ("old", ""), ("sub/deep/b", "1"), ("sub/old", "")]].concat(),
    );
    let _process = site.start("--dir files --config files/p.toml");
    expect(
        &site,
        &["a listed", "old listed", "same listed", "sub/deep/b listed", "sub/old listed", "sub/same listed"],
    );
    project(&site, 2, &[&same[..], &[("a", "2"), ("new/c", ""), ("sub/deep/b", "2")]].concat());
    expect(&site, &["a changed", "new/c created", "old deleted", "sub/deep/b changed", "sub/old deleted"]);
    project(&site, 3, &[&same[..], &[("a", "2"), ("sub/deep/b", "3")]].concat());
    expect(&site, &["new/c deleted", "sub/deep/b changed"]);
}

#[test]
fn a_folder_inside_a_mounted_configmap_is_followed_too() {
    let site = Site::new("");
    project(&site, 1, &[("sub/a", "1")]);
    let _process = site.start("--dir files/sub");
    expect(&site, &["a listed"]);
    project(&site, 2, &[("sub/a", "2")]);
    expect(&site, &["a changed"]);
}

#[test]
fn a_link_to_a_checkout_is_followed_to_each_revision() {
    for (folder, prefix) in [("git/current", "app/"), ("git/current/app", ""), ("git", "current/app/")] {
        let site = Site::new("");
        let check_out = |revision: u32| {
            for (name, content) in [(".git", revision), ("app/edited", revision), ("app/same", 0)] {
                site.write(format!("git/.worktrees/{revision}/{name}"), content.to_string());
            }
            site.link("git/current", &format!(".worktrees/{revision}"));
        };
        check_out(1);
        let mut process = site.start(&format!("--dir {folder}"));
        expect(&site, &[&format!("{prefix}edited listed"), &format!("{prefix}same listed")]);
        for revision in 2..5 {
            check_out(revision);
            // The last of the old checkouts stays.
            if revision < 4 {
                fs::remove_dir_all(site.path(format!("git/.worktrees/{}", revision - 1))).unwrap();
            }
            expect(&site, &[&format!("{prefix}edited changed")]);
        }
        site.put("git/current/app/new", "");
        expect(&site, &[&format!("{prefix}new created")]);
        assert!(process.terminate().success());
    }
}

#[test]
fn a_link_to_the_folder_may_be_missing_for_a_moment() {
    let site = Site::new("");
    site.write("one/a", "1");
    site.write("two/a", "2");
    site.link("current", "one");
    let _process = site.start("--dir current");
    expect(&site, &["a listed"]);
    fs::remove_file(site.path("current")).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(300));
    site.link("current", "two");
    expect(&site, &["a changed"]);
}

#[test]
fn a_link_to_a_file_hears_of_its_target_wherever_that_is() {
    let site = Site::new("");
    site.write("files/near", "1");
    site.write("one/far", "1");
    site.write("two/far", "3");
    site.link("step", "one");
    site.link("files/to-near", "near");
    site.link("files/to-far", "../step/far");
    site.link("files/to-later", "../later/on/file");
    let _process = site.start("--dir files");
    expect(&site, &["near listed", "to-far listed", "to-near listed"]);
    site.put("files/near", "2");
    expect(&site, &["near changed", "to-near changed"]);
    site.put("one/far", "2");
    expect(&site, &["to-far changed"]);
    site.link("step", "two");
    expect(&site, &["to-far changed"]);
    site.make_executable("two/far");
    expect(&site, &["to-far metadata"]);
    fs::remove_dir_all(site.path("two")).unwrap();
    expect(&site, &["to-far deleted"]);
    fs::create_dir_all(site.path("later/on")).unwrap();
    site.put("later/on/file", "");
    expect(&site, &["to-later created"]);
}

#[test]
fn links_through_a_folder_that_may_not_be_read_are_followed_and_are_no_failure() {
    let site = Site::new("");
    site.write("private/far", "1");
    site.write("two/b", "");
    site.link("files/to-far", "../private/far");
    site.link("private/current", "../files");
    let set_mode = |mode| fs::set_permissions(site.path("private"), Permissions::from_mode(mode)).unwrap();
    set_mode(0o311);
    // Root reads any folder, unless it gives up its capabilities.
    let is_root = rustix::process::geteuid().is_root();
    let launcher: &[&str] =
        if is_root { &["setpriv", "--bounding-set=-all", "--inh-caps=-all"] } else { &["env"] };
    let process = Process::start(&mut site.command_under(launcher, "--dir private/current"));
    expect(&site, &["to-far listed"]);
    site.put("private/far", "2");
    expect(&site, &["to-far changed"]);
    site.link("private/current", "../two");
    expect(&site, &["b created", "to-far deleted"]);
    set_mode(0o755);
    assert!(!process.log().contains("cannot watch"));
}
