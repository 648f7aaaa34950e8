//! Saves before runs, for a shard whose holders keep dying.
//!
//! A controller backs a key off when it has been in flight at several deaths of the process. A run that kills
//! the process at once would never be saved as in flight, so each run first waits for a save.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

/// A holder that dies sooner than this may have been killed by a run. Checkpoints last as long.
pub(super) const SHORT_TENURE: Duration = Duration::from_secs(120);
/// A save that fails delays a run by no more than this.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// Dropped when a state that was taken after it arrived has been saved.
pub(super) type Request = oneshot::Sender<()>;

#[derive(Clone)]
pub(crate) struct Checkpoints {
    requests: mpsc::UnboundedSender<Request>,
    until: Instant,
}

impl Checkpoints {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Request>) {
        let (requests, received) = mpsc::unbounded_channel();
        (Self { requests, until: Instant::now() + SHORT_TENURE }, received)
    }

    /// Waits until the runs that are now in flight have been saved as such.
    pub async fn wait(&self) {
        let (request, saved) = oneshot::channel();
        if Instant::now() < self.until && self.requests.send(request).is_ok() {
            let _ = timeout(MAX_WAIT, saved).await;
        }
    }
}
