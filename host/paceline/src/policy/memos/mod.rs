//! What policies remember. Memos live in the host, so they outlive an instance and a key.

mod draft;
mod saved;
mod shelf;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::draft::Draft;
pub use self::saved::SavedMemos;
pub(super) use self::table::Memos;
use crate::model::Instant;

/// How many parts memos are saved in, so that no one step takes long.
pub const MEMO_PARTS: usize = 64;

/// The memos that one decision can see, indexed by `Scope as usize`.
pub type ScopedMemos = [Option<Memo>; 3];

/// A scope has one memo, of either form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Memo {
    /// From `remember`.
    Words {
        /// When it expires.
        until: Instant,
        /// What the policy wrote.
        words: [u64; 4],
    },
    /// From `remember-bytes`.
    Bytes {
        /// When it expires.
        until: Instant,
        /// What the policy wrote.
        bytes: Arc<[u8]>,
    },
}

impl Memo {
    /// The first instant at which it is forgotten.
    pub fn until(&self) -> Instant {
        match self {
            Self::Words { until, .. } | Self::Bytes { until, .. } => *until,
        }
    }

    /// The same memo, forgotten no sooner than `earliest`.
    pub(crate) fn lasting_until(mut self, earliest: Instant) -> Self {
        let (Self::Words { until, .. } | Self::Bytes { until, .. }) = &mut self;
        *until = earliest.max(*until);
        self
    }

    pub(super) fn words(&self) -> Option<[u64; 4]> {
        if let Self::Words { words, .. } = self { Some(*words) } else { None }
    }

    pub(super) fn bytes(&self) -> Option<&Arc<[u8]>> {
        if let Self::Bytes { bytes, .. } = self { Some(bytes) } else { None }
    }

    /// What it counts towards `all_memos_mib`.
    fn extra_bytes(&self) -> usize {
        self.bytes().map_or(0, |bytes| bytes.len().saturating_sub(size_of::<[u64; 4]>()))
    }
}
