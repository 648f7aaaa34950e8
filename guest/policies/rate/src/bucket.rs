use std::num::NonZeroU32;

use paceline_policy::{Context, Instant, Memo, Scope, Span};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bucket {
    /// How often a token comes back. Without it, or at 0s, the bucket is off.
    pub every: Option<Span>,
    /// How many tokens the bucket holds.
    pub burst: NonZeroU32,
}

impl Default for Bucket {
    fn default() -> Self {
        Self { every: None, burst: NonZeroU32::MIN }
    }
}

/// The memo of one scope.
#[derive(Clone, Copy)]
pub struct Level {
    /// When `used` was worked out.
    at: Instant,
    /// The tokens that are missing, as the time that they take to come back. That keeps the sums exact.
    used: Span,
    /// The time of one token in `used`, by which other settings can read it.
    every: Span,
    /// The end of a Retry-After.
    pub held_until: Instant,
}

impl Memo for Level {
    fn pack(self) -> [u64; 4] {
        (self.at, self.used, self.every, self.held_until).pack()
    }

    fn unpack(words: [u64; 4]) -> Self {
        let (at, used, every, held_until) = Memo::unpack(words);
        Self { at, used, every, held_until }
    }
}

impl Level {
    pub fn take(&mut self, tokens: u32) {
        self.used += self.every * tokens;
    }

    pub fn give_back(&mut self, tokens: u32) {
        self.used -= self.every * tokens;
    }
}

/// A bucket at work in one scope. With a zero `every` it never refuses, and only carries a Retry-After.
#[derive(Clone, Copy)]
pub struct Meter {
    pub scope: Scope,
    pub setting: &'static str,
    every: Span,
    burst: u32,
    capacity: Span,
}

impl Meter {
    pub fn new(scope: Scope, setting: &'static str, bucket: Bucket) -> Result<Self, String> {
        let (every, burst) = (bucket.every.unwrap_or_default(), bucket.burst.get());
        if bucket.every.is_none() && burst > 1 {
            return Err(format!("`{setting}`: `burst` does nothing without `every`"));
        }
        let capacity = every * burst;
        if capacity == Span::MAX {
            return Err(format!("`{setting}`: `every` times `burst` must be under 584 years"));
        }
        Ok(Self { scope, setting, every, burst, capacity })
    }

    pub fn is_on(&self) -> bool {
        !self.every.is_zero()
    }

    /// The burst, if `cost` can never fit in it.
    pub fn too_small_for(&self, cost: u32) -> Option<u32> {
        (self.is_on() && cost > self.burst).then_some(self.burst)
    }

    pub fn read(&self, now: Instant, cx: &mut Context) -> Level {
        let Some(old) = cx.recall::<Level>(self.scope) else {
            return Level { at: now, used: Span::ZERO, every: self.every, held_until: Instant::MIN };
        };
        let resized = old.every != self.every;
        let used = if resized { self.same_tokens(old) } else { old.used };
        // In a fleet, another process with a clock ahead of ours may have written the memo.
        let at = old.at.max(now);
        let level = Level { at, used: used.min(self.capacity) - (at - old.at), every: self.every, ..old };
        if resized {
            // Even if the answer is a refusal: the old expiry would fill a slower bucket too soon.
            self.write(level, cx);
        }
        level
    }

    pub fn write(&self, level: Level, cx: &mut Context) {
        cx.remember(self.scope, level, (level.at + level.used).max(level.held_until));
    }

    /// When `cost` will fit, if it does not yet.
    pub fn short_until(&self, level: Level, cost: u32) -> Option<Instant> {
        let excess = level.used - (self.capacity - self.every * cost);
        (!excess.is_zero()).then(|| level.at + excess)
    }

    #[cold]
    fn same_tokens(&self, old: Level) -> Span {
        let scaled = u128::from(old.used.as_nanos()) * u128::from(self.every.as_nanos());
        let nanos = scaled.checked_div(old.every.as_nanos().into()).unwrap_or(0);
        nanos.try_into().map_or(Span::MAX, Span::from_nanos)
    }
}
