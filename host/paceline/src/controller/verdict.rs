//! What a reconciler returns.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::model::Outcome;

type AnyError = Box<dyn Error + Send + Sync>;

/// A run that met no error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Done {
    pub(super) outcome: Outcome,
    pub(super) hint: Option<Duration>,
    pub(super) gone: bool,
}

impl Done {
    /// All is as it should be. The key runs again on an event, or when `backoff` wants a resync.
    pub fn ok() -> Self {
        Self { outcome: Outcome::Succeeded, hint: None, gone: false }
    }

    /// The object no longer exists, and its key can be forgotten.
    pub fn gone() -> Self {
        Self { gone: true, ..Self::ok() }
    }

    /// All is well for now; look again within `delay`.
    pub fn again_in(delay: Duration) -> Self {
        Self { hint: Some(delay), ..Self::ok() }
    }

    /// Something else must happen first. The key backs off as if it had failed, but no error is counted.
    pub fn waiting() -> Self {
        Self { outcome: Outcome::Waiting, ..Self::ok() }
    }

    /// Something else must happen first; look again in `delay`.
    pub fn waiting_for(delay: Duration) -> Self {
        Self { hint: Some(delay), ..Self::waiting() }
    }

    /// [`Outcome::Succeeded`] or [`Outcome::Waiting`].
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The delay that it asks for.
    pub fn hint(&self) -> Option<Duration> {
        self.hint
    }
}

/// A run that met an error. `?` makes a plain one from any error, or from text.
#[must_use]
pub struct Failure {
    pub(super) outcome: Outcome,
    pub(super) hint: Option<Duration>,
    error: AnyError,
}

impl Failure {
    /// An error that a retry may cure.
    pub fn new(error: impl Into<AnyError>) -> Self {
        Self { outcome: Outcome::Failed, hint: None, error: error.into() }
    }

    /// The other side asked us to slow down. With [`retry_after`](Self::retry_after), not even an edit runs
    /// the key sooner; only its deletion does.
    pub fn throttled(error: impl Into<AnyError>) -> Self {
        Self { outcome: Outcome::Throttled, ..Self::new(error) }
    }

    /// Retrying cannot help until the object changes.
    pub fn terminal(error: impl Into<AnyError>) -> Self {
        Self { outcome: Outcome::Terminal, ..Self::new(error) }
    }

    /// Asks `backoff` to wait at least this long.
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { hint: Some(delay), ..self }
    }

    /// [`Outcome::Failed`], [`Outcome::Throttled`] or [`Outcome::Terminal`].
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The delay that it asks for.
    pub fn hint(&self) -> Option<Duration> {
        self.hint
    }

    /// What went wrong.
    pub fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.error
    }

    /// What went wrong, to be classed anew.
    pub fn into_error(self) -> Box<dyn Error + Send + Sync> {
        self.error
    }

    /// Appends the error and its sources. Many errors quote their source, which is then not repeated.
    pub(super) fn describe(&self, text: &mut String) {
        use fmt::Write;
        // An error whose `Display` fails is described as far as it got.
        let _ = write!(text, "{}", self.error);
        for source in std::iter::successors(self.error.source(), |&source| source.source()).take(16) {
            let source = source.to_string();
            if !text.contains(&source) {
                let _ = write!(text, ": {source}");
            }
        }
    }
}

impl<E: Into<AnyError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.describe(&mut text);
        out.write_str(&text)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { outcome, hint, error } = self;
        out.debug_struct("Failure")
            .field("outcome", outcome)
            .field("hint", hint)
            .field("error", error)
            .finish()
    }
}
