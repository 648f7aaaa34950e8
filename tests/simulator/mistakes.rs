//! A mistake in a scenario is refused with its place and its cause.

use paceline_sim::Scenario;

/// `line` is the second line of the file.
#[track_caller]
fn assert_refused(line: &str, at: &str, cause: &str) {
    let error = Scenario::parse(&format!("duration = \"1m\"\n{line}")).unwrap_err().to_string();
    let place = format!("scenario:2:{}: ", line.find(at).unwrap() + 1);
    assert!(error.starts_with(&place) && error.contains(cause), "wanted {place}…{cause}, got {error}");
}

#[test]
fn a_typo_names_what_would_be_valid() {
    assert_refused("event = []", "event", "did you mean `events`");
    assert_refused(r#"events = [{ key = "a", cause = "made" }]"#, r#""made"#, "`created`");
    assert_refused(r#"reconciler = [{ take = "1s" }]"#, "take", "`takes`");
    assert_refused(r#"actions = [{ at = "1s", swap.retry = {} }]"#, "retry", "`backoff`");
    assert_refused(
        r#"actions = [{ at = "1s", swap.backoff = { settings = { bsae = "1s" } } }]"#,
        "bsae",
        "base",
    );
    assert_refused(r#"reconciler = [{ calls = [{ quota = "dns" }] }]"#, r#""dns"#, r#"no quota "dns""#);
    assert_refused(r#"expect = [{ endpoint = "x", max_runs = 0 }]"#, r#""x"#, "no endpoint has the address");
    assert_refused(r#"reconciler = [{ keys = "a[" }]"#, r#""a["#, "unclosed");
}

#[test]
fn a_time_needs_a_unit() {
    assert_refused(r#"events = [{ key = "a", cause = "created", at = 5 }]"#, "5", r#"such as "5s""#);
    assert_refused(r#"events = [{ key = "a", cause = "created", at = ["1s", 5] }]"#, "5", r#"such as "5s""#);
    assert_refused(r#"expect = [{ starts = ["soon"] }]"#, r#""soon"#, "not a duration");
    assert_refused("start_time = 2026-03-02T09:00:00", "2026", "with its offset");
}

#[test]
fn a_table_that_could_do_nothing_is_refused() {
    assert_refused(r#"expect = [{ keys = "a" }]"#, "{", "needs `starts`");
    assert_refused("expect = [{ min_runs = 3, max_runs = 2 }]", "2", "less than `min_runs`");
    assert_refused(r#"reconciler = [{ from = "9s", until = "5s" }]"#, r#""5s"#, "before `from`");
    assert_refused(r#"reconciler = [{ outcome = "deferred" }]"#, r#""def"#, "only a quota defers");
    assert_refused(r#"actions = [{ at = "1s" }]"#, "{", "an action needs");
    assert_refused(
        r#"events = [{ key = "a", cause = "created", every = "1s" }]"#,
        r#""1s"#,
        "needs a `count`",
    );
    assert_refused(r#"endpoints = [{ address = "a", weight = 0 }]"#, r#""a""#, "weight 0");
    assert_refused(r#"endpoints = [{ address = "a" }, { address = 'a' }]"#, "'a'", "two members");
}

#[test]
fn sizes_past_their_limits_are_refused_before_any_work() {
    let events = |key: &str, count: &str| {
        format!(r#"events = [{{ key = "{key}", cause = "created", count = {count} }}]"#)
    };
    assert_refused(&events("a", "9000000000000000000"), "9", "the limit is 20,000,000");
    assert_refused(&events(&("k".repeat(4095) + "{n}"), "11"), r#""k"#, "the limit is 4,096");
    assert_refused(r#"reconciler = [{ takes = "90000d" }]"#, r#""9"#, "the limit is 36500d");
    assert_refused(
        &format!("reconciler = [{}{{ }}]", "{},".repeat(10_000)),
        "{ }",
        "the limit is 10,000 tables",
    );
}

#[test]
fn a_scenario_needs_a_duration() {
    for (text, cause) in [("", "needs a `duration`"), ("duration = \"0s\"", "longer than 0s")] {
        let error = Scenario::parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_start_time_is_text_or_a_toml_time() {
    for time in ["2026-03-02T09:00:00+01:00", "\"2026-03-02T08:00:00Z\""] {
        Scenario::parse(&format!("duration = \"1s\"\nstart_time = {time}")).unwrap();
    }
}
