//! `apply`, its dry run, `rollback`, and how they stand to the watched file.

use std::fs;

use paceline::policy::Policy;
use serde_json::{Value, json};

use crate::guests::assert_says;
use crate::rig::{FAST, Rig, SLOW, Terminal};

#[test]
fn a_dry_run_counts_the_timers_that_would_move_and_apply_moves_them() {
    let rig = Rig::start(SLOW);
    rig.send(&["fail/a", "fail/b", "fail/c", "ok/d"]);
    rig.wait_for_status("/keys/backing_off", 3);
    rig.write("eager.toml", "[backoff]\nsettings = { base = \"1ms\" }");
    rig.write("slower.toml", SLOW.replace("1h", "5h"));

    let slower = rig.json("apply slower.toml --dry-run")["effects"].take();
    assert_eq!([&slower["sooner"], &slower["later"], &slower["fall_due"]], [0, 3, 0]);
    let eager = rig.text("apply eager.toml --dry-run");
    assert_says(&eager, "would move 3 timers: 3 sooner, 0 later\nwould fall due 3 keys at once");
    assert_says(&rig.text("apply paceline.toml --dry-run"), "would change nothing");
    assert_eq!((rig.status()["swaps"].take(), rig.runs("fail/a")), (json!(0), 1));

    assert_says(&rig.text("apply eager.toml"), "Applied eager.toml");
    ["fail/a", "fail/b", "fail/c"].iter().for_each(|key| rig.wait_for_runs(key, 2));
}

#[test]
fn apply_lists_what_went_back_to_its_default_and_hides_passwords() {
    let (_socket, store) = crate::rig::closed_port();
    let quota = format!("[quota.api]\npolicy = \"rate\"\nstore = \"redis://:hunter2@{store}\"");
    let rig = Rig::start(&format!("workers = 9\ntimeout = \"90s\"\n{SLOW}{quota}"));
    assert!(!rig.json("status").to_string().contains("hunter2"));
    rig.write("partial.toml", SLOW);

    let differences = rig.json("apply partial.toml")["differences"].take();
    let settings: Vec<_> = differences.as_array().unwrap().iter().map(|of| &of["setting"]).collect();
    assert_eq!(settings, ["quota.api", "quota.api.store", "timeout", "workers"]);
    assert_eq!(differences[2], json!({ "setting": "timeout", "from": "1m 30s", "to": null }));
    assert!(!differences.to_string().contains("hunter2"));
    assert_says(&rig.text("rollback"), "workers from none\nto 9");
}

#[test]
fn a_wasm_file_travels_with_the_policy_file_and_a_rebuilt_one_is_told_apart() {
    let rig = Rig::start(SLOW);
    let elsewhere = Terminal::at(&rig.address);
    let [first, second] = ["fast-slow", "client-go"].map(|name| Policy::standard(name).unwrap());
    elsewhere.write("own.toml", "\u{feff}[backoff]\r\npolicy = \"./own.wasm\"\r\n");
    elsewhere.write("own.wasm", first.bytes());
    elsewhere.text("apply own.toml");
    assert_eq!(rig.status()["slots"][2]["policies"][0]["digest"], first.digest());
    assert_says(
        &rig.text("status"),
        &format!("backoff fast-slow (./own.wasm) 0.1.0 {}", &first.digest()[7..19]),
    );

    elsewhere.write("own.wasm", second.bytes());
    assert_says(&elsewhere.text("apply own.toml"), &format!("to ./own.wasm ({})", &second.digest()[..19]));
    assert_says(&elsewhere.text("apply own.toml"), "changes nothing");
}

#[test]
fn the_latest_change_wins_and_a_restart_goes_back_to_the_file() {
    let mut rig = Rig::start("workers = 1");
    let in_force = |status: Value| (status["workers"].clone(), status["last_change"]["kind"].clone());
    rig.write("urgent.toml", "workers = 2");
    rig.text("apply urgent.toml");
    assert_eq!(in_force(rig.status()), (json!(2), json!("apply")));
    assert_says(&rig.text("status"), "in force until paceline.toml next changes or the process restarts");

    rig.write("paceline.toml", "workers = \"many\"");
    assert_eq!(in_force(rig.wait_for_status("/rejections", 1)), (json!(2), json!("apply")));
    assert_says(&rig.text("status"), "REJECTED paceline.toml");

    rig.write("paceline.toml", "workers = 3");
    assert_eq!(in_force(rig.wait_for_status("/workers", 3)).0, json!(3));
    rig.wait_for_status("/last_change/kind", "file");
    assert_says(&rig.text("status"), "rollback would bring back the earlier urgent.toml");

    for workers in [2, 1] {
        rig.text("rollback");
        assert_eq!(in_force(rig.status()), (json!(workers), json!("rollback")));
    }
    rig.try_to("rollback").fails(1, "there is no earlier change to roll back");

    let file = fs::read_to_string(rig.path("paceline.toml")).unwrap();
    assert!(rig.process.terminate().success());
    let restarted = Rig::start_in(rig.terminal, &file, "");
    assert_eq!(in_force(restarted.status()), (json!(3), json!("start")));
}

#[test]
fn a_change_keeps_holds_and_failure_counts() {
    let rig = Rig::start(FAST);
    rig.send(&["fail/a"]);
    rig.wait_for_runs("fail/a", 3);
    rig.text("hold fail/* --for 5h");
    let failures = rig.wait_until_it_waits_for("fail/a", "hold")["failures"].take();
    rig.write("slow.toml", SLOW);
    for change in ["apply slow.toml", "rollback"] {
        rig.text(change);
        let key = rig.explain("fail/a");
        assert_eq!([&key["waits_for"], &key["failures"]], [&json!("hold"), &failures], "after {change}");
    }
}
