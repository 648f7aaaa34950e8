//! The `adaptive` limit and quota policy.
//!
//! It spaces calls evenly. The rate doubles about every second until a call is throttled. From then on each
//! throttling cuts it, and it creeps back: slowly near the rate that was refused, and faster away from it.

use std::num::NonZeroU32;

use paceline_policy::{
    Admission, Context, Feedback, Finished, GroupUse, Instant, Limit, Memo, Outcome, Scope, Slot, Span,
    Start, export,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// A caller that is late by no more than this, as timers are, loses no time.
const CATCH_UP: Span = Span::from_millis(20);
/// The longest wait after throttled calls that gave no hint, unless the rate itself is slower.
const LONGEST_HUSH: Span = Span::from_secs(30);
/// Below this rate, growth goes by the number of calls and not by the second, so that refusals stay rare.
const SLOW: f64 = 20.0;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Adaptive {
    /// The rate to begin with, in units a second.
    initial: f64,
    /// The lowest rate.
    min: f64,
    /// The highest rate.
    max: f64,
    /// What a throttled call multiplies the rate by.
    cut: f64,
    /// How many units may go at once after a lull.
    burst: NonZeroU32,
    /// What has a rate of its own: everything together, each group, or each key or subject.
    scope: Scope,
    /// After this long with no call, it begins again.
    forget_after: Span,
}

impl Default for Adaptive {
    fn default() -> Self {
        Self {
            initial: 10.0,
            min: 0.01,
            max: 10_000.0,
            cut: 0.85,
            burst: NonZeroU32::MIN,
            scope: Scope::All,
            forget_after: Span::from_mins(10),
        }
    }
}

#[derive(Clone, Copy)]
struct Pace {
    rate: f64,
    /// When all that has been admitted is paid for.
    clear_at: Instant,
    /// Calls that started by then say nothing about the rate in force.
    throttled_at: Instant,
    /// The rate that was last throttled. Zero if none was.
    ceiling: f32,
    /// Throttled calls since the last success.
    streak: u8,
    /// Whether callers use the rate that they have. If not, success is no sign that it could be higher.
    pressed: bool,
}

impl Memo for Pace {
    fn pack(self) -> [u64; 4] {
        let rest =
            u64::from(self.ceiling.to_bits()) << 32 | u64::from(self.streak) << 8 | u64::from(self.pressed);
        (self.rate, self.clear_at, self.throttled_at, rest).pack()
    }

    fn unpack(words: [u64; 4]) -> Self {
        let (rate, clear_at, throttled_at, rest): (_, _, _, u64) = Memo::unpack(words);
        let ceiling = f32::from_bits((rest >> 32) as u32);
        Self { rate, clear_at, throttled_at, ceiling, streak: (rest >> 8) as u8, pressed: rest & 1 == 1 }
    }
}

impl Pace {
    fn time_for(&self, units: u32) -> Span {
        Span::from_secs_f64(f64::from(units) / self.rate)
    }

    /// The fraction by which one successful unit raises the rate.
    fn growth(&self) -> f64 {
        let searching = (0.7 / self.rate).min(0.1);
        if self.ceiling == 0.0 {
            return searching;
        }
        let beyond = self.rate / f64::from(self.ceiling) - 1.0;
        // Success beyond the ceiling is a sign that it has moved, so the search speeds up more on that side.
        let each_second = 0.01 + if beyond > 0.0 { beyond } else { -0.3 * beyond };
        (each_second / self.rate.max(SLOW)).min(searching)
    }
}

impl Adaptive {
    fn read(&self, cx: &Context) -> Pace {
        let pace = cx.recall(self.scope).unwrap_or(Pace { rate: self.initial, ..Pace::unpack([0; 4]) });
        Pace { rate: self.within_bounds(pace.rate), ..pace }
    }

    fn write(&self, pace: Pace, now: Instant, cx: &mut Context) {
        cx.remember(self.scope, pace, pace.clear_at.max(now) + self.forget_after);
    }

    fn within_bounds(&self, rate: f64) -> f64 {
        rate.max(self.min).min(self.max)
    }

    fn credit(&self, pace: &Pace) -> Span {
        pace.time_for(self.burst.get() - 1)
    }

    fn slow_down(&self, pace: &mut Pace, call: &Finished, is_news: bool) {
        let mut hush = call.hint();
        if is_news {
            // A server that counts by the second refuses everything until the next, whatever the rate. So a
            // streak is one cut, and ever longer waits.
            if pace.streak == 0 || hush.is_some() {
                pace.ceiling = pace.rate as f32;
                pace.rate = self.within_bounds(pace.rate * self.cut);
            }
            let gap = pace.time_for(1);
            hush = hush.max(Some(gap.doubled(pace.streak.into()).min(LONGEST_HUSH.max(gap))));
            pace.streak = pace.streak.saturating_add(1);
            pace.throttled_at = call.ended();
        }
        if let Some(hush) = hush {
            pace.clear_at = pace.clear_at.max(call.ended() + hush + self.credit(pace));
        }
    }
}

impl Limit for Adaptive {
    fn configure(&mut self, _: Slot, cx: &mut Context) -> Result<(), String> {
        if !(1e-9 <= self.min && self.min <= self.max && self.max <= 1e9) {
            return Err("`min` must be above 0 and no more than `max`, and `max` at most 1000000000".into());
        }
        if self.initial <= 0.0 {
            return Err("`initial` must be above 0".into());
        }
        if !(0.0 < self.cut && self.cut < 1.0) {
            return Err("`cut` must be above 0 and below 1".into());
        }
        if self.scope != Scope::Group {
            cx.declare_group_use(GroupUse::Unused);
        }
        Ok(())
    }

    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        let (now, mut pace) = (start.now(), self.read(cx));
        let free_at = pace.clear_at - self.credit(&pace);
        if free_at > now {
            return Admission::wait(self.scope, free_at);
        }
        let (lull, price) = (now - pace.clear_at, pace.time_for(start.cost()));
        pace.pressed = lull <= price.max(CATCH_UP);
        pace.clear_at = if lull <= CATCH_UP { pace.clear_at } else { now } + price;
        self.write(pace, now, cx);
        Admission::Go
    }
}

impl Feedback for Adaptive {
    fn on_finish(&self, call: &Finished, cx: &mut Context) {
        let mut pace = self.read(cx);
        let is_news = call.ended() - call.took() > pace.throttled_at;
        match call.outcome() {
            Outcome::Throttled => self.slow_down(&mut pace, call, is_news),
            Outcome::Succeeded if is_news => {
                pace.streak = 0;
                if pace.pressed {
                    let growth = (pace.growth() * f64::from(call.cost())).min(0.1);
                    pace.rate = self.within_bounds(pace.rate * (1.0 + growth));
                }
            }
            _ => return,
        }
        self.write(pace, call.ended(), cx);
    }
}

export!(Adaptive: limit, feedback);

#[cfg(test)]
mod tests;
