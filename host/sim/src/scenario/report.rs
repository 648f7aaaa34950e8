//! What came of a scenario.

use std::time::Duration;
use std::{fmt, io};

use serde_json::json;

use super::Scenario;
use crate::Run;
use crate::driver::Finale;
use crate::view::words::{counted, exact, policies};
use crate::view::{Side, Verdict, View, json};

/// What came of a scenario. It displays as `paceline simulate` prints it.
#[derive(Clone, Debug)]
pub struct Report {
    name: String,
    policies: String,
    duration: Duration,
    seed: u64,
    finale: Finale,
    first_runs: Vec<Run>,
    expectations: usize,
    unmet: Vec<String>,
}

impl Report {
    pub(super) fn new(scenario: &Scenario, finale: Finale, first_runs: Vec<Run>, unmet: Vec<String>) -> Self {
        let stage = &scenario.stage;
        Self {
            name: scenario.name.clone(),
            policies: policies(&stage.config, stage.endpoints.is_some()),
            duration: stage.duration,
            seed: stage.seed,
            finale,
            first_runs,
            expectations: scenario.expectations.len(),
            unmet,
        }
    }

    /// Whether every `[[expect]]` table held.
    pub fn passed(&self) -> bool {
        self.unmet.is_empty()
    }

    /// A sentence for each `[[expect]]` table that did not hold.
    pub fn unmet(&self) -> &[String] {
        &self.unmet
    }

    /// A sentence for each thing that a controller would have survived and logged, such as a policy's faults.
    pub fn warnings(&self) -> &[String] {
        &self.finale.warnings
    }

    /// How many runs started, deferred ones included.
    pub fn runs(&self) -> u64 {
        self.finale.tally.runs.total()
    }

    /// One page with the rate over time and a timeline for each key. It loads nothing else.
    pub fn html(&self) -> String {
        self.view().html()
    }

    /// All of `--format json`, and the last line of `--format jsonl`.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn write_summary(&self, out: &mut impl io::Write) -> io::Result<()> {
        let mut summary = json::figures(&self.finale.tally);
        summary["duration"] = json!(json::seconds(self.duration));
        summary["seed"] = json!(self.seed);
        summary["expectations"] = json!(self.expectations);
        summary["unmet"] = json!(self.unmet);
        summary["warnings"] = json!(self.finale.warnings);
        json::write_summary(out, &summary)
    }

    fn view(&self) -> View<'_> {
        let tally = &self.finale.tally;
        let all = counted(self.expectations as u64, "expectation");
        let headline = match self.unmet.len() {
            0 => format!("ok: {all} met"),
            unmet => format!("FAILED: {unmet} of {all} not met"),
        };
        let (events, keys) = (counted(tally.events, "event"), counted(tally.keys.len() as u64, "key"));
        View {
            title: self.name.clone(),
            facts: format!("{} simulated, {events} on {keys}, seed {}", exact(self.duration), self.seed),
            recorded: None,
            sides: vec![Side { letter: "", about: self.policies.clone(), tally }],
            first_runs: &self.first_runs,
            warnings: self.finale.warnings.clone(),
            assumptions: &[],
            verdict: (self.expectations > 0).then(|| Verdict { headline, unmet: self.unmet.clone() }),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(out)
    }
}
