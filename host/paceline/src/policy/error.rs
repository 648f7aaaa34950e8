//! Why a policy was refused.

use super::log::shown;

/// Why a policy was refused. Its message names the policy and the cause, and says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {reason}")]
pub struct PolicyError {
    kind: PolicyErrorKind,
    origin: String,
    reason: String,
}

/// What kind of thing was wrong with a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyErrorKind {
    /// No standard policy has this name.
    UnknownName,
    /// The file cannot be read.
    Unreadable,
    /// It is larger than [`Policy::MAX_BYTES`](super::Policy::MAX_BYTES), or too costly to compile.
    TooLarge,
    /// It is empty, cut short, a core module, or not WebAssembly.
    NotAComponent,
    /// Its imports or exports are not those of this version of the WIT.
    Incompatible,
    /// It is a policy for another slot.
    WrongSlot,
    /// It refused its settings.
    Settings,
    /// It refused a pool's members.
    Members,
    /// It trapped, overstepped a limit or gave an invalid answer while it was started or probed.
    Faulted,
}

impl PolicyError {
    /// For settings that the host itself refuses.
    pub(crate) fn of_settings(origin: &str, reason: impl Into<String>) -> Self {
        PolicyErrorKind::Settings.because(shown(&reason.into())).of(origin)
    }

    /// What kind of thing was wrong.
    pub fn kind(&self) -> PolicyErrorKind {
        self.kind
    }

    /// The message without the policy's origin.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// A [`PolicyError`] from code that does not know where the policy came from.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    kind: PolicyErrorKind,
    pub reason: String,
}

impl PolicyErrorKind {
    /// Any outside text in `reason` must have been through [`shown`].
    pub(super) fn because(self, reason: impl Into<String>) -> Refusal {
        Refusal { kind: self, reason: reason.into() }
    }
}

impl Refusal {
    /// For bytes that do not parse or validate.
    pub(super) fn invalid(cause: &dyn std::fmt::Display) -> Self {
        PolicyErrorKind::NotAComponent.because(format!(
            "it is not a valid component ({}); if it was cut short, build or copy it again",
            shown(&cause.to_string())
        ))
    }

    pub(super) fn of(self, origin: &str) -> PolicyError {
        PolicyError { kind: self.kind, origin: shown(origin), reason: self.reason }
    }
}
