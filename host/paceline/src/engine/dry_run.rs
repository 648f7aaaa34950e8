//! What a swap would do, without doing it.

use std::cmp::Ordering;
use std::time::Duration;

use super::{Engine, Prepared};
use crate::model::{About, FinishedRun, Instant, Timer};
use crate::policy::{Guest, Slot};
use crate::queue::{Cursor, KeyCounts};
use crate::status::DryRun;

/// Works it out a batch of keys at a time. The new `backoff` sees no memos.
pub struct DryRunner {
    backoff: Option<Guest>,
    max_delay: Duration,
    cursor: Cursor,
    pub findings: DryRun,
}

impl DryRunner {
    pub fn new(prepared: Prepared, slots: Vec<Slot>, keys: KeyCounts) -> Self {
        let (backoff, max_delay) = prepared.into_backoff();
        let asked_again = if slots.contains(&Slot::Limit) { keys.due + keys.paused } else { 0 };
        let findings = DryRun { slots, asked_again, ..DryRun::default() };
        Self { backoff, max_delay, cursor: Cursor::default(), findings }
    }

    /// False when there is no more to do.
    pub fn step(&mut self, now: Instant, engine: &Engine) -> bool {
        let Some((backoff, batch)) = self.backoff.as_mut().zip(engine.batch(&mut self.cursor)) else {
            return false;
        };
        let mut ask = |about: About<'_>, run: &FinishedRun, standing: Option<Timer>| {
            let timer = backoff.after_run(about, run).unwrap_or(standing)?;
            Some(Timer { after: timer.after.min(self.max_delay), ..timer })
        };
        for (old, new) in batch.into_iter().filter_map(|id| engine.queue.preview(id, &mut ask)) {
            let (old, new) = (old.unwrap_or(Instant::MAX).max(now), new.unwrap_or(Instant::MAX).max(now));
            self.findings.failing += 1;
            self.findings.fall_due += usize::from(new == now && old > now);
            match new.cmp(&old) {
                Ordering::Less => self.findings.sooner += 1,
                Ordering::Greater => self.findings.later += 1,
                Ordering::Equal => {}
            }
        }
        true
    }
}
