//! Reconcile loops paced by sandboxed WebAssembly policies.

#[cfg(feature = "admin")]
pub mod admin;
pub mod balance;
pub mod config;
mod controller;
mod engine;
mod model;
pub mod policy;
mod queue;
pub mod quota;
pub mod trace;

pub use model::{Cause, Event, EventError, Outcome};

/// What paceline's own crates share. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::model::*;
}
