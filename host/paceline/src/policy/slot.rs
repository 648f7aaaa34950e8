//! The places that a policy can fill.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::{Printable, truncated};

/// The question that a policy answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Slot {
    /// Does this event need a run, and when?
    Dedup,
    /// May this run start?
    Limit,
    /// May this call go out?
    Quota,
    /// When is the next run?
    Backoff,
    /// Where does this call go?
    Balance,
}

impl Slot {
    /// Every slot, in the order that a key meets them.
    pub const ALL: &'static [Self] = &[Self::Dedup, Self::Limit, Self::Quota, Self::Backoff, Self::Balance];

    /// The name that files, logs and metrics use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Dedup => "dedup",
            Self::Limit => "limit",
            Self::Quota => "quota",
            Self::Backoff => "backoff",
            Self::Balance => "balance",
        }
    }

    /// The WIT interface that a policy exports to fill it.
    pub(super) fn interface(self) -> &'static str {
        if self == Self::Quota { Self::Limit } else { self }.as_str()
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl FromStr for Slot {
    type Err = UnknownSlot;

    fn from_str(name: &str) -> Result<Self, UnknownSlot> {
        let found = Self::ALL.iter().copied().find(|slot| slot.as_str() == name);
        found.ok_or_else(|| UnknownSlot(truncated(name, 60).into()))
    }
}

/// A text that names no [`Slot`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no slot \"{}\"; the slots are dedup, limit, quota, backoff and balance", Printable(.0))]
pub struct UnknownSlot(String);
