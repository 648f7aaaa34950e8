use std::fmt;

use crate::model::{Printable, truncated};
use crate::policy::PolicyErrorKind;

/// Enough for any list of valid names; a value that is quoted back can be as long as the file.
const MAX_MESSAGE_BYTES: usize = 2000;

/// Why a policy file was refused, as `file:line:column: key: cause`. Nothing was changed.
///
/// It never quotes a line of the file, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    file: Option<String>,
    position: Option<(usize, usize)>,
    message: String,
    temporary: bool,
    policy: Option<PolicyErrorKind>,
}

impl ConfigError {
    /// About a `Config` that was made in code.
    pub(super) fn new(message: impl fmt::Display) -> Self {
        let mut message = message.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            message = format!("{}…", truncated(&message, MAX_MESSAGE_BYTES));
        }
        Self { file: None, position: None, message, temporary: false, policy: None }
    }

    /// About a whole file.
    pub(super) fn in_file(file: &str, message: impl fmt::Display) -> Self {
        Self { file: Some(file.to_owned()), ..Self::new(message) }
    }

    /// About what starts `offset` bytes into the file's `text`.
    pub(super) fn at(file: &str, text: &str, offset: usize, message: impl fmt::Display) -> Self {
        let before = truncated(text, offset);
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
        Self { position: Some((line, column)), ..Self::in_file(file, message) }
    }

    pub(super) fn temporary(self, temporary: bool) -> Self {
        Self { temporary, ..self }
    }

    pub(super) fn of_policy(self, policy: Option<PolicyErrorKind>) -> Self {
        Self { policy, ..self }
    }

    /// What was wrong with a policy that the file names, if that is the cause.
    pub fn policy_error_kind(&self) -> Option<PolicyErrorKind> {
        self.policy
    }

    /// Whether the same file may load later, as when a registry is away.
    pub fn is_temporary(&self) -> bool {
        self.temporary
    }

    /// The file's name, unless the config was made in code.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line and the column, both counted from 1, unless it is about the whole file.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.position
    }

    /// The cause, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.position) {
            (Some(file), Some((line, column))) => write!(out, "{}:{line}:{column}: ", Printable(file))?,
            (Some(file), None) => write!(out, "{}: ", Printable(file))?,
            (None, _) => {}
        }
        Printable(&self.message).fmt(out)
    }
}

impl std::error::Error for ConfigError {}
