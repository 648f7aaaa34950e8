//! Second thoughts from outside: a swap, new bounds, an operator's release.

use std::time::Duration;

use super::entry::{Counts, Place, TimerKind};
use super::judge::Judge;
use super::{BATCH, Queue};
use crate::model::{About, FinishedRun, Instant, Priority, Timer};
use crate::table::Id;

/// Answers as [`Judge::replay`] does.
pub trait Replay: FnOnce(About<'_>, &FinishedRun, Option<Timer>) -> Option<Timer> {}

impl<F: FnOnce(About<'_>, &FinishedRun, Option<Timer>) -> Option<Timer>> Replay for F {}

impl Queue {
    /// What the old `dedup` said about repeats no longer holds.
    pub fn handle_new_dedup(&mut self) {
        self.dedup_epoch = self.dedup_epoch.wrapping_add(1);
    }

    /// Ends every pause, over the next calls of `handle_timeout`.
    pub fn handle_new_limit(&mut self) {
        self.pause_of_all = None;
        self.stale_key_pauses = self.paused_keys.len();
        self.stale_group_pauses = self.line.paused_groups().len();
    }

    /// Follow it by calling `revisit` for every key.
    pub fn handle_new_backoff(&mut self) {
        self.backoff_epoch = self.backoff_epoch.wrapping_add(1);
    }

    /// If `max_delay` is new, follow it as a new limit and a new backoff would be.
    pub fn set_bounds(&mut self, max_delay: Duration, max_keys: usize) {
        (self.max_delay, self.max_keys) = (max_delay, max_keys);
    }

    /// Brings one key under today's `backoff` and `max_delay`.
    pub fn revisit(&mut self, now: Instant, id: Id, judge: &mut impl Judge) {
        if self.keys[id].backoff_epoch != self.backoff_epoch
            && let Some(timer) = self.replay(id, |about, run, standing| judge.replay(about, run, standing))
        {
            self.set_timer(id, self.keys[id].failed_at, timer);
        }
        let latest = self.keys[id].last_run.unwrap_or(now) + self.max_delay;
        if self.keys[id].timer.is_some_and(|timer| timer > latest) {
            self.disallow_advance(id);
            self.keys[id].timer = Some(latest);
        }
        let entry = &mut self.keys[id];
        if entry.floor().is_some_and(|floor| floor > latest) {
            entry.edit_extras(|extras| extras.floor = Some(latest));
        }
        self.reschedule(now, id);
    }

    /// A failing key's timer, and what it would be under another `backoff`.
    pub fn preview(&self, id: Id, ask: impl Replay) -> Option<(Option<Instant>, Option<Instant>)> {
        let entry = &self.keys[id];
        let proposed = self.replay(id, ask)?.map(|timer| entry.failed_at + timer.after);
        Some((entry.timer, proposed))
    }

    /// None unless the key is failing. The time is that of its last counted failure, and the outcome its
    /// latest: an early run that was told to slow down, or found the error to be terminal, still stands.
    fn replay(&self, id: Id, ask: impl Replay) -> Option<Option<Timer>> {
        let entry = Some(&self.keys[id]).filter(|entry| entry.is_failing())?;
        let run = FinishedRun {
            ended: entry.failed_at,
            took: Duration::from_millis(entry.failure_millis.into()),
            outcome: entry.outcome,
            cost: 1,
            failures: entry.counts.failures,
            attempts: entry.counts.attempts,
            last_delay: Duration::from_nanos(entry.last_delay_nanos),
            hint: entry.hinted().map(|hinted| hinted - entry.failed_at),
            backoff_left: None,
            live: entry.is_live(),
            replay: true,
        };
        let standing = entry.timer.map(|at| Timer {
            gives_up: entry.timer_kind == TimerKind::Resync,
            ..Timer::new(at - entry.failed_at, entry.timer_priority)
        });
        let answer = ask(entry.about(id, &self.line.groups[entry.group].name), &run, standing);
        let longest = self.max_delay.max(run.hint.unwrap_or_default());
        Some(answer.map(|timer| Timer { after: timer.after.min(longest), ..timer }))
    }

    /// Clears the key's floor and counts and makes it due; during a run, when that ends.
    pub fn release(&mut self, now: Instant, id: Id) {
        if let Some(flight) = self.flight_of(id) {
            flight.released = true;
            return;
        }
        self.reset_backoff(now, id);
        // An operator's hold is a pause too. `limit` is asked again, so its own still apply.
        self.stop_waiting(now, id);
        self.reschedule(now, id);
    }

    /// The part of a release that waits for the end of a run. Follow it with `reschedule`.
    pub(super) fn reset_backoff(&mut self, now: Instant, id: Id) {
        self.keys[id].counts = Counts::default();
        self.set_timer(id, now, Some(Timer::new(Duration::ZERO, Priority::Normal)));
        let entry = &mut self.keys[id];
        entry.timer_kind = TimerKind::Release;
        entry.last_delay_nanos = 0;
        entry.repeats.clear();
        entry.edit_extras(|extras| (extras.floor, extras.hinted) = (None, None));
    }

    pub fn has_stale_pauses(&self) -> bool {
        self.stale_key_pauses > 0 || self.stale_group_pauses > 0
    }

    pub fn end_stale_pauses(&mut self, now: Instant) {
        if !self.has_stale_pauses() {
            return;
        }
        // Some may have ended by themselves. A few newer ones then end too, and are only asked about again.
        for _ in 0..take_batch(&mut self.stale_group_pauses) {
            let Some(group) = self.line.paused_groups().front() else { break };
            self.resume_group(group);
        }
        for _ in 0..take_batch(&mut self.stale_key_pauses) {
            let Some(id) = self.paused_keys.front() else { break };
            debug_assert!(matches!(self.keys[id].place, Place::Paused { .. }));
            self.stop_waiting(now, id);
            self.reschedule(now, id);
        }
    }
}

fn take_batch(left: &mut u32) -> u32 {
    let batch = (*left).min(BATCH as u32);
    *left -= batch;
    batch
}
