//! One simulated run.

use std::time::Duration;

use arcstr::ArcStr;
use paceline::{Cause, Outcome, Why};
use smol_str::SmolStr;

/// One run of the reconciler. Times count from the start of the scenario.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub(crate) key: SmolStr,
    pub(crate) start: Duration,
    pub(crate) end: Duration,
    pub(crate) outcome: Outcome,
    /// A trace has none of these three.
    pub(crate) why: Option<Why>,
    pub(crate) cause: Option<Cause>,
    pub(crate) failures: Option<u32>,
    pub(crate) endpoint: Option<SmolStr>,
    pub(crate) error: Option<ArcStr>,
}

impl Run {
    /// The key that it reconciled.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// When it started.
    pub fn start(&self) -> Duration {
        self.start
    }

    /// When it ended, which may be after the scenario did.
    pub fn end(&self) -> Duration {
        self.end
    }

    /// How it went.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The cause of the most urgent event that it served; none for a timer.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// The key's unsuccessful runs in a row before it.
    pub fn failures(&self) -> u32 {
        // Only a recorded run lacks it, and a scenario has none of those.
        self.failures.unwrap_or_default()
    }

    /// The address that it picked, if the scenario has endpoints.
    pub fn endpoint(&self) -> Option<&str> {
        self.endpoint.as_deref()
    }

    /// The error that it ended with.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}
