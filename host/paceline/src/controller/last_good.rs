//! Carries an automatic rollback, or the chance of one, over a restart.
//!
//! A restart loads the watched policy file again, whatever became of its last change. So saved state holds what
//! the file said before each change that is on probation, and the last good version. A change that is made while the
//! process is down is then on probation too.

use std::sync::Arc;
use std::time::SystemTime;

use super::probation::PROBATION_PERIOD;
use super::shared::Shared;
use super::swaps::{Log, MOST_UNDONE, Step};
use crate::config::{Config, SavedConfig};
use crate::engine::{LastGood, RolledBack};
use crate::model::{Instant, Printable};
use crate::status::{ChangeKind, Rejection};

/// What is known of the watched policy file.
pub struct WatchedFile {
    /// What a restart would put in force: what the file says, unless that has been rolled back.
    pub good: Arc<Config>,
    /// What the file says, if that has been rolled back.
    rejected: Option<(Arc<Config>, RolledBack)>,
}

/// A version of the file that a rollback could bring back until the change after it has passed its probation.
pub struct Earlier {
    config: Arc<Config>,
    until: Instant,
}

impl WatchedFile {
    pub fn new(config: Arc<Config>) -> Self {
        Self { good: config, rejected: None }
    }

    /// Given the file as it is now and what saved state says of it. Also gives the earlier versions that a rollback
    /// could still bring back, oldest first. Any of them gets the file's `needed_quotas` that it lacks.
    pub fn resume(
        file: Config,
        last_good: Option<&LastGood>,
        needed_quotas: &[String],
        now: Instant,
    ) -> (Self, Vec<Earlier>) {
        let load = |(saved, until): &(SavedConfig, Option<Instant>)| {
            let until = Some(until.unwrap_or(now + PROBATION_PERIOD)).filter(|until| *until > now)?;
            let mut config = saved.load(&file).filter(|config| config.validate().is_ok())?;
            for (name, quota) in file.quotas.iter().filter(|(name, _)| needed_quotas.contains(name)) {
                config.quotas.entry(name.clone()).or_insert_with(|| quota.clone());
            }
            Some(Earlier { config: Arc::new(config), until })
        };
        // One cannot be loaded if its component was overwritten while the process was down.
        let mut earlier: Vec<_> =
            last_good.iter().flat_map(|saved| &saved.earlier).filter_map(load).collect();
        let file = Arc::new(file);
        let rolled_back = last_good.and_then(|saved| saved.rolled_back.clone());
        let rolled_back = rolled_back.filter(|bad| bad.fingerprint == SavedConfig::fingerprint(&file));
        let watched = match earlier.pop_if(|last| rolled_back.is_some() || last.config == file) {
            Some(Earlier { config: good, .. }) if rolled_back.is_some() => {
                Self { good, rejected: Some(file).zip(rolled_back) }
            }
            _ => Self::new(file),
        };
        earlier.drain(..earlier.len().saturating_sub(MOST_UNDONE));
        (watched, earlier)
    }

    /// Notes that an automatic rollback has gone back to the file as it was when it said `good`.
    pub fn reject(&mut self, good: Arc<Config>, rejection: &Rejection) {
        let replaced = std::mem::replace(&mut self.good, good);
        let file = self.rejected.take().map_or(replaced, |(file, _)| file);
        let Rejection { source, reason, .. } = rejection.clone();
        let fingerprint = SavedConfig::fingerprint(&file);
        self.rejected = Some((file, RolledBack { fingerprint, source, reason }));
    }
}

impl Log {
    /// What saved state is to hold.
    pub fn last_good(&self, now: Instant) -> Option<Arc<LastGood>> {
        let WatchedFile { good, rejected } = self.file.as_ref()?;
        let on_probation = self.steps.iter().filter(|step| step.probation.is_running(now));
        let earlier =
            on_probation.filter_map(|step| Some((step.file_before.as_ref()?, Some(step.probation.until))));
        let file = rejected.as_ref().map_or(good, |(file, _)| file);
        let earlier: Vec<_> = earlier
            .chain([(good, None)])
            .map(|(config, until)| (SavedConfig::new(config, file), until))
            .collect();
        let rolled_back = rejected.as_ref().map(|(_, rolled_back)| rolled_back.clone());
        Some(Arc::new(LastGood { earlier, rolled_back }))
    }
}

impl Shared {
    /// Puts the file's last changes on probation again, and reports a rollback that still holds.
    pub fn resume_changes(&self, earlier: &[Earlier]) {
        let in_force = self.config();
        let later = earlier.iter().skip(1).map(|next| &next.config).chain([&in_force]);
        for (Earlier { config: before, until }, after) in earlier.iter().zip(later) {
            let mut probation = self.begin_probation(before, after);
            probation.until = *until;
            let mut log = self.swaps.log.lock();
            let source = log.last_change.source.clone();
            log.steps.push_back(Step {
                config_before: before.clone(),
                file_before: Some(before.clone()),
                source_before: source.clone(),
                source,
                probation,
            });
        }
        let mut log = self.swaps.log.lock();
        let rolled_back = log.file.as_ref().and_then(|file| file.rejected.clone());
        let Some((_, RolledBack { source, reason, .. })) = rolled_back else { return };
        tracing::error!(
            controller = %Printable(&self.name),
            "{} is still as it was when it was rolled back, so the earlier policies stay: {}",
            Printable(&source),
            Printable(&reason)
        );
        log.last_change.kind = ChangeKind::AutomaticRollback;
        log.last_rejection = Some(Rejection { at: SystemTime::now(), source, reason });
    }
}
