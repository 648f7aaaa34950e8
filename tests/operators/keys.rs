//! `top`, `explain`, `hold` and `release`.

use paceline_test_support::wait_until;
use serde_json::{Value, json};

use crate::guests::assert_says;
use crate::rig::{FAST, Rig, SLOW, assert_harmless};

#[test]
fn top_puts_first_a_hot_loop_that_never_fails() {
    let rig = Rig::start(SLOW);
    assert_says(&rig.text("top"), "no recent runs");
    rig.send(&["ok/quiet", "fail/once", "loop/hot"]);
    rig.wait_for_runs("loop/hot", 10);
    wait_until("all three to have ended", || rig.json("top")["controllers"][0]["keys"][2].is_object());

    let keys = rig.json("top -n 2")["controllers"][0]["keys"].take();
    let [hot, failing] = &keys.as_array().unwrap()[..] else { panic!("{keys}") };
    assert_eq!(
        [&hot["key"], &hot["why"], &hot["unsuccessful"]],
        [&json!("loop/hot"), &json!("timer"), &json!(0)]
    );
    assert!(hot["runs"].as_u64().unwrap() >= 9);
    assert_eq!([&failing["key"], &failing["cause"]], ["fail/once", "changed"]);
    assert_says(&rig.text("top"), "1 changed failed exit 1: no luck with fail/once");
}

#[test]
fn explain_says_what_a_key_waits_for_until_when_and_who_said_so() {
    let rig = Rig::start(&format!("workers = 1\n{SLOW}"));
    rig.send(&["ok/a", "fail/a", "later/a", "terminal/a", "throttled/a"]);
    rig.wait_for_status("/keys/backing_off", 2);
    rig.send(&["stuck/a", "ok/behind"]);
    for (key, waits_for, words) in [
        ("stuck/a", "run_to_end", "stuck/a is running"),
        ("ok/behind", "worker", "is due, and waits for a free worker"),
        ("ok/a", "event", "is idle until its next event"),
        ("fail/a", "timer", "waits for a retry that the backoff policy exponential set"),
        ("later/a", "timer", "waits for a timer that the backoff policy exponential set"),
        ("terminal/a", "event", "has given up"),
    ] {
        rig.wait_until_it_waits_for(key, waits_for);
        assert_says(&rig.text(&format!("explain {key}")), words);
    }
    rig.send(&["throttled/a"]);
    let floor = rig.wait_until_it_waits_for("throttled/a", "retry_after");
    assert!((6000.0..=7200.0).contains(&floor["seconds_left"].as_f64().unwrap()), "{floor}");

    let failing = rig.text("explain fail/a");
    for words in [" UTC, in ", "failures 1 in a row", "changed failed exit 1: no luck with fail/a"] {
        assert_says(&failing, words);
    }
    rig.try_to("explain never/seen").fails(1, "the key \"never/seen\" is not known");
}

#[test]
fn explain_names_the_dedup_limit_or_quota_that_keeps_a_key_back() {
    for (policies, options, waits_for, words) in [
        ("[dedup]\nsettings = { quiet = \"1h\" }", "", "plan", "the dedup policy on-change planned"),
        (
            "[limit]\nsettings = { per_group = { every = \"1h\" } }",
            "",
            "group_limit",
            "its group \"ok\" by the limit policy rate",
        ),
        (
            "[quota.api]\npolicy = \"rate\"\nsettings = { overall = { every = \"1h\" } }",
            "--take api",
            "quota",
            "in line for quota api: api is paused by the policy ",
        ),
    ] {
        let rig = Rig::start_in(crate::rig::Terminal::at(""), &format!("workers = 1\n{policies}"), options);
        rig.send(&["ok/first", "ok/second"]);
        rig.wait_until_it_waits_for("ok/second", waits_for);
        assert_says(&rig.text("explain ok/second"), words);
    }
}

#[test]
fn a_hold_stops_the_keys_that_match_and_a_release_runs_them() {
    let rig = Rig::start(FAST);
    rig.send(&["fail/a", "fail/deep/b", "loop/clock"]);
    rig.wait_for_status("/keys/total", 3);
    assert_says(&rig.text("hold fail/* --for 1h"), "It matches 2 keys now");
    rig.send(&["fail/new"]);
    let keys = ["fail/a", "fail/deep/b", "fail/new"];
    for key in keys {
        assert_eq!(rig.wait_until_it_waits_for(key, "hold")["decided_by"], "fail/*");
    }
    let held = keys.map(|key| rig.runs(key));
    rig.wait_for_runs("loop/clock", rig.runs("loop/clock") + 20);
    assert_eq!((keys.map(|key| rig.runs(key)), held[2]), (held, 0));
    assert_says(&rig.text("status"), "HELD fail/* for ");

    assert_says(&rig.text("release fail/new"), "1 key due now");
    rig.wait_for_runs("fail/new", 3);
    assert_eq!(rig.runs("fail/a"), held[0]);

    assert_eq!(rig.json("release fail/*"), json!({ "controller": "paceline", "glob": "fail/*", "keys": 3 }));
    rig.wait_for_runs("fail/a", held[0] + 1);
    assert_eq!(rig.status()["holds"], json!([]));
}

#[test]
fn a_hold_ends_by_itself_and_says_when_it_was_cut_short_or_matches_nothing() {
    let rig = Rig::start("max_delay = \"2s\"");
    let said = rig.text("hold ok/* --for 1h");
    for words in ["Holding ok/* for 2s", "max_delay", "NO KEY"] {
        assert_says(&said, words);
    }
    rig.send(&["ok/a"]);
    rig.wait_for_runs("ok/a", 1);
    assert_eq!(rig.status()["holds"], json!([]));
}

#[test]
fn keys_and_errors_stay_text() {
    let rig = Rig::start(SLOW);
    let key = "fail/\x1b[2J\u{9b}31m\u{202e}\"&?#%2F+é\nsecond";
    rig.send(&[&json!({ "key": key }).to_string()]);
    rig.wait_until_it_waits_for(key, "timer");
    rig.text("hold \x1b]0;title\x07 --for 1h");

    for command in ["top".into(), format!("explain {key}"), "status".into(), "release \x1b*".into()] {
        let text = rig.try_to(&command).ok();
        assert_harmless(&text);
        assert_says(&text, r"\u{1b}");
        assert_harmless(&rig.try_to(&format!("{command} --format json")).ok());
    }
    assert_eq!(rig.json(&format!("explain {key}"))["controllers"][0]["key"], Value::from(key));
    assert_harmless(&rig.try_to("explain \x1b[2J\nother").fails(1, r"\u{1b}[2J\nother"));
    // What the reconciler itself prints is passed on as it is.
    rig.process.log().lines().filter(|line| !line.starts_with("no luck with")).for_each(assert_harmless);
    assert!(!rig.get("/metrics").1.contains("fail/"));
}

#[test]
fn the_longest_key_can_be_explained() {
    let rig = Rig::start(SLOW);
    let key = "é".repeat(2048);
    rig.send(&[&key]);
    rig.wait_for_runs(&key, 1);
    assert_says(&rig.text(&format!("explain {key}")), &key);
    rig.try_to(&format!("explain {key}x")).fails(2, "no key is longer than 4096 bytes");
}
