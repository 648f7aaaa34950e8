//! Retries that wait for a shared budget, and that `backoff` may bring forward when other retries succeed.
//!
//! Saved state does not keep how far a timer may be advanced, so a restore asks `backoff` again.

use super::entry::TimerKind;
use super::{BATCH, Queue};
use crate::model::{Instant, Timer};
use crate::table::Id;

impl Queue {
    /// Gives the key the timer that `backoff` answered with, counted from `from`.
    pub(super) fn set_timer(&mut self, id: Id, from: Instant, timer: Option<Timer>) {
        let at = timer.map(|timer| from + timer.after);
        let after_failure = timer.filter(|_| self.keys[id].is_failing());
        // An early run that keeps the timer keeps the key's place too.
        if after_failure.is_none_or(|timer| timer.gives_up) || at != self.keys[id].timer {
            self.disallow_advance(id);
        }
        let entry = &mut self.keys[id];
        entry.timer = at;
        entry.timer_priority = timer.map(|timer| timer.priority).unwrap_or_default();
        entry.backoff_epoch = self.backoff_epoch;
        entry.timer_kind = match after_failure {
            Some(Timer { gives_up: true, .. }) => TimerKind::Resync,
            Some(Timer { after, earliest: Some(earliest), .. }) => {
                self.advanceable.insert((from + after, id), from + earliest);
                TimerKind::Budgeted
            }
            Some(_) if entry.timer_kind == TimerKind::Budgeted => TimerKind::Budgeted,
            _ => TimerKind::Backoff,
        };
    }

    /// Makes the key's timer an ordinary one. It must come before the timer changes, or the key is forgotten.
    #[inline]
    pub(super) fn disallow_advance(&mut self, id: Id) {
        let entry = &mut self.keys[id];
        if let (TimerKind::Budgeted, Some(at)) = (entry.timer_kind, entry.timer) {
            entry.timer_kind = TimerKind::Backoff;
            self.advanceable.remove(&(at, id));
        }
    }

    /// Brings forward the next `count` timers that allow it, and have not fired.
    pub(super) fn advance_retries(&mut self, now: Instant, count: u32) {
        for _ in 0..count.min(BATCH as u32) {
            let Some((&(at, id), &earliest)) = self.advanceable.range((now, Id::MAX)..).next() else { break };
            self.advanceable.remove(&(at, id));
            self.keys[id].timer = Some(earliest.clamp(now, at));
            self.reschedule(now, id);
        }
    }
}
