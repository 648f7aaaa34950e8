//! The controllers of this process, so that one admin endpoint serves them all with no wiring.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Handle;
use super::shared::Shared;
use crate::status::Phase;

static CONTROLLERS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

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
