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

/// What the last change swapped in.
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
}

/// It never returns.
pub async fn watch(shared: &Arc<Shared>) {
    loop {
        shared.activity(Sleeper::Probation, BETWEEN_LOOKS).await;
        if shared.failing_newcomer().is_some() {
            let shared = shared.clone();
            off_thread(move || shared.dismiss_newcomer()).await;
        }
    }
}

impl Shared {
    /// Says which policy fails, and how.
    fn failing_newcomer(&self) -> Option<String> {
        let probation = self.swaps.log.lock().probation.clone()?;
        if probation.until <= self.services.clock.now() {
            return None;
        }
        let mut newcomers: Vec<PolicyStatus> = Vec::new();
        let slots = self.core.lock().engine.slots();
        newcomers.extend(
            slots.into_iter().filter(|of| probation.slots.contains(&of.slot)).flat_map(|of| of.policies),
        );
        if !probation.quotas.is_empty() {
            let quotas = self.quotas.status().into_iter();
            newcomers.extend(
                quotas.filter(|quota| probation.quotas.contains(&quota.name)).flat_map(|of| of.policies),
            );
        }
        if probation.slots.contains(&Slot::Balance) {
            newcomers.extend(self.pool.as_ref().map(|pool| pool.status().policy));
        }
        let PolicyStatus { origin, decisions, fallbacks, last_fault, .. } = newcomers
            .into_iter()
            .find(|policy| policy.fallbacks >= FALLBACKS && policy.fallbacks * 2 > policy.decisions)?;
        let fault = last_fault.unwrap_or_default();
        Some(format!(
            "{origin} kept faulting, and left {fallbacks} of {decisions} decisions to the fallback: {fault}"
        ))
    }

    fn dismiss_newcomer(&self) {
        let _one_at_a_time = self.swaps.one_at_a_time.lock();
        // Another change may have come meanwhile.
        let Some(reason) = self.failing_newcomer() else { return };
        let source = self.swaps.log.lock().last_change.source.clone();
        let name = Printable(&self.name);
        tracing::error!(controller = %name, "rolling back {}: {}", Printable(&source), Printable(&reason));
        let rolled_back = self.roll_back(ChangeKind::AutomaticRollback);
        if let Err(error) = &rolled_back {
            tracing::error!(controller = %name, "cannot roll back: {}", Printable(&error.to_string()));
        }
        let mut log = self.swaps.log.lock();
        log.probation = None;
        log.automatic_rollbacks += u64::from(rolled_back.is_ok());
        log.last_rejection = Some(Rejection { at: SystemTime::now(), source, reason });
    }
}
