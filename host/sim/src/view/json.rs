//! The view for programs. Times are in seconds.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use paceline::{Cause, Outcome, Why};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Run;
use crate::tally::{OUTCOMES, Spread, Tally};

#[derive(Serialize)]
#[serde(tag = "type", rename = "run")]
struct RunLine<'a> {
    key: &'a str,
    start: f64,
    end: f64,
    outcome: Outcome,
    endpoint: Option<&'a str>,
    why: Option<Why>,
    cause: Option<Cause>,
    failures: Option<u32>,
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    side: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
struct SummaryLine<'a> {
    #[serde(flatten)]
    fields: &'a Value,
}

/// Writes one line for a run. `side` tells a replay's runs apart.
pub fn write_run(out: &mut impl Write, run: &Run, side: Option<&str>) -> io::Result<()> {
    let Run { outcome, why, cause, failures, .. } = *run;
    let (key, endpoint, error) = (run.key(), run.endpoint(), run.error());
    let (start, end) = (seconds(run.start), seconds(run.end));
    write_line(out, &RunLine { key, start, end, outcome, endpoint, why, cause, failures, error, side })
}

pub(crate) fn write_summary(out: &mut impl Write, fields: &Value) -> io::Result<()> {
    write_line(out, &SummaryLine { fields })
}

fn write_line(out: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}

pub(crate) fn figures(tally: &Tally) -> Value {
    let spread = |spread: &Spread| {
        let [median, p99, worst] = [50, 99, 100].map(|percent| spread.percentile(percent).map(seconds));
        json!({ "median": median, "p99": p99, "worst": worst })
    };
    json!({
        "events": tally.events,
        "keys": tally.keys.len(),
        "runs": tally.runs.total(),
        "outcomes": BTreeMap::from(OUTCOMES.map(|outcome| (outcome.as_str(), tally.runs.of(outcome)))),
        "peak_runs_per_second": tally.busiest_second.most,
        "calls": tally.calls(),
        "peak_calls_per_second": tally.busiest_second_of_calls.most,
        "quota_units": tally.calls_by_quota,
        "endpoints": tally.runs_by_endpoint,
        "wait": spread(&tally.waits),
        "recovery": spread(&tally.recoveries),
        "unserved_events": tally.unserved_events(),
        "failing_keys": tally.failing_keys(),
    })
}

/// One division, so that a time of whole milliseconds prints as such.
pub(crate) fn seconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e9
}
