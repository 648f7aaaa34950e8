//! docs/examples/folder, as docs/run.md walks through it.

use std::process::Command;

use paceline_test_support::{Process, in_repository, wait_until};

use crate::site::{PACELINE, Site};

#[test]
fn the_example_backs_off_follows_its_policy_file_and_recovers() {
    let site = Site::new("");
    let example = in_repository("docs/examples/folder");
    assert!(Command::new("cp").arg("-R").arg(example).arg(site.path("folder")).status().unwrap().success());
    let mut process = Process::start(
        Command::new(site.path("folder/run")).env("PACELINE", PACELINE).env_remove("RUST_LOG"),
    );
    process.wait_for_log("deployed blog.conf");
    process.wait_for_log("deployed shop.conf");
    let failures = || process.log().matches("exit 1: the port is not a number").count();
    wait_until("a retry", || failures() >= 2);

    let shipped = site.read("folder/paceline.toml");
    site.write(
        "folder/paceline.toml",
        shipped.replace(r#"base = "1s", max = "1m""#, r#"base = "50ms", max = "50ms""#),
    );
    // The shipped settings would take a quarter of an hour over this many.
    wait_until("quick retries", || failures() >= 20);

    site.write("folder/sites/wiki.conf", "port = 80\n");
    process.wait_for_log("deployed wiki.conf");
    std::fs::remove_file(site.path("folder/sites/blog.conf")).unwrap();
    process.wait_for_log("took down blog.conf");
    assert!(process.terminate().success());
}
