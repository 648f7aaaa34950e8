//! What an operator is told about a bad setting.

use std::collections::BTreeMap;

use paceline_policy::{Backoff, Context, Finished, Priority, Span, Timer, testing};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Deserialize, JsonSchema)]
struct Sample {
    /// The first delay.
    step: Span,
    #[serde(default)]
    count: u32,
    #[serde(default)]
    tiers: BTreeMap<String, Tier>,
    #[serde(skip)]
    _state: u64,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct Tier {
    priority: Priority,
}

impl Backoff for Sample {
    fn after_run(&self, _: &Finished, _: &mut Context) -> Option<Timer> {
        None
    }
}

#[test]
fn settings_arrive_typed() {
    let json = r#"{ "step": "1h5.25s", "count": 3, "tiers": { "gold": { "priority": "high" } } }"#;
    let sample: Sample = testing::backoff(json).unwrap();
    assert_eq!((sample.step, sample.count), (Span::from_millis(3_605_250), 3));
    assert_eq!(sample.tiers["gold"].priority, Priority::High);
}

#[test]
fn months_and_years_are_neither_read_nor_written() {
    for step in ["1M", "1h30M", "2 months", "1y"] {
        let error = testing::backoff::<Sample>(&json!({ "step": step }).to_string()).unwrap_err();
        assert!(error.contains("`step`") && error.contains(r#"a minute is "1m""#), "{error}");
    }
    for step in ["400d", "45d 1h 5ms", "0s"] {
        let sample: Sample = testing::backoff(&json!({ "step": step }).to_string()).unwrap();
        assert_eq!(sample.step.to_string(), step);
    }
}

#[test]
fn an_error_names_the_setting_and_what_would_be_valid() {
    let duration = r#"`step`: expected a duration with a unit, in quotes, such as "250ms", "5s" or "1h30m""#;
    let count = "`count`: expected a whole number from 0 to 4294967295";
    for (json, error) in [
        ("{}", "the setting `step` is required"),
        (r#"{ "stpe": "1s" }"#, "unknown setting `stpe`; the valid ones are `step`, `count`, `tiers`"),
        (r#"{ "_state": 1 }"#, "unknown setting `_state`; the valid ones are `step`, `count`, `tiers`"),
        (r#"{ "step": 5 }"#, &format!("{duration}, not the number 5")),
        (r#"{ "step": 0.5 }"#, &format!("{duration}, not a number with a decimal point")),
        (r#"{ "step": "5" }"#, &format!(r#"{duration}, not "5""#)),
        (r#"{ "step": "-5s" }"#, &format!(r#"{duration}, not "-5s""#)),
        (r#"{ "count": -1 }"#, &format!("{count}, not the number -1")),
        (r#"{ "count": [1] }"#, &format!("{count}, not a list")),
        (r#"{ "tiers": { "gold": "high" } }"#, r#"`tiers.gold`: expected a table, not "high""#),
        (
            r#"{ "tiers": { "gold": { "prio": 1 } } }"#,
            "`tiers.gold`: unknown setting `prio`; the valid ones are `priority`",
        ),
        (
            r#"{ "tiers": { "gold": { "priority": "top" } } }"#,
            "`tiers.gold.priority`: unknown value `top`; the valid ones are `low`, `normal`, `high`",
        ),
    ] {
        assert_eq!(testing::backoff::<Sample>(json).unwrap_err(), error);
    }
}

#[test]
fn the_schema_has_descriptions_and_defaults_but_no_state() {
    let schema: Value = serde_json::from_str(&paceline_policy::__private::schema::<Sample>()).unwrap();
    let properties = schema["properties"].as_object().unwrap();
    assert_eq!(properties.keys().collect::<Vec<_>>(), ["count", "step", "tiers"]);
    assert_eq!(properties["step"]["description"], "The first delay.");
    assert_eq!(properties["count"]["default"], 0);
    assert_eq!(schema["required"], json!(["step"]));
}
