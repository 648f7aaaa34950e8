//! Keys that move: into saved state, out of it, and between the replicas of a sharded controller.

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use super::journal::Record;
use super::shared::Shared;
use super::{Handle, off_thread};
use crate::engine::{KeyFilter, Restoring, Saving, State};
use crate::quota::{Granted, Source};

impl Handle {
    /// The controller's state, for a store of your own. Runs go on meanwhile, and one that is in flight is
    /// saved as still owed.
    pub async fn save(&self) -> State {
        let shared = self.shared.clone();
        off_thread(move || shared.save(Saving::default())).await
    }

    /// Completes once a quota has been charged since the last [`save`](Self::save). A store of your own should then
    /// save soon, because a quota forgets the grants that a crash keeps from being saved.
    pub async fn quota_charged(&self) {
        loop {
            let charged = self.shared.quota_charged.notified();
            if self.shared.has_unsaved_grants.load(SeqCst) {
                return;
            }
            charged.await;
        }
    }

    /// Takes in the keys of `state` that it does not hold, as when it takes over from another replica.
    pub async fn restore(&self, state: State) {
        let shared = self.shared.clone();
        off_thread(move || shared.restore(state)).await;
    }

    /// Makes the keys that `owns` accepts the only ones that this controller serves.
    ///
    /// From this call on, other keys do not start, their events are dropped, and their runs are cancelled,
    /// which is no failure. The future completes when those runs have ended, and hands over the keys that
    /// this call took away. `owns` is called under the controller's lock, so it must be quick.
    pub fn assign<Owns>(&self, owns: Owns) -> impl Future<Output = State> + Send + use<Owns>
    where
        Owns: Fn(&str) -> bool + Send + Sync + 'static,
    {
        let (shared, owns): (_, KeyFilter) = (self.shared.clone(), Arc::new(owns));
        let (taken, cancelled) = shared.update(|core, _| {
            let owned = core.engine.assign(owns.clone());
            let taken: KeyFilter =
                Arc::new(move |key| owned.as_ref().is_none_or(|owned| owned(key)) && !owns(key));
            let runs = core.crew.runs().filter(|(_, run)| taken(&run.key));
            let cancelled: Vec<_> = runs.map(|(desk, run)| (desk.clone(), run.serial)).collect();
            cancelled.iter().for_each(|(desk, serial)| desk.cancel(*serial));
            (taken, cancelled)
        });
        async move {
            loop {
                let progress = shared.progress.notified();
                let is_cancelled =
                    |desk, serial| cancelled.iter().any(|run| Arc::ptr_eq(&run.0, desk) && run.1 == serial);
                if !shared.core().crew.runs().any(|(desk, run)| is_cancelled(desk, run.serial)) {
                    break;
                }
                progress.await;
            }
            off_thread(move || {
                let state = shared.save(Saving::handing_over(taken));
                state.keys().for_each(|key| shared.services.account.forget(key));
                state
            })
            .await
        }
    }
}

/// Completes when the controller is shutting down, and has heard the end of every run whose key `concerns`
/// accepts. Those keys never run there again. `concerns` is called under the controller's lock.
pub async fn drained(handle: &Handle, concerns: impl Fn(&str) -> bool) {
    loop {
        let progress = handle.shared.progress.notified();
        {
            let core = handle.shared.core();
            if core.is_stopping() && !core.crew.runs().any(|(_, run)| concerns(&run.key)) {
                return;
            }
        }
        progress.await;
    }
}

impl Handle {
    /// The version that it holds for `key`.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn version_of(&self, key: &str) -> Option<String> {
        self.shared.core().engine.version_of(key).map(String::from)
    }

    /// As [`send`](Self::send), for a source that will not list its keys again. With a state file, the event then
    /// outlasts a SIGKILL.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn send_and_journal(&self, event: crate::Event) -> Result<(), crate::EventError> {
        let Some(journal) = &self.shared.services.journal else { return self.send(event) };
        // In this order, so that a save which drops the record has the event.
        self.send(event.clone())?;
        journal.append(&Record::Sent(event));
        Ok(())
    }

    /// Saves to the state file now, if there is one. It blocks.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn save_state_file(&self) -> Result<(), crate::StateError> {
        self.shared.state_file.upgrade().map_or(Ok(()), |file| file.save(&self.shared))
    }
}

impl Shared {
    /// Has the grants in the journal before their calls go out, and the quotas in the state file soon.
    pub fn note_grants(&self, grants: &[Granted]) {
        if let Some(journal) = &self.services.journal {
            for granted in grants {
                journal.append(&Record::Granted(granted.clone()));
            }
            self.save_soon();
        }
        if !grants.is_empty() && !self.has_unsaved_grants.swap(true, SeqCst) {
            self.quota_charged.notify_waiters();
        }
    }

    pub fn save(&self, mut saving: Saving) -> State {
        self.in_steps(|engine, now| saving.step(now, engine));
        let mut state = saving.finish(self.services.clock.now(), SystemTime::now());
        self.has_unsaved_grants.store(false, SeqCst);
        state.quotas = Arc::new(self.services.account.save());
        let last_good = self.swaps.log.lock().last_good(self.services.clock.now());
        state.complete(self.program.id(), last_good);
        state
    }

    /// Takes in the events that the last process journaled and did not live to save.
    pub fn resend(&self, journaled: Vec<Record>) {
        let event = |record| if let Record::Sent(event) = record { Some(event) } else { None };
        let mut events = journaled.into_iter().filter_map(event).collect();
        self.update(|core, now| core.engine.handle_accepted(now, &mut events));
    }

    pub fn restore(&self, mut state: State) {
        state.shift(self.services.clock.now(), SystemTime::now());
        self.restore_in_place(state, Source::Replica);
    }

    /// For state whose timeline this controller's clock continues.
    pub fn restore_in_place(&self, state: State, source: Source) {
        self.services.account.restore(source, &state.quotas);
        let mut restoring = Restoring::new(state, self.program.id());
        let wait = self.orphan_time.as_ref().map_or(Duration::ZERO, |wait| wait(&self.config()));
        self.in_steps(|engine, now| {
            restoring.step(now, engine, |engine, started| engine.handle_interruption(now, started, wait))
        });
    }
}
