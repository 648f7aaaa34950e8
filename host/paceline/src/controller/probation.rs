//! A policy that has just been swapped in, and keeps faulting, is taken back out.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::off_thread;
use super::shared::{Shared, Sleeper};
use crate::config::Config;
use crate::model::{Instant, Printable};
use crate::policy::Slot;
use crate::status::{ChangeKind, PolicyStatus, Rejection};

const LASTS: Duration = Duration::from_secs(600);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// A policy fails when the fallback has answered this many of its questions, and more than half.
const FALLBACKS: u64 = 5;

/// What one change swapped in.
#[derive(Clone)]
pub struct Probation {
    until: Instant,
    slots: Vec<Slot>,
    quotas: Vec<String>,
}

impl Probation {
    pub fn new(now: Instant, old: &Config, new: &Config, slots: Vec<Slot>) -> Self {
        let changed = new.quotas.iter().filter(|&(name, quota)| old.quotas.get(name) != Some(quota));
        Self { until: now + LASTS, slots, quotas: changed.map(|(name, _)| name.clone()).collect() }
    }

    /// Quotas and pools also decide outside runs, where the controller sees no activity.
    fn needs_polling(&self) -> bool {
        !self.quotas.is_empty() || self.slots.contains(&Slot::Balance)
    }
}

/// It never returns.
pub async fn watch(shared: &Arc<Shared>) {
    loop {
        if shared.probations().iter().any(Probation::needs_polling) {
            tokio::time::sleep(BETWEEN_LOOKS).await;
        } else {
            shared.activity(Sleeper::Probation, BETWEEN_LOOKS).await;
        }
        if shared.failing_newcomer().is_some() {
            let shared = shared.clone();
            off_thread(move || shared.dismiss_newcomer()).await;
        }
    }
}

impl Shared {
    /// Those that have not ended, newest first.
    fn probations(&self) -> Vec<Probation> {
        let (log, now) = (self.swaps.log.lock(), self.services.clock.now());
        let newest_first = log.steps.iter().rev().map(|step| &step.probation);
        newest_first.take_while(|probation| probation.until > now).cloned().collect()
    }

    /// How many changes ago a failing policy came in, and how it fails.
    fn failing_newcomer(&self) -> Option<(usize, String)> {
        (1..).zip(self.probations()).find_map(|(changes, probation)| {
            let PolicyStatus { origin, decisions, fallbacks, last_fault, .. } = self
                .policies_on(&probation)
                .into_iter()
                .find(|policy| policy.fallbacks >= FALLBACKS && policy.fallbacks * 2 > policy.decisions)?;
            let share = format!("left {fallbacks} of {decisions} decisions to the fallback");
            Some((
                changes,
                format!("{origin} kept faulting, and {share}: {}", last_fault.unwrap_or_default()),
            ))
        })
    }

    fn policies_on(&self, probation: &Probation) -> Vec<PolicyStatus> {
        let slots = self.core().engine.slots().into_iter();
        let mut policies: Vec<_> =
            slots.filter(|of| probation.slots.contains(&of.slot)).flat_map(|of| of.policies).collect();
        if !probation.quotas.is_empty() {
            let quotas = self.quotas.status().into_iter();
            policies
                .extend(quotas.filter(|of| probation.quotas.contains(&of.name)).flat_map(|of| of.policies));
        }
        if probation.slots.contains(&Slot::Balance) {
            policies.extend(self.pool.as_ref().map(|pool| pool.status().policy));
        }
        policies
    }

    fn dismiss_newcomer(&self) {
        let _one_at_a_time = self.swaps.one_at_a_time.lock();
        // Another change may have come meanwhile.
        let Some((changes, reason)) = self.failing_newcomer() else { return };
        let step = self.swaps.log.lock().steps.iter().nth_back(changes - 1).cloned();
        let source = step.expect("each probation belongs to a step").source;
        let name = Printable(&self.name);
        tracing::error!(controller = %name, "rolling back {}: {}", Printable(&source), Printable(&reason));
        let rolled_back = self.roll_back(ChangeKind::AutomaticRollback, changes);

        let mut log = self.swaps.log.lock();
        match rolled_back {
            Ok(_) => log.automatic_rollbacks += 1,
            Err(error) => {
                tracing::error!(controller = %name, "cannot roll back: {}", Printable(&error.to_string()));
                log.steps.iter_mut().for_each(|step| step.probation.until = Instant::MIN);
            }
        }
        log.last_rejection = Some(Rejection { at: SystemTime::now(), source, reason });
    }
}
