//! Why there is no result.

use std::path::PathBuf;
use std::time::Duration;

use paceline::config::ConfigError;

use crate::view::words::{exact, number};

/// Why a scenario could not be loaded, or run to its end. An unmet expectation is no error: see
/// [`Report::passed`](crate::Report::passed).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file has a mistake, at the place that the error names.
    #[error(transparent)]
    File(#[from] ConfigError),
    /// The controller refused something that the scenario gave it, such as endpoints that a policy cannot hold.
    #[error("at {}: {problem}", exact(*at))]
    #[non_exhaustive]
    Refused {
        /// When, on the virtual clock.
        at: Duration,
        /// What it said.
        problem: String,
    },
    /// Shorten the duration, or slow the loop that makes so many runs.
    #[error("stopped at {} after {} runs, which is the limit; simulate a shorter time", exact(*at), number(*limit))]
    #[non_exhaustive]
    TooManyRuns {
        /// When, on the virtual clock.
        at: Duration,
        /// The most runs that one simulation makes.
        limit: u64,
    },
    /// A trace cannot be replayed.
    #[error("cannot replay {}: {problem}", path.display())]
    #[non_exhaustive]
    Trace {
        /// The trace.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The caller's function for runs asked to stop.
    #[error("the simulation was stopped")]
    Stopped,
}
