//! The vocabulary that the slots share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::record;
use crate::{Instant, Span};

/// The place in a controller that a policy fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Slot {
    /// Decides on events.
    Dedup,
    /// Decides on starts.
    Limit,
    /// Decides on outgoing calls. The key is the call's subject.
    Quota,
    /// Sets timers.
    Backoff,
    /// Picks endpoints.
    Balance,
}

/// What a memo or a pause applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// One object, or one subject of a quota.
    Key,
    /// The tenant that the key belongs to.
    Group,
    /// Everything.
    All,
}

/// Why an event arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// The object was there when the source started.
    Listed,
    /// The object is new.
    Created,
    /// What the object asks for changed.
    Changed,
    /// Its labels or annotations changed.
    Metadata,
    /// Only its status changed.
    Status,
    /// Something that it owns or refers to changed.
    Related,
    /// Nothing changed: the source goes over everything now and then.
    Resync,
    /// The object is gone.
    Deleted,
}

/// Which of the keys that are due goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// After the others, but never starved.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Before the others.
    High,
}

/// How a run, or a call under a quota, went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The work is done.
    Succeeded,
    /// Not an error, but not done either.
    Waiting,
    /// An error that a retry may cure.
    Failed,
    /// The other side asked us to slow down.
    Throttled,
    /// Retrying cannot help until the object changes.
    Terminal,
}

record! {
    /// A run, or a call under a quota, that has ended.
    Finished {
        /// When it ended. For a replay, when the last counted failure did.
        ended, with_ended: Instant;
        /// How long it ran.
        took, with_took: Span;
        /// How it went.
        outcome, with_outcome: Outcome;
        /// What the limit was asked for at its start.
        cost, with_cost: u32;
        /// Unsuccessful runs in a row, this one included. Early runs do not count.
        failures, with_failures: u32;
        /// Unsuccessful runs since the last success or release, early and fresh ones included.
        attempts, with_attempts: u32;
        /// The delay that the backoff last chose for this key; zero if none. An answer to a replay, or to a
        /// run with `backoff_left`, does not change it.
        last_delay, with_last_delay: Span;
        /// The reconciler's requeue-after, or the other side's Retry-After.
        hint, with_hint: Option<Span>;
        /// For an early run that cut into a timer, what is left of that timer.
        backoff_left, with_backoff_left: Option<Span>;
        /// False once the object is deleted.
        live, with_live: bool;
        /// Whether it is an old run, shown to a policy that has just been swapped in.
        replay, with_replay: bool;
    }
}

impl Finished {
    /// For a test: the first run of a live key, which took no time.
    pub fn new(ended: Instant, outcome: Outcome) -> Self {
        let failures = u32::from(outcome != Outcome::Succeeded);
        Self {
            ended,
            took: Span::ZERO,
            outcome,
            cost: 1,
            failures,
            attempts: failures,
            last_delay: Span::ZERO,
            hint: None,
            backoff_left: None,
            live: true,
            replay: false,
        }
    }

    /// Whether the outcome is [`Outcome::Succeeded`].
    #[inline]
    pub fn succeeded(&self) -> bool {
        self.outcome == Outcome::Succeeded
    }
}
