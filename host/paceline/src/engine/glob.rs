//! The patterns that name keys in holds, releases and scenarios.

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::HoldError;
use crate::model::Event;

/// A pattern for keys, in which `*` crosses `/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Glob(GlobMatcher);

impl Glob {
    /// Compiles `pattern`.
    pub fn new(pattern: &str) -> Result<Self, HoldError> {
        let refuse =
            |reason| HoldError::BadGlob { glob: crate::model::truncated(pattern, 200).into(), reason };
        if pattern.len() > 2 * Event::MAX_KEY_BYTES {
            return Err(refuse(format!("it is longer than {} bytes", 2 * Event::MAX_KEY_BYTES)));
        }
        let glob = GlobBuilder::new(pattern).backslash_escape(true).build();
        let glob = glob.map_err(|error| refuse(error.kind().to_string()))?;
        // Only a set reports a pattern that is too intricate; a single matcher panics.
        globset::GlobSet::new([&glob]).map_err(|error| refuse(error.kind().to_string()))?;
        Ok(Self(glob.compile_matcher()))
    }

    /// Whether it matches all of `key`.
    pub fn matches(&self, key: &str) -> bool {
        self.0.is_match(key)
    }

    /// The pattern as it was given.
    pub fn as_str(&self) -> &str {
        self.0.glob().glob()
    }

    /// False only if no key can match both.
    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        let (own, theirs) = (self.literal_start(), other.literal_start());
        match (own == self.as_str(), theirs == other.as_str()) {
            (true, _) => other.matches(own),
            (_, true) => self.matches(theirs),
            _ => own.starts_with(theirs) || theirs.starts_with(own),
        }
    }

    /// What every key that matches begins with.
    fn literal_start(&self) -> &str {
        self.as_str().split(['*', '?', '[', '{', '}', '\\']).next().unwrap_or_default()
    }
}

impl TryFrom<String> for Glob {
    type Error = HoldError;

    fn try_from(pattern: String) -> Result<Self, HoldError> {
        Self::new(&pattern)
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.as_str().into()
    }
}
