//! What one worker shares with its runs. It outlives them, so that a run allocates nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::Notify;

use super::shared::Services;

/// Runs at one desk are numbered from 1. Each field holds the latest run that it applies to.
pub struct Desk {
    pub number: usize,
    pub services: Arc<Services>,
    /// Wakes the worker when it is idle.
    pub bell: Notify,
    cancelled: AtomicU64,
    /// Its [`Run`](super::Run) has been dropped.
    dropped: AtomicU64,
    changed: Notify,
}

impl Desk {
    pub fn new(number: usize, services: Arc<Services>) -> Arc<Self> {
        let (bell, cancelled, dropped, changed) = Default::default();
        Arc::new(Self { number, services, bell, cancelled, dropped, changed })
    }

    pub fn cancel(&self, serial: u64) {
        self.cancelled.fetch_max(serial, SeqCst);
        self.changed.notify_waiters();
    }

    pub fn is_cancelled(&self, serial: u64) -> bool {
        self.cancelled.load(SeqCst) == serial
    }

    pub async fn cancelled(&self, serial: u64) {
        self.until(|| self.is_cancelled(serial)).await;
    }

    pub fn note_dropped(&self, serial: u64) {
        self.dropped.fetch_max(serial, SeqCst);
        if self.is_cancelled(serial) {
            self.changed.notify_waiters();
        }
    }

    /// For a run that is cancelled.
    pub async fn dropped(&self, serial: u64) {
        self.until(|| self.dropped.load(SeqCst) == serial).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }
}
