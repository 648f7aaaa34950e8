use std::fmt;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Labels, Printable, truncated};

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Cause {
    /// It was there when the source started.
    Listed,
    /// It is new.
    Created,
    /// What it asks for has changed.
    Changed,
    /// Only its labels, annotations or the like have changed.
    Metadata,
    /// Only its status has changed.
    Status,
    /// Something that it owns or depends on has changed.
    Related,
    /// The source looked again and found no change.
    Resync,
    /// It is gone, or on its way out.
    Deleted,
}

impl Cause {
    /// The name that files, logs and metrics use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Listed => "listed",
            Self::Created => "created",
            Self::Changed => "changed",
            Self::Metadata => "metadata",
            Self::Status => "status",
            Self::Related => "related",
            Self::Resync => "resync",
            Self::Deleted => "deleted",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

/// News about one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub(crate) key: SmolStr,
    pub(crate) cause: Cause,
    pub(crate) self_caused: bool,
    pub(crate) labels: Option<Labels>,
    pub(crate) version: Option<SmolStr>,
    pub(crate) digests: Digests,
}

/// Checksums of the versions of an object's metadata and of its related objects. Part of the state format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digests {
    metadata: Option<NonZeroU32>,
    related: Option<NonZeroU32>,
}

impl Digests {
    /// These, with those of `older` where there is none.
    pub(crate) fn or(self, older: Self) -> Self {
        Self { metadata: self.metadata.or(older.metadata), related: self.related.or(older.related) }
    }

    /// The cause of the change since `older`, going by the digests that both have.
    pub(crate) fn change_since(self, older: Self) -> Option<Cause> {
        let differs = |new: Option<_>, old: Option<_>| new.zip(old).is_some_and(|(new, old)| new != old);
        if differs(self.metadata, older.metadata) {
            return Some(Cause::Metadata);
        }
        differs(self.related, older.related).then_some(Cause::Related)
    }
}

fn digest(version: &[u8]) -> Option<NonZeroU32> {
    NonZeroU32::new(crc32fast::hash(version).max(1))
}

impl Event {
    /// The most bytes in a key or a version.
    pub const MAX_KEY_BYTES: usize = 4096;
    /// The most bytes in an event's labels, names and values together.
    pub const MAX_LABEL_BYTES: usize = 64 * 1024;

    /// An event that somebody else caused.
    pub fn new(key: impl AsRef<str>, cause: Cause) -> Self {
        let digests = Digests::default();
        Self { key: SmolStr::new(key), cause, self_caused: false, labels: None, version: None, digests }
    }

    /// Marks an event that the source knows this controller's own write caused.
    #[must_use]
    pub fn self_caused(mut self, self_caused: bool) -> Self {
        self.self_caused = self_caused;
        self
    }

    /// Replaces the labels that policies see for this key. An event without labels leaves them as they are.
    #[must_use]
    pub fn labels(mut self, labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        self.labels = Some(labels.into_iter().collect());
        self
    }

    /// Any text that changes when what the object asks for does. After a restart, a listed object whose
    /// version differs from the saved one arrives as [`Cause::Changed`].
    #[must_use]
    pub fn version(mut self, version: impl AsRef<str>) -> Self {
        self.version = Some(SmolStr::new(version));
        self
    }

    /// Anything that changes when the object's labels, annotations, mode or the like do. After a restart, a listed
    /// object for which this differs from the saved one, and the version does not, arrives as [`Cause::Metadata`].
    #[must_use]
    pub fn metadata_version(mut self, version: impl AsRef<[u8]>) -> Self {
        self.digests.metadata = digest(version.as_ref());
        self
    }

    /// Anything that changes when an object that this one owns or depends on does. After a restart, a listed
    /// object for which only this differs from the saved one arrives as [`Cause::Related`].
    #[must_use]
    pub fn related_version(mut self, version: impl AsRef<[u8]>) -> Self {
        self.digests.related = digest(version.as_ref());
        self
    }

    /// The key that it is about.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What happened.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    #[inline]
    pub(crate) fn check_size(&self) -> Result<(), EventError> {
        let too_long = |part, bytes, limit| {
            if bytes <= limit {
                return Ok(());
            }
            Err(EventError::TooLong { key: truncated(&self.key, 60).into(), part, bytes, limit })
        };
        too_long("key", self.key.len(), Self::MAX_KEY_BYTES)?;
        too_long("version", self.version.as_ref().map_or(0, SmolStr::len), Self::MAX_KEY_BYTES)?;
        let Some(labels) = &self.labels else { return Ok(()) };
        let bytes = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        too_long("labels", bytes, Self::MAX_LABEL_BYTES)
    }
}

/// Why an event was refused. The controller is as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EventError {
    /// Send a shorter name or a hash, or only the labels that a policy reads.
    #[error("the event for \"{}\" has {bytes} bytes of {part}; the limit is {limit}", Printable(key))]
    #[non_exhaustive]
    TooLong {
        /// The start of the key.
        key: String,
        /// `key`, `version` or `labels`.
        part: &'static str,
        /// Its size.
        bytes: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// Raise `max_keys`, or send [`Cause::Deleted`] for the objects that are gone.
    #[error("no room for \"{}\": the controller already holds max_keys = {limit}", Printable(key))]
    #[non_exhaustive]
    TooManyKeys {
        /// The key that found no room.
        key: String,
        /// The policy file's `max_keys`.
        limit: usize,
    },
}
