//! When a guest that has trapped is asked again.
//!
//! A key that made it trap is kept away for a while. Traps on one key after another, with no good answer
//! between, point at the policy and not at a key, and hold back its next instance.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;

use crate::model::Instant;

const FREE_TRAPS: u32 = 2;
const FIRST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
const FIRST_QUARANTINE: Duration = Duration::from_secs(1);
const LONGEST_QUARANTINE: Duration = Duration::from_secs(300);
/// How long after a quarantine's end a trap on the same key still counts as a repeat.
const PROBATION: Duration = Duration::from_secs(3600);
const MOST_SUSPECTS: usize = 4096;

pub(super) struct History {
    /// Traps since the last good answer, repeats aside.
    streak: u32,
    usable_at: Instant,
    /// By the hash of the key.
    suspects: HashMap<u64, Suspect>,
    /// When the last suspect's probation ends.
    all_clear_at: Instant,
}

struct Suspect {
    traps: u32,
    until: Instant,
}

impl Default for History {
    fn default() -> Self {
        Self { streak: 0, usable_at: Instant::MIN, suspects: HashMap::default(), all_clear_at: Instant::MIN }
    }
}

impl History {
    #[inline]
    pub fn quarantines(&mut self, key: Option<&[u8]>, now: Instant) -> bool {
        !self.suspects.is_empty() && key.is_some_and(|key| self.look_up(key, now))
    }

    fn look_up(&mut self, key: &[u8], now: Instant) -> bool {
        if now >= self.all_clear_at {
            self.suspects = HashMap::default();
        }
        self.suspects.get(&identify(key)).is_some_and(|suspect| now < suspect.until)
    }

    pub fn allows_new_instance(&self, now: Instant) -> bool {
        now >= self.usable_at
    }

    #[inline]
    pub fn answered(&mut self) {
        self.streak = 0;
    }

    pub fn trapped(&mut self, key: Option<&[u8]>, now: Instant) {
        if key.is_some_and(|key| self.quarantine(key, now) > 1) {
            return;
        }
        self.streak = self.streak.saturating_add(1);
        if self.streak > FREE_TRAPS {
            self.usable_at = now + doubled(FIRST_DELAY, self.streak - FREE_TRAPS, LONGEST_DELAY);
        }
    }

    /// Gives the number of traps that are held against the key.
    fn quarantine(&mut self, key: &[u8], now: Instant) -> u32 {
        let key = identify(key);
        let earlier = self.suspects.remove(&key).filter(|suspect| now < suspect.until + PROBATION);
        let traps = earlier.map_or(1, |suspect| suspect.traps.saturating_add(1));
        if self.suspects.len() >= MOST_SUSPECTS {
            self.suspects.retain(|_, suspect| now < suspect.until);
        }
        if self.suspects.len() < MOST_SUSPECTS {
            let until = now + doubled(FIRST_QUARANTINE, traps, LONGEST_QUARANTINE);
            self.suspects.insert(key, Suspect { traps, until });
            self.all_clear_at = self.all_clear_at.max(until + PROBATION);
        }
        traps
    }
}

fn identify(key: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(key)
}

/// `first` the first time, twice that the second, and so on.
fn doubled(first: Duration, time: u32, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(time - 1)).min(longest)
}
