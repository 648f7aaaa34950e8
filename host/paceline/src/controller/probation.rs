//! A policy that has just been swapped in, and keeps faulting, is taken back out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::off_thread;
use super::shared::{Shared, Sleeper};
use crate::config::Config;
use crate::model::{Instant, Printable};
use crate::policy::Slot;
use crate::status::{ChangeKind, PolicyStatus, Rejection};

pub const PROBATION_PERIOD: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A policy fails when the fallback has answered this many of its questions since the change, and more than half.
const FALLBACKS: u64 = 5;

/// Where a chain of policies sits: its slot's name, and a quota's own.
type Position = (&'static str, Option<String>);
type Policies = BTreeMap<Position, Vec<PolicyStatus>>;

/// What one change swapped in.
#[derive(Clone)]
pub struct Probation {
    pub until: Instant,
    /// The policies that it started, with their counts at that moment. A policy that is restarted unchanged keeps
    /// its counts, and those from before say nothing about the change.
    baseline: Policies,
}

impl Probation {
    pub fn is_running(&self, now: Instant) -> bool {
        self.until > now
    }

    /// Quotas and pools also decide outside runs, where the controller sees no activity.
    fn needs_polling(&self) -> bool {
        self.baseline.keys().any(|(slot, quota)| quota.is_some() || *slot == Slot::Balance.as_str())
    }
}

/// It never returns.
pub async fn watch(shared: &Arc<Shared>) {
    loop {
        if shared.probations().iter().any(Probation::needs_polling) {
            tokio::time::sleep(POLL_INTERVAL).await;
        } else {
            shared.activity(Sleeper::Probation, POLL_INTERVAL).await;
        }
        if shared.failing_change().is_some() {
            let shared = shared.clone();
            off_thread(move || shared.roll_back_failing_change()).await;
        }
    }
}

impl Shared {
    /// Call it once `new` is in force.
    pub fn begin_probation(&self, old: &Config, new: &Config) -> Probation {
        let restarts_all = old.sandbox != new.sandbox || old.host_labels != new.host_labels;
        let mut baseline = self.policies();
        baseline.retain(|(slot, quota), _| match quota {
            Some(name) => {
                new.quotas.contains_key(name)
                    && (restarts_all || old.quotas.get(name) != new.quotas.get(name))
            }
            None if restarts_all => true,
            None if *slot == Slot::Dedup.as_str() => old.dedup != new.dedup,
            None if *slot == Slot::Limit.as_str() => old.limit != new.limit,
            None if *slot == Slot::Backoff.as_str() => old.backoff != new.backoff,
            None => old.balance != new.balance,
        });
        Probation { until: self.services.clock.now() + PROBATION_PERIOD, baseline }
    }

    /// After a rollback, the earlier changes are judged on what their policies do from now on.
    pub fn restart_probations(&self) {
        let policies = self.policies();
        for step in &mut self.swaps.log.lock().steps {
            for (position, baseline) in &mut step.probation.baseline {
                *baseline = policies.get(position).cloned().unwrap_or_default();
            }
        }
    }

    /// The changes that are still on probation, newest first.
    fn probations(&self) -> Vec<Probation> {
        let (log, now) = (self.swaps.log.lock(), self.services.clock.now());
        let newest_first = log.steps.iter().rev().map(|step| &step.probation);
        newest_first.take_while(|probation| probation.is_running(now)).cloned().collect()
    }

    /// How many changes ago a failing policy came in, and how it fails.
    fn failing_change(&self) -> Option<(usize, String)> {
        let probations = Some(self.probations()).filter(|probations| !probations.is_empty())?;
        let mut policies = self.policies();
        (1..).zip(probations).find_map(|(changes, probation)| {
            // Removed, so that a policy answers only for the latest change that started it.
            let chains =
                probation.baseline.iter().filter_map(|(at, then)| Some((policies.remove(at)?, then)));
            let reason = chains.flat_map(|(now, then)| now.into_iter().zip(then)).find_map(failure)?;
            Some((changes, reason))
        })
    }

    fn policies(&self) -> Policies {
        let slots = self.core().engine.slots().into_iter().map(|of| ((of.slot.as_str(), None), of.policies));
        let quotas = self.quotas.status().into_iter();
        let quotas = quotas.map(|of| ((Slot::Quota.as_str(), Some(of.name)), of.policies));
        let pool = self.pool.iter().map(|pool| ((Slot::Balance.as_str(), None), vec![pool.status().policy]));
        slots.chain(quotas).chain(pool).collect()
    }

    fn roll_back_failing_change(&self) {
        let _one_at_a_time = self.swaps.one_at_a_time.lock();
        // Another change may have come meanwhile.
        let Some((changes, reason)) = self.failing_change() else { return };
        let (source, file_before) = {
            let log = self.swaps.log.lock();
            let first = log.steps.len() - changes;
            (
                log.steps[first].source.clone(),
                log.steps.range(first..).find_map(|step| step.file_before.clone()),
            )
        };
        let name = Printable(&self.name);
        tracing::error!(controller = %name, "rolling back {}: {}", Printable(&source), Printable(&reason));
        let rolled_back = self.roll_back(ChangeKind::AutomaticRollback, changes);
        let rejection = Rejection { at: SystemTime::now(), source, reason };
        if let (Ok(_), Some(good)) = (&rolled_back, file_before) {
            if let Some(file) = &mut self.swaps.log.lock().file {
                file.reject(good, &rejection);
            }
            self.save_now();
        }

        let mut log = self.swaps.log.lock();
        match rolled_back {
            Ok(_) => log.automatic_rollbacks += 1,
            Err(error) => {
                tracing::error!(controller = %name, "cannot roll back: {}", Printable(&error.to_string()));
                log.steps.iter_mut().for_each(|step| step.probation.until = Instant::MIN);
            }
        }
        log.last_rejection = Some(rejection);
    }
}

/// How a policy has failed between `then` and `now`, if it has.
fn failure((now, then): (PolicyStatus, &PolicyStatus)) -> Option<String> {
    let (decisions, fallbacks) =
        (now.decisions.saturating_sub(then.decisions), now.fallbacks.saturating_sub(then.fallbacks));
    (fallbacks >= FALLBACKS && fallbacks * 2 > decisions).then(|| {
        let (origin, fault) = (now.origin, now.last_fault.unwrap_or_default());
        format!(
            "{origin} kept faulting, and left {fallbacks} of {decisions} decisions to the fallback: {fault}"
        )
    })
}
