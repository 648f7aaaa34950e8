//! The tokio driver: workers, timeouts, swaps, saved state and shutdown.

mod builder;
mod crew;
mod desk;
mod ending;
mod files;
mod handle;
mod inbox;
mod journal;
mod last_good;
mod lock;
mod monitor;
mod operate;
mod probation;
mod program;
mod registry;
mod run;
mod shared;
mod sources;
mod state_file;
mod swaps;
mod timeout;
mod transfer;
mod verdict;
mod worker;

use std::future::Future;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join3;
use tokio::task::JoinSet;

pub use builder::{BuildError, Builder};
pub use handle::{Handle, Settled};
pub use operate::Measurements;
pub use registry::controllers;
#[cfg(feature = "admin")]
pub use registry::is_building;
pub use run::Run;
pub use sources::SourceHealth;
pub use swaps::SwapError;
pub use transfer::drained;
pub use verdict::{Done, Failure};

use crate::config::Watcher;
use crate::engine::StateError;
use crate::status::Phase;
use shared::Shared;
use state_file::StateFile;

/// A reconcile loop. Send it events through its [`Handle`], and [`run`](Self::run) it with a reconciler.
pub struct Controller {
    shared: Arc<Shared>,
    state_file: Option<Arc<StateFile>>,
    _watcher: Option<Watcher>,
}

impl Controller {
    /// Logs, metrics and the admin endpoint know the controller by `name`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }

    /// The way to send events and to change policies, before and while it runs.
    pub fn handle(&self) -> Handle {
        Handle { shared: self.shared.clone() }
    }

    /// Calls `reconcile` for each key that is due, until `shutdown` completes. Then it starts no more runs,
    /// waits for those in flight, and saves its state.
    ///
    /// A panic in `reconcile` is a failure of that run. Dropping this future cancels the runs in flight.
    ///
    /// # Errors
    ///
    /// Only if the state file cannot be written at the end.
    pub async fn run<Reconcile, Running>(
        self,
        reconcile: Reconcile,
        shutdown: impl Future,
    ) -> Result<(), StateError>
    where
        Reconcile: Fn(Run) -> Running + Send + Sync + 'static,
        Running: Future<Output = Result<Done, Failure>> + Send + 'static,
    {
        let (shared, reconcile) = (&self.shared, Arc::new(reconcile));
        let mut workers = JoinSet::new();
        shared.set_phase(Phase::Running);

        let drive = async {
            let mut shutdown = pin!(shutdown);
            let mut is_stopping = false;
            while !(is_stopping && workers.is_empty()) {
                let (deadline, new_desks) = shared.drive();
                for desk in new_desks {
                    workers.spawn(worker::work(shared.clone(), desk, reconcile.clone()));
                }
                tokio::select! {
                    biased;
                    _ = &mut shutdown, if !is_stopping => {
                        is_stopping = true;
                        shared.set_phase(Phase::Stopping);
                        shared.progress.notify_waiters();
                    }
                    Some(_) = workers.join_next() => {}
                    () = shared.wake_driver.notified() => {}
                    () = shared.doze(deadline) => {}
                }
            }
        };
        let save_now_and_then = async {
            if let Some(file) = &self.state_file {
                file.keep_up(shared).await;
            }
        };
        tokio::select! {
            () = drive => {}
            _ = join3(probation::watch(shared), monitor::watch(shared), save_now_and_then) => {}
        }

        let (shared, file) = (shared.clone(), self.state_file.clone());
        off_thread(move || {
            shared.services.recorder.iter().for_each(|recorder| recorder.flush());
            file.map_or(Ok(()), |file| file.save_last(&shared))
        })
        .await
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.shared.set_phase(Phase::Stopped);
    }
}

impl std::fmt::Debug for Controller {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Controller").field(&self.shared.name).finish()
    }
}

/// Runs slow work where it holds up no task.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
