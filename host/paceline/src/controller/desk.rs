//! What one worker shares with its runs. It outlives them, so that a run allocates nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Failure;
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
    /// How a run that timed out, or was cancelled, really ended, if it has said.
    pub late_failure: Mutex<Option<Failure>>,
}

impl Desk {
    pub fn new(number: usize, services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self {
            number,
            services,
            bell: Notify::new(),
            cancelled: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
            changed: Notify::new(),
            late_failure: Mutex::new(None),
        })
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
