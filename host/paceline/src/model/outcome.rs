use std::fmt;

use serde::{Deserialize, Serialize};

/// How a run, or a call under a quota, went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The work is done.
    Succeeded,
    /// Not an error, but not done either. It backs off like a failure.
    Waiting,
    /// An error that a retry may cure.
    Failed,
    /// The other side asked us to slow down.
    Throttled,
    /// Retrying cannot help until the object changes.
    Terminal,
    /// A quota turned the run away. It is no failure, and no policy hears of it.
    Deferred,
    /// The run was cut short, by an event in `cancel_on` or the loss of its shard. It is no failure, and no
    /// policy hears of it.
    Cancelled,
}

impl Outcome {
    /// The name that files, logs and metrics use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::Throttled => "throttled",
            Self::Terminal => "terminal",
            Self::Deferred => "deferred",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether the work came to a result, good or bad. Otherwise it is still owed.
    pub fn is_conclusive(self) -> bool {
        !matches!(self, Self::Deferred | Self::Cancelled)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}
