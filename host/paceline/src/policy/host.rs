//! What all the guests of one controller, or one simulation, have in common.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use super::limits::Limits;
use crate::model::{Instant, Labels, nanos};

/// The world as guests see it.
#[derive(Clone, Debug)]
pub struct Host {
    /// Of every random number that a guest draws.
    pub seed: u64,
    /// What each guest may use.
    pub limits: Limits,
    /// What `host-label` answers from.
    pub labels: Labels,
    /// What `wall-clock` answers.
    pub wall: Wall,
    /// Replace a trapped instance in the call that trapped, not on another thread.
    pub rebuild_inline: bool,
}

impl Host {
    /// The real clock, and a seed from the operating system.
    pub fn live() -> Self {
        Self {
            seed: RandomState::new().hash_one(()),
            limits: Limits::default(),
            labels: Labels::default(),
            wall: Wall::System,
            rebuild_inline: false,
        }
    }

    /// A host whose guests depend on nothing but their questions. The wall clock reads `wall_at` at `at`.
    #[cfg(any(test, feature = "internals"))]
    pub fn simulated(seed: u64, wall_at: SystemTime, at: Instant) -> Self {
        Self { seed, wall: Wall::Follows { wall_at, at }, rebuild_inline: true, ..Self::live() }
    }
}

/// Where the time of day comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wall {
    /// The operating system.
    System,
    /// The `now` of the decision in hand.
    #[cfg_attr(not(feature = "internals"), allow(dead_code, reason = "only simulations make one"))]
    Follows {
        /// The time of day at `at`, and before.
        wall_at: SystemTime,
        /// An instant on the decisions' timeline.
        at: Instant,
    },
}

impl Wall {
    /// A plausible `now`, for when no decision gives one.
    pub(super) fn some_instant(self) -> Instant {
        match self {
            Self::System => Instant::from_wall(SystemTime::now()),
            Self::Follows { at, .. } => at,
        }
    }

    /// Nanoseconds since the Unix epoch.
    pub(super) fn read(self, now: Instant) -> u64 {
        let since_epoch = |wall: SystemTime| wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        nanos(match self {
            Self::System => since_epoch(SystemTime::now()),
            Self::Follows { wall_at, at } => since_epoch(wall_at).saturating_add(now - at),
        })
    }
}
