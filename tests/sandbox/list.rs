//! `paceline list`.

use std::path::Path;

use paceline::policy::internals::standard_names;
use serde_json::Value;

use crate::check::paceline;
use crate::guests::assert_says;

fn list(args: &[&str]) -> (i32, String) {
    paceline(Path::new("/"), &[&["list"], args].concat())
}

#[test]
fn it_shows_every_standard_policy_with_its_settings() {
    let (code, text) = list(&[]);
    let headings = text.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let names: Vec<_> = headings.map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!((code, names), (0, standard_names().map(|(name, _)| name).collect()));
    assert_says(&text, "per_key.burst");
    let base = text.lines().find(|line| line.trim_start().starts_with("base ")).unwrap();
    assert_eq!(base.split_whitespace().take(3).collect::<Vec<_>>(), ["base", "duration", r#""5ms""#]);
}

#[test]
fn it_lists_one_slot_as_json_with_the_schemas() {
    let policies: Value = serde_json::from_str(&list(&["--slot", "dedup", "--format", "json"]).1).unwrap();
    let names: Vec<_> = policies.as_array().unwrap().iter().map(|policy| &policy["name"]).collect();
    assert_eq!(names, ["on-change", "immediate"]);
    assert!(policies[0]["schema"]["properties"]["quiet"].is_object());
}

#[test]
fn an_unknown_name_exits_2() {
    let (code, text) = list(&["rate", "windwo"]);
    assert_eq!(code, 2);
    assert_says(&text, r#"did you mean "window"?"#);
}
