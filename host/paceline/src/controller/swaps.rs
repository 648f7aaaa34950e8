//! Changes of policy: from the watched file, from code, and back again. The latest change wins.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::last_good::WatchedFile;
use super::probation::Probation;
use super::shared::Shared;
use super::{Handle, off_thread};
use crate::config::{Config, ConfigError};
use crate::engine::{DryRunner, Prepared};
use crate::model::Printable;
use crate::policy::{Policy, PolicyError, Slot};
use crate::status::{Change, ChangeKind, DryRun, Rejection};

/// How many changes in a row can be rolled back.
pub const MOST_UNDONE: usize = 10;

/// Why the policies stayed as they were.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SwapError {
    /// A value is out of its range, or a quota that runs take is missing.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A policy did not start.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// Change the quota in [`Handle::config`], and [`apply`](Handle::apply) that.
    #[error("a quota has a name, so it changes through `apply`, not `swap`")]
    UnnamedQuota,
    /// Apply the policies that you want instead.
    #[error("there is no earlier change to roll back")]
    NothingToRollBack,
}

pub struct Swaps {
    /// Held for the whole of a change, so that two cannot undo each other.
    pub one_at_a_time: Mutex<()>,
    /// Held only briefly, so that `status` does not wait for a compiler.
    pub log: Mutex<Log>,
}

pub struct Log {
    pub last_change: Change,
    /// The changes that can be rolled back, oldest first.
    pub steps: VecDeque<Step>,
    pub last_rejection: Option<Rejection>,
    pub swaps: u64,
    pub rejections: u64,
    pub automatic_rollbacks: u64,
    pub file: Option<WatchedFile>,
}

/// One change: what it replaced, and what it brought in.
#[derive(Clone)]
pub struct Step {
    pub config_before: Arc<Config>,
    pub source_before: String,
    pub source: String,
    /// If it came from the watched file, what a restart would have put in force until then.
    pub file_before: Option<Arc<Config>>,
    pub probation: Probation,
}

impl Swaps {
    pub fn new(source: String, file: Option<WatchedFile>) -> Self {
        let last_change = Change { at: SystemTime::now(), kind: ChangeKind::Start, source };
        let log = Log {
            last_change,
            steps: VecDeque::new(),
            last_rejection: None,
            swaps: 0,
            rejections: 0,
            automatic_rollbacks: 0,
            file,
        };
        Self { one_at_a_time: Mutex::new(()), log: Mutex::new(log) }
    }
}

impl Handle {
    /// The settings and policies in force.
    pub fn config(&self) -> Config {
        Config::clone(&self.shared.config())
    }

    /// Puts `config` in force between two decisions. No key, timer or count is lost, and a policy that is
    /// unchanged is not restarted. Logs and the status name `source` as where it came from.
    ///
    /// It stands until the next change, whether that comes from code or from the watched policy file.
    ///
    /// # Errors
    ///
    /// If any part of it is refused, nothing changes.
    pub async fn apply(&self, config: Config, source: &str) -> Result<(), SwapError> {
        let (shared, source) = (self.shared.clone(), source.to_owned());
        off_thread(move || shared.change(ChangeKind::Apply, &source, |old| *old = config)).await
    }

    /// As [`apply`](Self::apply), for one slot. A `limit` replaces the whole chain.
    pub async fn swap(&self, slot: Slot, policy: Policy) -> Result<(), SwapError> {
        let (shared, source) = (self.shared.clone(), policy.origin().to_owned());
        let edit: fn(&mut Config, Policy) = match slot {
            Slot::Dedup => |config, policy| config.dedup = policy,
            Slot::Limit => |config, policy| config.limit = vec![policy],
            Slot::Backoff => |config, policy| config.backoff = policy,
            Slot::Balance => |config, policy| config.balance = policy,
            Slot::Quota => return Err(SwapError::UnnamedQuota),
        };
        off_thread(move || shared.change(ChangeKind::Apply, &source, |config| edit(config, policy))).await
    }

    /// Undoes the last change, and gives the source of what is then in force. Ten can be undone in a row.
    pub async fn rollback(&self) -> Result<String, SwapError> {
        let shared = self.shared.clone();
        off_thread(move || {
            let _one_at_a_time = shared.swaps.one_at_a_time.lock();
            shared.roll_back(ChangeKind::Rollback, 1)
        })
        .await
    }

    /// What [`apply`](Self::apply) would do now. It changes nothing.
    pub async fn dry_run(&self, config: Config) -> Result<DryRun, SwapError> {
        let shared = self.shared.clone();
        off_thread(move || shared.dry_run(&config)).await
    }

    /// Logs, and shows in the status, that policies from `source` could not even be read.
    pub fn reject(&self, source: &str, reason: &dyn Display) {
        self.shared.reject(source, reason);
    }
}

impl Shared {
    pub fn config(&self) -> Arc<Config> {
        self.core().engine.config().clone()
    }

    pub fn change(
        &self,
        kind: ChangeKind,
        source: &str,
        edit: impl FnOnce(&mut Config),
    ) -> Result<(), SwapError> {
        let _one_at_a_time = self.swaps.one_at_a_time.lock();
        let old = self.config();
        let mut new = Config::clone(&old);
        edit(&mut new);
        // Saving a file again must not use up a step of `rollback`.
        if new == *old {
            let mut log = self.swaps.log.lock();
            log.last_change = Change { at: SystemTime::now(), kind, source: source.into() };
            log.note_file(kind, old);
            drop(log);
            self.save_soon();
            tracing::info!(controller = %Printable(&self.name), "{} changes nothing", Printable(source));
            return Ok(());
        }
        self.install(kind, &old, &new).inspect_err(|error| self.reject(source, error))?;
        let probation = self.begin_probation(&old, &new);

        let mut log = self.swaps.log.lock();
        if log.steps.len() == MOST_UNDONE {
            log.steps.pop_front();
        }
        let source_before = log.last_change.source.clone();
        let file_before = log.note_file(kind, Arc::new(new));
        log.steps.push_back(Step {
            config_before: old,
            file_before,
            source_before,
            source: source.into(),
            probation,
        });
        drop(log);
        if kind == ChangeKind::File {
            // A restart would load the new file, so what a rollback needs must be saved by then.
            self.save_now();
        }
        self.swaps.log.lock().record(kind, source);
        tracing::info!(controller = %Printable(&self.name), "applied {}", Printable(source));
        Ok(())
    }

    /// Undoes this many changes. The caller holds `one_at_a_time`.
    pub fn roll_back(&self, kind: ChangeKind, changes: usize) -> Result<String, SwapError> {
        let step = self.swaps.log.lock().steps.iter().nth_back(changes - 1).cloned();
        let Step { config_before, source_before: source, .. } = step.ok_or(SwapError::NothingToRollBack)?;
        self.install(kind, &self.config(), &config_before)?;
        self.restart_probations();

        let mut log = self.swaps.log.lock();
        let kept = log.steps.len() - changes;
        log.steps.truncate(kept);
        log.record(kind, &source);
        tracing::info!(controller = %Printable(&self.name), "rolled back to the earlier {}", Printable(&source));
        Ok(source)
    }

    pub fn reject(&self, source: &str, reason: &dyn Display) {
        let reason = reason.to_string();
        let one_line = reason.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let (name, shown) = (Printable(&self.name), Printable(source));
        tracing::error!(controller = %name, "rejected {shown}, and changed nothing: {}", Printable(&one_line));
        let mut log = self.swaps.log.lock();
        log.last_rejection = Some(Rejection { at: SystemTime::now(), source: source.into(), reason });
        log.rejections += 1;
    }

    /// All that can fail comes before the first thing that takes effect.
    fn install(&self, kind: ChangeKind, old: &Config, new: &Config) -> Result<(), SwapError> {
        // A faulting quota refuses every take, so the change that added it is undone all the same.
        if kind != ChangeKind::AutomaticRollback {
            self.validate(new)?;
        }
        let prepared = Prepared::new(new, &self.host, Some(old), &[])?;
        self.install_services(new)?;
        let replaced = self.update(|core, now| {
            self.services.recorder.iter().for_each(|recorder| recorder.swap(now, new));
            core.engine.swap(prepared)
        });
        drop(replaced);
        self.wake_driver.notify_one();
        Ok(())
    }

    /// Also refuses a config without a quota that runs take, since each of those runs would fail.
    fn validate(&self, new: &Config) -> Result<(), ConfigError> {
        new.validate()?;
        let in_use = self.services.account.quotas_in_use();
        let mut needed =
            self.needed_quotas.iter().map(String::as_str).chain(in_use.iter().map(|name| &**name));
        needed.try_for_each(|name| new.check_defines_quota(name))
    }

    /// The quotas and the pool.
    pub fn install_services(&self, config: &Config) -> Result<(), PolicyError> {
        let host = config.host(&self.host);
        let quotas = self.services.account.prepare(config, &host)?;
        if let Some(pool) = &self.pool {
            pool.commit(pool.prepare(config, &host)?)?;
        }
        self.services.account.commit(quotas);
        Ok(())
    }

    fn dry_run(&self, new: &Config) -> Result<DryRun, SwapError> {
        self.validate(new)?;
        let (old, host) = (self.config(), new.host(&self.host));
        let retimed: &[Slot] =
            if new.max_delay == old.max_delay { &[] } else { &[Slot::Limit, Slot::Backoff] };
        let prepared = Prepared::new(new, &self.host, Some(&old), retimed)?;
        self.services.account.prepare(new, &host)?;
        self.pool.as_ref().map(|pool| pool.prepare(new, &host)).transpose()?;

        let slots = self.changed_slots(&prepared, &old, new);
        let keys = self.core().engine.counts();
        let mut runner = DryRunner::new(prepared, slots, keys);
        self.in_steps(|engine, now| runner.step(now, engine));
        Ok(runner.findings)
    }

    fn changed_slots(&self, prepared: &Prepared, old: &Config, new: &Config) -> Vec<Slot> {
        let mut slots = prepared.slots();
        slots.extend((old.quotas != new.quotas).then_some(Slot::Quota));
        slots.extend((old.balance != new.balance && self.pool.is_some()).then_some(Slot::Balance));
        slots
    }
}

impl Log {
    /// If the change came from the watched file, notes what that says now, and gives what was good until then.
    fn note_file(&mut self, kind: ChangeKind, config: Arc<Config>) -> Option<Arc<Config>> {
        let file = self.file.as_mut().filter(|_| kind == ChangeKind::File)?;
        Some(std::mem::replace(file, WatchedFile::new(config)).good)
    }

    fn record(&mut self, kind: ChangeKind, source: &str) {
        self.last_change = Change { at: SystemTime::now(), kind, source: source.into() };
        self.swaps += 1;
    }
}
