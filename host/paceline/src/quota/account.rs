//! One controller's dealings with the quotas.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use arcstr::ArcStr;
use smol_str::SmolStr;

use super::ledger::{AccountId, Caller, Holdup, Rank, Report, Source};
use super::rules::Prepared;
use super::{Granted, Permit, Quota, Quotas, SavedQuotas, TakeError, request};
use crate::config::Config;
use crate::model::Outcome;
use crate::policy::{Host, PolicyError};

/// Dropping it takes the controller's keys out of the line.
pub(crate) struct Account {
    quotas: Quotas,
    id: AccountId,
    /// Until a run asks for a quota, runs end without the lock.
    in_use: AtomicBool,
    busy: AtomicBool,
}

impl Quotas {
    /// `wake` is called for a deferred key whose turn has come, and `on_grant` as [`OnGrant`](super::live::OnGrant)
    /// says. No lock is held for either.
    pub(crate) fn account(
        &self,
        wake: impl Fn(&str) + Send + Sync + 'static,
        on_grant: impl Fn(&[Granted]) + Send + Sync + 'static,
    ) -> Account {
        let id = self.with(|state, _| {
            let id = AccountId(state.new_id());
            state.wakes.insert(id, Arc::new(wake));
            state.on_grant.insert(id, Arc::new(on_grant));
            id
        });
        Account { quotas: self.clone(), id, in_use: AtomicBool::new(false), busy: AtomicBool::new(false) }
    }
}

impl Account {
    /// Slow, and takes no lock.
    pub fn prepare(&self, config: &Config, host: &Host) -> Result<Prepared, PolicyError> {
        Prepared::new(config, host)
    }

    pub fn commit(&self, prepared: Prepared) {
        self.quotas.commit(self.id, prepared);
    }

    pub fn take(
        &self,
        key: &SmolStr,
        rank: &Rank,
        quotas: impl IntoIterator<Item = Quota>,
    ) -> Result<Permit, TakeError> {
        let (caller, wants) = (self.begin(key), wants_of(rank, quotas));
        let (taken, run) = self.quotas.with(|state, now| {
            let taken = wants.and_then(|wants| state.ledger.take(now, Some(&caller), wants));
            if taken.is_err() {
                state.ledger.set_rank(&caller, rank);
            }
            let run = state.run(&caller);
            run.refused = taken.as_ref().is_err_and(TakeError::is_refusal);
            (taken, run.id)
        });
        Ok(Permit::new(&self.quotas, taken?, Some((caller, run))))
    }

    pub fn wait_for<Wanted: IntoIterator<Item = Quota>>(
        &self,
        key: &SmolStr,
        rank: &Rank,
        quotas: Wanted,
    ) -> impl Future<Output = Result<Permit, TakeError>> + Send + use<Wanted> {
        let wants = wants_of(rank, quotas);
        let (caller, rank, quotas) = (self.begin(key), rank.clone(), self.quotas.clone());
        async move {
            let wants = wants?;
            let (granted, run) = quotas.with(|state, now| {
                // An earlier run may have waited in line for this.
                let woken = state.ledger.was_woken(&caller);
                let granted =
                    woken.then(|| state.ledger.take(now, Some(&caller), wants.iter().cloned()).ok());
                let run = state.run(&caller);
                run.refused = false;
                (granted.flatten(), run.id)
            });
            match granted {
                Some(pass) => Ok(Permit::new(&quotas, pass, Some((caller, run)))),
                None => quotas.wait_in_line(wants, &rank, Some((caller, run))).await,
            }
        }
    }

    /// Whether the last take of the key's current run was refused.
    pub fn refused(&self, key: &SmolStr) -> bool {
        self.in_use.load(Ordering::Acquire)
            && self.quotas.with(|state, _| state.runs.get(&self.caller(key)).is_some_and(|run| run.refused))
    }

    /// The key's run has ended. Call it before its next run starts.
    pub fn settle(&self, key: &SmolStr, outcome: Outcome, hint: Option<Duration>, error: Option<&ArcStr>) {
        if !self.in_use.load(Ordering::Acquire) {
            return;
        }
        let caller = self.caller(key);
        self.quotas.with(|state, now| {
            state.end_run(now, &caller, Some(&Report { outcome, hint, error: error.cloned() }));
            state.ledger.settle(now, &caller, outcome == Outcome::Deferred);
        });
    }

    /// Whether every worker is taken.
    pub fn set_busy(&self, busy: bool) {
        if self.in_use.load(Ordering::Acquire) && self.busy.swap(busy, Ordering::Relaxed) != busy {
            self.quotas
                .with(|state, now| state.ledger.set_busy(now, self.id, self.busy.load(Ordering::Relaxed)));
        }
    }

    /// Takes the key out of the line, and ends any run of it without telling the policies.
    pub fn forget(&self, key: &str) {
        if !self.in_use.load(Ordering::Acquire) {
            return;
        }
        let caller = self.caller(&key.into());
        self.quotas.with(|state, now| {
            state.end_run(now, &caller, None);
            state.ledger.forget(now, &caller);
        });
    }

    pub fn waits_for(&self, key: &str) -> Option<Holdup> {
        self.quotas.with(|state, now| state.ledger.waits_for(now, &self.caller(&key.into())))
    }

    /// The quotas that takes have named lately, and that only this controller defines.
    pub fn quotas_in_use(&self) -> Vec<SmolStr> {
        self.quotas.with(|state, now| state.ledger.quotas_in_use(now, self.id))
    }

    /// Every quota in the set, since a run may take from any.
    pub fn save(&self) -> SavedQuotas {
        self.quotas.save()
    }

    pub fn restore(&self, source: Source, saved: &SavedQuotas) {
        self.quotas.with(|state, now| state.ledger.restore_from(source, now, SystemTime::now(), saved));
    }

    fn caller(&self, key: &SmolStr) -> Caller {
        Caller::Key(self.id, key.clone())
    }

    fn begin(&self, key: &SmolStr) -> Caller {
        self.in_use.store(true, Ordering::Release);
        self.caller(key)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        // The callbacks may own things that take the lock when they are dropped.
        let _callbacks = self.quotas.with(|state, now| {
            let own =
                state.runs.extract_if(|caller, _| matches!(caller, Caller::Key(id, _) if *id == self.id));
            for pass in own.flat_map(|(_, run)| run.unreported) {
                state.ledger.report(now, pass, None);
            }
            state.ledger.close_account(now, self.id);
            (state.wakes.remove(&self.id), state.on_grant.remove(&self.id))
        });
        self.quotas.start_stores();
    }
}

/// What a run of this rank asks for in one take.
fn wants_of(rank: &Rank, quotas: impl IntoIterator<Item = Quota>) -> Result<Vec<Quota>, TakeError> {
    request::wants(quotas.into_iter().map(|quota| rank.claim(quota)))
}
