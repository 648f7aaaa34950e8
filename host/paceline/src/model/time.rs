use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Nanoseconds on a timeline that never goes back. Arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instant(NonZeroU64);

impl Instant {
    /// Before everything.
    pub const MIN: Self = Self(NonZeroU64::MIN);
    /// After everything.
    pub const MAX: Self = Self(NonZeroU64::MAX);

    /// Zero becomes [`Instant::MIN`], so that an optional instant takes no extra room.
    pub fn from_nanos(nanos: u64) -> Self {
        NonZeroU64::new(nanos).map_or(Self::MIN, Self)
    }

    /// Nanoseconds since the start of the timeline.
    pub fn as_nanos(self) -> u64 {
        self.0.get()
    }

    /// Where a new timeline starts when the wall clock reads `wall`.
    pub fn from_wall(wall: SystemTime) -> Self {
        Self::from_nanos(nanos(wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::from_nanos(self.as_nanos().saturating_sub(nanos(span)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.as_nanos().saturating_sub(earlier.as_nanos()))
    }
}

/// A duration in nanoseconds, saturating at 584 years.
pub fn nanos(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1_000_000_000).saturating_add(span.subsec_nanos().into())
}

/// A live timeline. It follows tokio's clock, so tests that pause time pause it too.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: tokio::time::Instant,
    at_origin: Instant,
}

impl Clock {
    /// Starts at the wall clock, which keeps the timelines of a fleet close to each other.
    pub fn start() -> Self {
        Self::starting_at(Instant::from_wall(SystemTime::now()))
    }

    /// A clock that reads `now` at this moment.
    pub fn starting_at(now: Instant) -> Self {
        Self { origin: tokio::time::Instant::now(), at_origin: now }
    }

    /// The current instant.
    pub fn now(&self) -> Instant {
        self.at_origin + self.origin.elapsed()
    }

    /// When `at` comes, in the form that tokio sleeps until.
    pub fn deadline(&self, at: Instant) -> tokio::time::Instant {
        self.origin + (at - self.at_origin)
    }
}
