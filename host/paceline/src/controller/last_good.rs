//! Carries an automatic rollback, or the chance of one, over a restart.
//!
//! A restart loads the watched policy file again, whatever became of its last change. So while that change is on
//! probation, or has been rolled back, saved state holds the policies from before it.

use std::sync::Arc;
use std::time::SystemTime;

use super::shared::Shared;
use super::swaps::{Log, Step};
use crate::config::{Config, SavedConfig};
use crate::engine::{LastGood, RolledBack};
use crate::model::{Instant, Printable};
use crate::status::{Change, ChangeKind, Rejection};

/// How a controller that watches a policy file starts, given what saved state says about that file.
pub enum Resumption {
    /// The file is what was rolled back, so these policies are in force in its place.
    RolledBack(Config, Arc<LastGood>),
    /// The file is in force, on probation, and a rollback would bring back these policies.
    OnProbation(Config, Arc<LastGood>),
}

impl Resumption {
    pub fn new(file: &Config, last_good: Arc<LastGood>) -> Option<Self> {
        let Some(config) = last_good.config.load(file).filter(|config| config.validate().is_ok()) else {
            tracing::warn!("the policies from before the last change of the policy file cannot be restored");
            return None;
        };
        match &last_good.rolled_back {
            Some(rolled_back) if rolled_back.fingerprint == SavedConfig::fingerprint(file) => {
                Some(Self::RolledBack(config, last_good))
            }
            _ => (config != *file).then_some(Self::OnProbation(config, last_good)),
        }
    }
}

impl Log {
    /// Notes that the watched file's policies kept faulting, and gave way to `config`.
    pub fn reject_file(&mut self, config: &Config, source: String, rejection: &Rejection) {
        let Some(file) = &self.file_config else { return };
        let rolled_back = RolledBack {
            fingerprint: SavedConfig::fingerprint(file),
            at: rejection.at,
            source: rejection.source.clone(),
            reason: rejection.reason.clone(),
        };
        let config = SavedConfig::new(config, file);
        self.rejected_file = Some(Arc::new(LastGood { config, source, rolled_back: Some(rolled_back) }));
    }

    /// What saved state is to hold.
    pub fn last_good(&self, now: Instant) -> Option<Arc<LastGood>> {
        self.rejected_file.clone().or_else(|| {
            let step = self.steps.iter().find(|step| step.is_file && step.probation.is_running(now))?;
            let config = SavedConfig::new(&step.config_before, self.file_config.as_ref()?);
            Some(Arc::new(LastGood { config, source: step.source_before.clone(), rolled_back: None }))
        })
    }
}

impl Shared {
    /// Puts the record of changes as it was, once the policies that `resumption` asks for are in force.
    pub fn resume_changes(&self, resumption: Resumption) {
        match resumption {
            Resumption::RolledBack(_, last_good) => {
                let Some(RolledBack { at, source, reason, .. }) = last_good.rolled_back.clone() else {
                    return;
                };
                tracing::error!(
                    controller = %Printable(&self.name),
                    "{} is still as it was when it was rolled back, so the earlier policies stay: {}",
                    Printable(&source),
                    Printable(&reason)
                );
                let mut log = self.swaps.log.lock();
                let kind = ChangeKind::AutomaticRollback;
                log.last_change = Change { at: SystemTime::now(), kind, source: last_good.source.clone() };
                log.last_rejection = Some(Rejection { at: at.max(log.last_change.at), source, reason });
                log.rejected_file = Some(last_good);
            }
            Resumption::OnProbation(before, last_good) => {
                let probation = self.begin_probation(&before, &self.config());
                let mut log = self.swaps.log.lock();
                let step = Step {
                    config_before: Arc::new(before),
                    source_before: last_good.source.clone(),
                    source: log.last_change.source.clone(),
                    is_file: true,
                    probation,
                };
                log.steps.push_back(step);
            }
        }
    }
}
