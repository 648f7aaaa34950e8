//! A scenario file, and what running it shows.

mod endpoints;
mod expect;
mod load;
mod report;
mod schema;
mod world;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use expect::{Expectation, Progress};
use paceline::config::internals::Document;
pub use report::Report;
use world::{Cast, Rule, Series};

use crate::driver::{self, Stage};
use crate::{Error, Run};

/// Enough to see a pattern, and few enough for one screen.
const FIRST_RUNS: usize = 20;

/// Policies, the traffic that they meet, and what should come of it.
#[derive(Clone, Debug)]
pub struct Scenario {
    name: String,
    stage: Stage,
    events: Vec<Series>,
    rules: Vec<Rule>,
    expectations: Vec<Expectation>,
}

impl Scenario {
    /// Reads a scenario and compiles its policies. Paths in it are relative to the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Ok(load::scenario(file_name(path), Document::read(path)?)?)
    }

    /// As [`Scenario::load`], for a scenario that names no `.wasm` file.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_with(text, &BTreeMap::new())
    }

    /// As [`Scenario::parse`], with the bytes of each `.wasm` path that the scenario names.
    pub fn parse_with(text: &str, files: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        Ok(load::scenario("scenario".into(), Document::parse("scenario", text.as_bytes(), files)?)?)
    }

    /// Replaces the file's seed, from which all jitter and random picks follow.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.stage.seed = seed;
        self
    }

    /// How long it lasts on the virtual clock.
    pub fn duration(&self) -> Duration {
        self.stage.duration
    }

    /// Runs it to its end.
    pub fn run(&self) -> Result<Report, Error> {
        self.run_with(|_| ControlFlow::Continue(()))
    }

    /// Runs it, and shows `on_run` every run in the order of their starts. A break ends it with
    /// [`Error::Stopped`].
    pub fn run_with(&self, mut on_run: impl FnMut(&Run) -> ControlFlow<()>) -> Result<Report, Error> {
        let mut progress: Vec<_> = self.expectations.iter().map(Progress::new).collect();
        let mut first_runs = Vec::new();
        let result = driver::drive(&self.stage, Cast::new(&self.events, &self.rules), &mut |run| {
            progress.iter_mut().for_each(|progress| progress.see(run));
            if first_runs.len() < FIRST_RUNS {
                first_runs.push(run.clone());
            }
            on_run(run)
        })?;
        let unmet = progress.iter().filter_map(Progress::complaint).collect();
        Ok(Report::new(self, result, first_runs, unmet))
    }
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).display().to_string()
}
