//! Retries that wait for a shared budget, and that `backoff` may bring forward when other retries succeed.
//!
//! Saved state keeps such a timer, but not that it may be advanced.

use super::entry::TimerKind;
use super::{BATCH, Queue};
use crate::model::{Instant, Timer};
use crate::table::Id;

impl Queue {
    /// Gives the key the timer that `backoff` answered with, counted from `from`.
    pub(super) fn set_timer(&mut self, id: Id, from: Instant, timer: Option<Timer>) {
        let at = timer.map(|timer| from + timer.after);
        // An early run that keeps the timer keeps the key's place too.
        if at != self.keys[id].timer {
            self.disallow_advance(id);
        }
        if let Some((at, earliest)) = at.zip(timer.and_then(|timer| timer.earliest)) {
            self.advanceable.insert((at, id), from + earliest);
        }
        let entry = &mut self.keys[id];
        entry.timer = at;
        entry.timer_priority = timer.map(|timer| timer.priority).unwrap_or_default();
        let gives_up = entry.is_failing() && timer.is_some_and(|timer| timer.gives_up);
        entry.timer_kind = if gives_up { TimerKind::Resync } else { TimerKind::Backoff };
        entry.backoff_epoch = self.backoff_epoch;
    }

    /// It must come before the key's timer changes, or the key is forgotten.
    #[inline]
    pub(super) fn disallow_advance(&mut self, id: Id) {
        if let Some(at) = self.keys[id].timer.filter(|_| !self.advanceable.is_empty()) {
            self.advanceable.remove(&(at, id));
        }
    }

    /// Brings forward the next `count` timers that allow it, and have not fired.
    pub(super) fn advance_retries(&mut self, now: Instant, count: u32) {
        for _ in 0..count.min(BATCH as u32) {
            let Some((&(at, id), &earliest)) = self.advanceable.range((now, Id::MAX)..).next() else { break };
            self.disallow_advance(id);
            self.keys[id].timer = Some(earliest.clamp(now, at));
            self.reschedule(now, id);
        }
    }
}
