use std::collections::BTreeMap;
use std::time::Duration;

use paceline::config::Config;
use paceline::quota::{Quota, QuotaStatus, Quotas};

pub const SECOND: Duration = Duration::from_secs(1);

pub fn config(text: &str) -> Config {
    Config::parse("test.toml", text.as_bytes(), &BTreeMap::new()).unwrap()
}

pub fn quotas(policy_file: &str) -> Quotas {
    let quotas = Quotas::new();
    quotas.apply(&config(policy_file)).unwrap();
    quotas
}

/// A `[quota.NAME]` table.
pub fn table(name: &str, policy: &str, settings: &str) -> String {
    format!("[quota.{name}]\npolicy = '{policy}'\nsettings = {{ {settings} }}\n")
}

/// A quota with one token bucket for everything.
pub fn bucket(name: &str, every: &str, burst: u32) -> String {
    table(name, "rate", &format!("overall = {{ every = '{every}', burst = {burst} }}"))
}

pub fn api() -> Quota {
    Quota::named("api")
}

/// Of the first quota by name.
pub fn status(quotas: &Quotas) -> QuotaStatus {
    quotas.status().remove(0)
}

/// The most of `times` in any span of this length.
pub fn busiest(times: &[Duration], span: Duration) -> usize {
    let mut times = times.to_vec();
    times.sort();
    let from = |first: usize| times[first..].partition_point(|time| *time < times[first] + span);
    (0..times.len()).map(from).max().unwrap_or(0)
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

pub use paceline_test_support::rogue_guest as rogue;
