use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use super::desk::Desk;
use crate::model::Cause;
use crate::queue::{Started, Why};
use crate::quota::{Permit, Quota, Rank, TakeError};

/// One call of the reconciler, for one key.
///
/// When a run times out, is cancelled by an event or loses its shard, its future is dropped. Its key stays taken
/// until this is dropped too, so move it into any work that outlives the future, such as a blocking task.
pub struct Run {
    key: SmolStr,
    rank: Rank,
    cause: Option<Cause>,
    failures: u32,
    why: Why,
    desk: Arc<Desk>,
    serial: u64,
}

impl Run {
    pub(super) fn new(started: &Started, desk: Arc<Desk>, serial: u64) -> Self {
        let Started { cause, failures, why, .. } = *started;
        let rank = Rank { priority: started.priority, group: started.group.clone() };
        Self { key: started.key.clone(), rank, cause, failures, why, desk, serial }
    }

    /// What to reconcile.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The cause of the most urgent event that this run serves, or none if only a timer started it.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Why it started.
    pub fn why(&self) -> Why {
        self.why
    }

    /// Unsuccessful runs in a row before this one.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Takes from all of these quotas, or from none, without waiting.
    ///
    /// Pass a refusal on with `?`. The run then ends as deferred, which frees its worker and is no failure,
    /// and the key runs again when its quotas admit it. A permit that is not reported hears how the run went.
    pub fn take(&self, quotas: impl IntoIterator<Item = Quota>) -> Result<Permit, TakeError> {
        let services = &self.desk.services;
        let quotas: Vec<Quota> = quotas.into_iter().collect();
        if let Some(recorder) = &services.recorder {
            recorder.calls(services.clock.now(), &self.key, &quotas);
        }
        services.account.take(&self.key, &self.rank, quotas)
    }

    /// As [`take`](Self::take), but waits in line, and keeps its worker meanwhile. For short waits.
    pub async fn wait_for(&self, quotas: impl IntoIterator<Item = Quota>) -> Result<Permit, TakeError> {
        let services = &self.desk.services;
        let (asked, quotas) = (services.clock.now(), quotas.into_iter().collect::<Vec<_>>());
        let permit = services.account.wait_for(&self.key, &self.rank, quotas.clone()).await;
        if let Some(recorder) = &services.recorder {
            recorder.waited(asked, services.clock.now(), &self.key, &quotas);
        }
        permit
    }

    /// Whether the run has timed out, been cancelled or lost its shard, for blocking work to check now and then.
    pub fn is_cancelled(&self) -> bool {
        self.desk.is_cancelled(self.serial)
    }

    /// Completes when the run has timed out, been cancelled or lost its shard, for a task that it has spawned.
    pub async fn cancelled(&self) {
        self.desk.cancelled(self.serial).await;
    }

    /// A check that outlives this. While the run's future is being dropped, it tells a cancellation from a timeout,
    /// which marks the run only afterwards.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn cancellation_check(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let (desk, serial) = (self.desk.clone(), self.serial);
        move || desk.is_cancelled(serial)
    }

    /// Ends a run that has timed out or been cancelled with `failure` instead.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn end_late(self, failure: super::Failure) {
        if self.is_cancelled() {
            *self.desk.late_failure.lock() = Some(failure);
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.desk.note_dropped(self.serial);
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, cause, failures, why, .. } = self;
        let mut out = out.debug_struct("Run");
        out.field("key", key).field("why", why).field("cause", cause).field("failures", failures).finish()
    }
}
