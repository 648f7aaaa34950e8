//! The controllers of this process, so that one admin endpoint serves them all with no wiring.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Handle;
use super::shared::Shared;
use crate::status::Phase;

static CONTROLLERS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

static BUILDS: AtomicUsize = AtomicUsize::new(0);

/// Counts as a controller that is being built until it is dropped.
pub struct Building(());

impl Building {
    pub fn begin() -> Self {
        BUILDS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Building {
    fn drop(&mut self) {
        BUILDS.fetch_sub(1, SeqCst);
    }
}

/// Whether any controller is being built.
#[cfg(feature = "admin")]
pub fn is_building() -> bool {
    BUILDS.load(SeqCst) > 0
}

pub fn register(shared: &Arc<Shared>) {
    let mut controllers = CONTROLLERS.lock();
    controllers.retain(|controller| controller.strong_count() > 0);
    controllers.push(Arc::downgrade(shared));
}

/// Those that have been built and have not stopped, oldest first.
pub fn controllers() -> Vec<Handle> {
    let all: Vec<_> = CONTROLLERS.lock().iter().filter_map(Weak::upgrade).collect();
    all.into_iter()
        .filter(|shared| shared.core().phase != Phase::Stopped)
        .map(|shared| Handle { shared })
        .collect()
}
