//! `[[expect]]` tables, checked as the runs pass.

use std::fmt::Write;
use std::time::Duration;

use paceline::Outcome;
use paceline::internals::Printable;

use super::world::Selection;
use crate::Run;
use crate::view::words::{counted, exact, number};

/// Starts this close are equal, so that a third of a second can be written down.
const TOLERANCE: Duration = Duration::from_micros(1);
const STARTS_SHOWN: usize = 12;

#[derive(Clone, Debug)]
pub struct Expectation {
    pub line: usize,
    pub runs: Selection,
    pub outcome: Option<Outcome>,
    pub endpoint: Option<String>,
    pub starts: Option<Vec<Duration>>,
    pub min_runs: u64,
    pub max_runs: u64,
}

pub struct Progress<'a> {
    wanted: &'a Expectation,
    runs: u64,
    first_starts: Vec<Duration>,
    /// The first start that is not the one wanted, and how many came before it.
    stray: Option<(usize, Duration)>,
}

impl<'a> Progress<'a> {
    pub fn new(wanted: &'a Expectation) -> Self {
        Self { wanted, runs: 0, first_starts: Vec::new(), stray: None }
    }

    pub fn see(&mut self, run: &Run) {
        let wanted = self.wanted;
        let counts = wanted.outcome.is_none_or(|outcome| outcome == run.outcome)
            && wanted.endpoint.as_ref().is_none_or(|endpoint| Some(endpoint.as_str()) == run.endpoint())
            && wanted.runs.holds(&run.key, run.start);
        if !counts {
            return;
        }
        let index = self.runs as usize;
        if let (Some(starts), None) = (&wanted.starts, self.stray)
            && starts.get(index).is_none_or(|start| start.abs_diff(run.start) > TOLERANCE)
        {
            self.stray = Some((index, run.start));
        }
        if index < STARTS_SHOWN {
            self.first_starts.push(run.start);
        }
        self.runs += 1;
    }

    /// What is wrong, once all runs have been seen.
    pub fn complaint(&self) -> Option<String> {
        let (wanted, got) = (self.wanted, number(self.runs));
        let wrong_start = wanted.starts.as_ref().and_then(|starts| match self.stray {
            Some((index, at)) => Some(match starts.get(index) {
                Some(start) => format!(
                    "expected run {} at {}, but it started at {}",
                    index + 1,
                    exact(*start),
                    exact(at)
                ),
                None => {
                    format!("expected {}, but another started at {}", counted(index as u64, "run"), exact(at))
                }
            }),
            None => starts.get(self.runs as usize).map(|start| {
                format!("expected run {} at {}, but it never started", self.runs + 1, exact(*start))
            }),
        });
        let problem = wrong_start.or_else(|| {
            let (bound, runs) = match self.runs {
                runs if runs < wanted.min_runs => ("at least", wanted.min_runs),
                runs if runs > wanted.max_runs => ("at most", wanted.max_runs),
                _ => return None,
            };
            let bound = if wanted.min_runs == wanted.max_runs { "exactly" } else { bound };
            Some(format!("expected {bound} {}, but got {got}", counted(runs, "run")))
        })?;
        Some(format!("line {}, {}: {problem}{}", wanted.line, wanted.subject(), self.starts_seen()))
    }

    fn starts_seen(&self) -> String {
        let starts = self.first_starts.iter().copied().map(exact).collect::<Vec<_>>().join(", ");
        match self.runs - self.first_starts.len() as u64 {
            _ if self.runs == 0 => String::new(),
            0 => format!(". The starts were {starts}"),
            more => format!(". The starts were {starts} and {} more", number(more)),
        }
    }
}

impl Expectation {
    fn subject(&self) -> String {
        let mut text = self.outcome.map_or("runs".into(), |outcome| format!("{outcome} runs"));
        let clauses = [
            ("of", self.runs.keys.as_ref().map(|keys| keys.as_str().to_owned())),
            ("on", self.endpoint.clone()),
            ("from", Some(self.runs.from).filter(|from| !from.is_zero()).map(exact)),
            ("before", self.runs.until.map(exact)),
        ];
        for (word, value) in clauses {
            if let Some(value) = value {
                let _ = write!(text, " {word} {}", Printable(&value));
            }
        }
        if text == "runs" { "all runs".into() } else { text }
    }
}
