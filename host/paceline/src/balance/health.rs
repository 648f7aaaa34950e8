//! The policy file's `[health]` table.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::config::Span;

/// When a pool stops sending calls to a member, and how it takes the member back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// This many failed calls in a row eject a member, unless all had the same
    /// [hash key](super::Call::hash_key): then only that key goes elsewhere. Zero turns both off.
    pub failures: u32,
    /// How long the first ejection lasts. The second lasts twice that, the third three times, and so on.
    pub eject_for: Duration,
    /// The longest ejection. If `eject_for` is longer, every ejection lasts `eject_for`.
    pub max_eject_for: Duration,
    /// The share of the members, from 0 to 1, that may be ejected at once. Any share above zero lets a
    /// pool of two or more eject one.
    pub max_ejected: f64,
    /// While less than this share of the members is healthy, the ejected ones get calls too. Members that
    /// are marked down never do. Zero turns this off.
    pub panic_below: f64,
    /// A member that joins or returns takes this long to reach its full share of calls. Zero is off.
    pub slow_start: Duration,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            failures: 5,
            eject_for: Duration::from_secs(30),
            max_eject_for: Duration::from_secs(300),
            max_ejected: 0.5,
            panic_below: 0.5,
            slow_start: Duration::ZERO,
        }
    }
}

impl Health {
    /// Says which setting is out of range, if one is.
    pub(crate) fn validate(&self) -> Result<(), String> {
        for (name, share) in [("max_ejected", self.max_ejected), ("panic_below", self.panic_below)] {
            check_share(share).map_err(|problem| format!("{name}: {problem}"))?;
        }
        if self.eject_for.is_zero() {
            return Err("eject_for must be longer than 0s; to turn ejection off, set failures = 0".into());
        }
        Ok(())
    }
}

/// Reads a [`Health`] without validating it. The function that serde derives is as private as this type.
#[derive(Deserialize)]
#[serde(
    remote = "Health",
    default = "Health::default",
    deny_unknown_fields,
    expecting = "a table of health settings"
)]
struct Unchecked {
    failures: u32,
    #[serde(deserialize_with = "duration")]
    eject_for: Duration,
    #[serde(deserialize_with = "duration")]
    max_eject_for: Duration,
    #[serde(deserialize_with = "share")]
    max_ejected: f64,
    #[serde(deserialize_with = "share")]
    panic_below: f64,
    #[serde(deserialize_with = "duration")]
    slow_start: Duration,
}

impl<'de> Deserialize<'de> for Health {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let health = Unchecked::deserialize(input)?;
        health.validate().map_err(D::Error::custom)?;
        Ok(health)
    }
}

fn check_share(share: f64) -> Result<(), String> {
    if (0.0..=1.0).contains(&share) {
        return Ok(());
    }
    Err(format!("{share} is not a share from 0 to 1; 0.1 means a tenth"))
}

fn share<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let share = f64::deserialize(input)?;
    check_share(share).map_err(D::Error::custom)?;
    Ok(share)
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Span::deserialize(input).map(Duration::from)
}
