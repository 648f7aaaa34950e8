//! Trying a policy safely: as a shadow, and with a rollback if it keeps faulting.

use std::fs;

use serde_json::{Value, json};

use crate::guests::{ROGUE_FILE, assert_says};
use crate::rig::{FAST, Rig, SLOW, Terminal, assert_harmless};

const PANICS: &str = "policy = \"./rogue.wasm\"\nsettings = { mode = \"panic\" }\n";
const QUOTA: &str = "[quota.api]\npolicy = \"rate\"\n";

fn with_rogue(policies: &str, options: &str) -> Rig {
    let terminal = Terminal::at("");
    fs::copy(&*ROGUE_FILE, terminal.path("rogue.wasm")).unwrap();
    Rig::start_in(terminal, policies, options)
}

/// Sends `count` keys, and gives them.
fn send_many(rig: &Rig, group: &str, count: usize) -> Vec<String> {
    let keys: Vec<_> = (0..count).map(|number| format!("{group}/{number}")).collect();
    rig.send(&keys.iter().map(String::as_str).collect::<Vec<_>>());
    keys
}

fn counts(shadow: &Value) -> [u64; 5] {
    ["agreed", "sooner", "later", "other", "unanswered"]
        .map(|way| shadow["comparison"][way].as_u64().unwrap())
}

#[test]
fn shadows_are_asked_the_same_and_summed_up_and_never_obeyed() {
    let shadows = "[shadow.dedup]\npolicy = \"on-change\"\nsettings = { quiet = \"1h\" }\n\
                   [shadow.limit]\npolicy = \"rate\"\nsettings = { overall = { every = \"1h\", burst = 2 } }\n\
                   [shadow.backoff]\npolicy = \"exponential\"\nsettings = { base = \"1ms\", jitter = 0 }\n";
    let rig = Rig::start(&format!("{SLOW}{shadows}"));
    rig.send(&["fail/a", "fail/b", "fail/c", "ok/d", "ok/e"]);
    let status = rig.wait_for_status("/slots/2/shadow/comparison/asked", 5);

    let [dedup, limit, backoff] = [0, 1, 2].map(|slot| counts(&status["slots"][slot]["shadow"]));
    assert_eq!((dedup, limit, backoff), ([0, 0, 5, 0, 0], [2, 0, 3, 0, 0], [2, 3, 0, 0, 0]));
    assert!(rig.explain("fail/a")["seconds_left"].as_f64().unwrap() > 2000.0);
    assert_eq!(["fail/a", "ok/e"].map(|key| rig.runs(key)), [1, 1]);

    let text = rig.text("status");
    for words in [
        "shadow backoff agreed on 2 of 5: 3 sooner",
        "\"run in 1ms\" in place of \"run in ",
        "shadow limit rate",
    ] {
        assert_says(&text, words);
    }
    assert_eq!(
        rig.metric(r#"paceline_shadow_answers_total{owner="paceline",slot="limit",verdict="later"}"#),
        3.0
    );
}

#[test]
fn a_shadow_keeps_memos_of_its_own() {
    // The rogue's delay is a millisecond for each decision that its memo has counted.
    let rogue = "policy = \"./rogue.wasm\"\n";
    let rig = with_rogue(
        &format!("[limit]\nsettings = {{ per_key = {{}} }}\n[backoff]\n{rogue}[shadow.backoff]\n{rogue}"),
        "",
    );
    rig.send(&["fail/a"]);
    rig.wait_for_runs("fail/a", 6);
    let [agreed, others @ ..] = counts(&rig.status()["slots"][2]["shadow"]);
    assert!(agreed >= 5);
    assert_eq!(others, [0; 4]);
}

#[test]
fn a_quota_has_a_shadow_too() {
    let shadow = "[shadow.quota.api]\npolicy = \"rate\"\nsettings = { overall = { every = \"1h\" } }\n";
    let rig = with_rogue(&format!("{QUOTA}{shadow}"), "--take api");
    send_many(&rig, "ok", 4).iter().for_each(|key| rig.wait_for_runs(key, 1));
    let text = rig.text("status");
    assert_says(&text, "takes 4 granted, 0 refused");
    assert_says(&text, "shadow quota agreed on 1 of 4: 3 later");
}

#[test]
fn a_shadow_that_faults_is_reported_and_harms_nothing() {
    let rig = with_rogue(SLOW, "");
    rig.write("trial.toml", format!("{SLOW}[shadow.backoff]\n{PANICS}"));
    rig.text("apply trial.toml");
    send_many(&rig, "fail", 8);
    rig.wait_for_status("/slots/2/shadow/comparison/unanswered", 8);
    rig.send(&["loop/clock"]);
    rig.wait_for_runs("loop/clock", 45);

    let status = rig.status();
    assert_eq!([&status["automatic_rollbacks"], &status["slots"][2]["policies"][0]["fallbacks"]], [0, 0]);
    let text = rig.try_to("status").ok();
    assert_harmless(&text);
    assert_says(&text, "shadow backoff: ./rogue.wasm");
    assert_says(&text, r"the rogue gives up \u{1b}[2J");
    assert_harmless(&rig.process.log());
    assert_harmless(&rig.get("/metrics").1);
}

#[test]
fn a_new_policy_that_keeps_faulting_is_rolled_back_in_any_slot_and_no_key_is_lost() {
    for table in ["dedup", "limit", "backoff", "quota.api"] {
        let rig = with_rogue(QUOTA, "--take api");
        let quota = if table == "quota.api" { "" } else { QUOTA };
        rig.write("broken.toml", format!("{quota}[{table}]\n{PANICS}"));
        rig.text("apply broken.toml");
        let keys = send_many(&rig, "ok", 12);

        let status = rig.wait_for_status("/automatic_rollbacks", 1);
        assert_eq!(
            [&status["last_change"]["kind"], &status["last_change"]["source"]],
            ["automatic_rollback", "paceline.toml"]
        );
        assert!(!rig.json("status").to_string().contains("\"name\":\"rogue\""), "{table}");
        keys.iter().for_each(|key| rig.wait_for_runs(key, 1));

        let text = rig.text("status");
        for words in
            ["AUTOMATIC ROLLBACK", "REJECTED broken.toml", "./rogue.wasm kept faulting", "the rogue gives up"]
        {
            assert_says(&text, words);
        }
        rig.process.wait_for_log("rolling back broken.toml");
        assert_eq!(rig.metric(r#"paceline_automatic_rollbacks_total{controller="paceline"}"#), 1.0);
    }
}

#[test]
fn a_change_to_the_watched_file_is_rolled_back_and_stays_so() {
    let rig = with_rogue(FAST, "");
    rig.write("paceline.toml", format!("[backoff]\n{PANICS}"));
    rig.wait_for_status("/swaps", 1);
    send_many(&rig, "fail", 8);
    rig.wait_for_status("/automatic_rollbacks", 1);

    // The fallback's timers go with the policy that made them necessary.
    rig.wait_for_runs("fail/0", 20);
    let status = rig.status();
    assert_eq!(
        [&status["swaps"], &status["slots"][2]["policies"][0]["name"]],
        [&json!(2), &json!("exponential")]
    );
}

#[test]
fn a_second_change_neither_ends_the_watch_on_a_new_policy_nor_takes_the_blame() {
    let rig = with_rogue("", "");
    rig.write("broken.toml", format!("[backoff]\n{PANICS}"));
    rig.write("more-workers.toml", format!("workers = 8\n[backoff]\n{PANICS}"));
    rig.text("apply broken.toml");
    rig.text("apply more-workers.toml");
    send_many(&rig, "ok", 12);
    let status = rig.wait_for_status("/automatic_rollbacks", 1);
    assert_eq!(status["last_rejection"]["source"], "broken.toml");
    rig.wait_for_status("/slots/2/policies/0/name", "exponential");
    rig.process.wait_for_log("rolling back broken.toml");
}

#[test]
fn a_policy_that_faults_for_a_few_keys_only_stays() {
    let rig = with_rogue("", "");
    let policy = "policy = \"./rogue.wasm\"\nsettings = { mode = \"panic\", only = \"ok/bad\" }";
    rig.write("picky.toml", format!("[backoff]\n{policy}"));
    rig.text("apply picky.toml");
    send_many(&rig, "ok/good", 30);
    rig.wait_for_status("/slots/2/policies/0/decisions", 30);
    for number in 0..6 {
        rig.send(&[&format!("ok/bad/{number}")]);
        rig.wait_for_status("/slots/2/policies/0/decisions", 31 + number);
    }
    // Nothing shows that the controller has looked at it, which it does four times a second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let status = rig.status();
    assert_eq!([&status["automatic_rollbacks"], &status["slots"][2]["policies"][0]["fallbacks"]], [0, 6]);
    assert_says(&rig.text("status"), "FAULT backoff: ./rogue.wasm");
    assert!(
        rig.metric(r#"paceline_policy_faults_total{owner="paceline",slot="backoff",role="active"}"#) >= 1.0
    );
}
