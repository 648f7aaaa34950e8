//! What an operator asks of a running controller, other than a change of policy.

use std::time::Duration;

use super::crew::STUCK;
use super::{Handle, off_thread};
use crate::engine::{Glob, HoldError, Tallies, busiest};
use crate::model::{Printable, Rounded};
use crate::queue::Cursor;
use crate::status::{Explanation, Phase, Status, StuckRun, Top, WaitsFor};

/// What metrics need beyond the [`Status`].
#[derive(Clone, Debug)]
pub struct Measurements {
    /// Totals since the controller started.
    pub tallies: Tallies,
    /// How long each run in flight has taken so far.
    pub in_flight: Vec<Duration>,
}

impl Measurements {
    /// The controller's, at this moment.
    pub fn of(handle: &Handle) -> Self {
        let (mut core, now) = handle.shared.lock();
        let in_flight = core.crew.runs().map(|(_, run)| now - run.started).collect();
        Self { tallies: core.engine.tallies().clone(), in_flight }
    }
}

impl Handle {
    /// The controller at this moment. Its cost does not grow with the number of keys.
    pub fn status(&self) -> Status {
        let shared = &self.shared;
        let (core, now) = shared.lock();
        let phase = if core.phase == Phase::Running && !core.synced { Phase::Syncing } else { core.phase };
        let engine = &core.engine;
        let (workers, keys, slots, holds) =
            (core.crew.limit(engine.config()), engine.counts(), engine.slots(), engine.holds(now));
        let stuck = core.crew.runs().filter(|(_, run)| now - run.started >= STUCK);
        let mut stuck_runs: Vec<_> = stuck
            .map(|(_, run)| StuckRun { key: run.key.to_string(), running_for: now - run.started })
            .collect();
        let starved_keys = core.starved_keys;
        drop(core);
        stuck_runs.sort_by_key(|run| std::cmp::Reverse(run.running_for));

        let log = shared.swaps.log.lock();
        Status {
            name: shared.name.clone(),
            phase,
            workers,
            keys,
            stuck_runs,
            starved_keys,
            sources: shared.sources.status(now),
            slots,
            holds,
            policy_file: shared.policy_file.clone(),
            last_change: log.last_change.clone(),
            rolls_back_to: log.steps.back().map(|step| step.source_before.clone()),
            last_rejection: log.last_rejection.clone(),
            swaps: log.swaps,
            rejections: log.rejections,
            automatic_rollbacks: log.automatic_rollbacks,
        }
    }

    /// What `key` waits for, and its last runs. None if the controller does not hold it.
    pub fn explain(&self, key: &str) -> Option<Explanation> {
        let (core, now) = self.shared.lock();
        let (mut explanation, may_start) = (core.engine.explain(now, key)?, core.may_start());
        drop(core);
        match explanation.waits_for {
            WaitsFor::Worker if !may_start => explanation.waits_for = WaitsFor::Controller,
            WaitsFor::Quota => {
                if let Some(holdup) = self.shared.services.account.waits_for(key) {
                    explanation.left = holdup.left;
                    explanation.decided_by = holdup.decided_by;
                    explanation.detail = Some(holdup.detail);
                }
            }
            _ => {}
        }
        Some(explanation)
    }

    /// The `count` keys that have run most often of late, whether or not they failed.
    pub fn top(&self, count: usize) -> Top {
        let (core, now) = self.shared.lock();
        let history = core.engine.history();
        drop(core);
        busiest(&history, now, count)
    }

    /// Starts no key that matches `glob`, new ones included, for `span` or `max_delay` if that is less. Their
    /// events are kept. `*` crosses `/`. Gives how many keys match now.
    pub async fn hold(&self, glob: &str, span: Duration) -> Result<usize, HoldError> {
        let glob = Glob::new(glob)?;
        let span = self
            .shared
            .update(|core, now| core.engine.hold(now, glob.clone(), span).map(|until| until - now))?;
        tracing::info!(controller = %Printable(self.name()), "holding {} for {}", Printable(glob.as_str()), Rounded(span));
        Ok(self.count_matches(glob).await)
    }

    /// Lifts the holds on the keys that match `glob`, clears their Retry-After and their counts, and makes them
    /// due. Limits still apply. Gives how many keys match.
    ///
    /// To release a part of what a hold covers takes an exception, which counts against the limit on holds.
    pub async fn release(&self, glob: &str) -> Result<usize, HoldError> {
        let glob = Glob::new(glob)?;
        let matches = self.count_matches(glob.clone()).await;
        self.shared.update(|core, now| {
            let recorder = &self.shared.services.recorder;
            let released = core.engine.release(now, glob.clone());
            released.map(|()| recorder.iter().for_each(|recorder| recorder.release(now, glob.as_str())))
        })?;
        tracing::info!(controller = %Printable(self.name()), "releasing {}", Printable(glob.as_str()));
        Ok(matches)
    }

    /// The quotas that its runs take from.
    pub fn quotas(&self) -> &crate::quota::Quotas {
        &self.shared.quotas
    }

    async fn count_matches(&self, glob: Glob) -> usize {
        let shared = self.shared.clone();
        off_thread(move || {
            let (mut cursor, mut total) = (Cursor::default(), 0);
            shared.in_steps(|engine, _| {
                engine.count_matches(&mut cursor, &glob).inspect(|count| total += count).is_some()
            });
            total
        })
        .await
    }
}
