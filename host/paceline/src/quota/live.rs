//! The ledger behind a lock, on a real clock, with something to fire its timers.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime;
use tokio::sync::{Notify, watch};

use super::history::Granted;
use super::ledger::{AccountId, Caller, Ledger, Pass, Report, Saving};
use super::saved::SavedQuotas;
use super::store::{self, RemoteId};
use crate::model::{Clock, Instant};

/// Tells a controller that a deferred key may run.
pub(super) type Wake = Arc<dyn Fn(&str) + Send + Sync>;

/// Tells a controller that there is more to save: these grants, whose calls have yet to go out, or else what a
/// store has shown of the fleet's.
pub(super) type OnGrant = Arc<dyn Fn(&[Granted]) + Send + Sync>;

pub(super) struct Shared {
    pub state: Mutex<State>,
    /// For the threads of the stores.
    pub changed: Condvar,
    /// For the timer tasks.
    timeout: watch::Sender<Option<Instant>>,
}

pub(super) struct State {
    pub ledger: Ledger,
    pub wakes: HashMap<AccountId, Wake>,
    pub on_grant: HashMap<AccountId, OnGrant>,
    pub tasks: HashMap<u64, Arc<Notify>>,
    /// The runs in flight that have asked for a quota.
    pub runs: HashMap<Caller, RunRecord>,
    /// No user is left, so the threads and the timer tasks end.
    pub closed: bool,
    clock: Clock,
    latest: Instant,
    last_id: u64,
    /// Each runtime that uses the quotas has a timer task, so none depends on another's staying alive.
    timed_by: Vec<runtime::Id>,
    stores: Vec<RemoteId>,
}

pub(super) struct RunRecord {
    /// Tells it from the key's other runs.
    pub id: u64,
    pub refused: bool,
    /// Permits that were dropped with no report. They hear the run's outcome.
    pub unreported: Vec<Pass>,
}

impl State {
    pub fn now(&mut self) -> Instant {
        self.latest = self.latest.max(self.clock.now());
        self.latest
    }

    /// Never zero.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn end_run(&mut self, now: Instant, caller: &Caller, report: Option<&Report>) {
        for pass in self.runs.remove(caller).into_iter().flat_map(|run| run.unreported) {
            self.ledger.report(now, pass, report);
        }
    }

    pub fn run(&mut self, caller: &Caller) -> &mut RunRecord {
        let id = self.new_id();
        self.runs.entry(caller.clone()).or_insert(RunRecord { id, refused: false, unreported: Vec::new() })
    }
}

impl Shared {
    pub fn new() -> Arc<Self> {
        let state = State {
            ledger: Ledger::new(),
            wakes: HashMap::default(),
            on_grant: HashMap::default(),
            tasks: HashMap::default(),
            runs: HashMap::default(),
            closed: false,
            clock: Clock::start(),
            latest: Instant::MIN,
            last_id: 0,
            timed_by: Vec::new(),
            stores: Vec::new(),
        };
        Arc::new(Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            timeout: watch::Sender::new(None),
        })
    }

    /// Does `work` under the lock, then sets in motion what it has made due.
    pub fn with<Result>(self: &Arc<Self>, work: impl FnOnce(&mut State, Instant) -> Result) -> Result {
        let mut state = self.state.lock();
        let now = state.now();
        let result = work(&mut state, now);

        let mut keys = Vec::new();
        while let Some(caller) = state.ledger.poll_wake() {
            match caller {
                Caller::Key(account, key) => {
                    keys.extend(state.wakes.get(&account).map(|wake| (wake.clone(), key)))
                }
                Caller::Task(id) => state.tasks.get(&id).into_iter().for_each(|task| task.notify_one()),
            }
        }
        let grants = state.ledger.poll_grants();
        let has_news = state.ledger.poll_seen_grants() || !grants.is_empty();
        let listeners: Vec<_> = state.on_grant.values().take_while(|_| has_news).cloned().collect();
        let timeout = state.ledger.poll_timeout();
        self.timeout.send_if_modified(|old| std::mem::replace(old, timeout) != timeout);
        let has_timers = timeout.is_some() || !state.stores.is_empty();
        let runtime = has_timers.then(runtime::Handle::try_current).and_then(std::result::Result::ok);
        let runtime = runtime.filter(|runtime| !state.timed_by.contains(&runtime.id()));
        state.timed_by.extend(runtime.iter().map(runtime::Handle::id));
        drop(state);

        for listener in listeners {
            listener(&grants);
        }
        self.changed.notify_all();
        if let Some(runtime) = runtime {
            runtime.spawn(Timer { shared: self.clone(), runtime: runtime.id() }.run());
        }
        for (wake, key) in keys {
            wake(&key);
        }
        result
    }

    /// Copies a little at a time, and lets takes go in between.
    pub fn save(&self) -> SavedQuotas {
        let mut saving = Saving::default();
        loop {
            let mut state = self.state.lock();
            let now = state.now();
            let has_more = saving.step(&mut state.ledger, now);
            MutexGuard::unlock_fair(state);
            if !has_more {
                return saving.finish(now, SystemTime::now());
            }
        }
    }

    /// Gives each new store its thread.
    pub fn start_stores(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let stores: Vec<_> =
            state.ledger.stores().map(|(id, name, url)| (id, name.clone(), url.clone())).collect();
        let started = std::mem::replace(&mut state.stores, stores.iter().map(|(id, ..)| *id).collect());
        drop(state);
        for (id, name, url) in stores.iter().filter(|(id, ..)| !started.contains(id)) {
            store::spawn(self, *id, name, url);
        }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
        self.timeout.send_replace(None);
    }
}

struct Timer {
    shared: Arc<Shared>,
    runtime: runtime::Id,
}

impl Timer {
    async fn run(self) {
        let mut changes = self.shared.timeout.subscribe();
        loop {
            let timeout = *changes.borrow_and_update();
            let deadline = match &*self.shared.state.lock() {
                State { closed: true, .. } => return,
                state => timeout.map(|at| state.clock.deadline(at)),
            };
            let Some(deadline) = deadline else {
                let _ = changes.changed().await;
                continue;
            };
            if tokio::time::timeout_at(deadline, changes.changed()).await.is_err() {
                self.shared.with(|state, now| state.ledger.handle_timeout(now));
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.shared.state.lock().timed_by.retain(|runtime| *runtime != self.runtime);
    }
}
