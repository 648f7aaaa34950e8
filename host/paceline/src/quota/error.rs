use std::time::Duration;

use crate::model::Printable;

/// Why a take gave no permit. Nothing was charged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TakeError {
    /// Not now. A reconciler returns this error, and its key runs again when its turn has come.
    #[error("quota \"{}\" has no room{} now", Printable(quota), for_subject(subject))]
    #[non_exhaustive]
    Refused {
        /// The quota that refused.
        quota: String,
        /// The subject that it refused.
        subject: String,
        /// How long its pause lasts, if that is known. Those who wait already are served first.
        retry_after: Option<Duration>,
    },
    /// Add `[quota.NAME]` to the policy file, or correct the name.
    #[error("there is no quota \"{}\"; {}", Printable(quota), choices(known))]
    #[non_exhaustive]
    Unknown {
        /// The name that was asked for.
        quota: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// No wait would help. Split the call, or give the quota a larger burst.
    #[error(
        "quota \"{}\" can never admit a cost of {cost}{}: {}",
        Printable(quota),
        for_subject(subject),
        Printable(reason)
    )]
    #[non_exhaustive]
    Never {
        /// The quota that refused.
        quota: String,
        /// The subject that it refused.
        subject: String,
        /// The cost that does not fit.
        cost: u32,
        /// What its policy said.
        reason: String,
    },
    /// Outside a run, only `wait_for` can reach a quota's store.
    #[error("quota \"{}\" is kept in a store, which take cannot wait for; use wait_for", Printable(quota))]
    #[non_exhaustive]
    NeedsWait {
        /// The quota with a store.
        quota: String,
    },
    /// Send a shorter subject, or a hash of it.
    #[error("the subject for quota \"{}\" has {bytes} bytes; the limit is {limit}", Printable(quota))]
    #[non_exhaustive]
    SubjectTooLong {
        /// The quota that was asked.
        quota: String,
        /// The subject's size.
        bytes: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// Split the take. A refused take counts with its run's earlier ones from the same quotas.
    #[error("one take may name at most {limit} quotas")]
    #[non_exhaustive]
    TooMany {
        /// The most that is allowed.
        limit: usize,
    },
}

impl TakeError {
    /// Whether waiting would help.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }
}

fn for_subject(subject: &str) -> String {
    if subject.is_empty() { String::new() } else { format!(" for \"{}\"", Printable(subject)) }
}

fn choices(known: &[String]) -> String {
    if known.is_empty() {
        return "no policy file has a [quota.NAME] table".into();
    }
    format!("the quotas are {}", Printable(&known.join(", ")))
}
