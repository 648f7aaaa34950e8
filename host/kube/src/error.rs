use paceline::{BuildError, StateError};

/// Why a [`Controller`](crate::Controller) did not start or did not end cleanly, or why there is no client.
///
/// Trouble with the API server is never among these: it is logged and retried.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Change the option that it names.
    #[error("{option} must be {expected}, but is {value}")]
    #[non_exhaustive]
    InvalidOption {
        /// Which one.
        option: &'static str,
        /// What would be valid.
        expected: &'static str,
        /// What it was.
        value: String,
    },
    /// A [`Connector`](crate::Connector) found no usable kubeconfig or credentials.
    #[error("{reason}")]
    #[non_exhaustive]
    Connect {
        /// What is wrong.
        reason: String,
    },
    /// The [`paceline::Builder`] refused its policies or its files.
    #[error(transparent)]
    Build(#[from] BuildError),
    /// The [`paceline::Builder`]'s state file could not be written.
    #[error(transparent)]
    State(#[from] StateError),
}

pub(crate) fn require(
    holds: bool,
    option: &'static str,
    expected: &'static str,
    value: impl std::fmt::Debug,
) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::InvalidOption { option, expected, value: format!("{value:?}") }) }
}
