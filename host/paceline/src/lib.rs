//! Reconcile loops paced by sandboxed WebAssembly policies.
//!
//! A [`Controller`] keeps the keys and the timers. Policies decide whether an event needs a run, whether a
//! run may start and when to try again, and an operator swaps them while the controller runs.
//!
//! ```
//! use paceline::{Cause, Controller, Done, Event, Run};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let controller = Controller::builder("certificates").build().await?;
//! let events = controller.handle();
//! events.send(Event::new("shop/web", Cause::Changed))?;
//!
//! let reconcile = |run: Run| async move {
//!     if run.failures() < 2 {
//!         return Err("the issuer is not ready".into());
//!     }
//!     Ok(Done::ok())
//! };
//! controller.run(reconcile, events.settled()).await?;
//! # Ok(()) }
//! ```
//!
//! # Whatever a policy does
//!
//! 1. A key never runs twice at once. A run that timed out keeps its key until it has really ended.
//! 2. An event that `dedup` accepted is followed by a run that starts after it.
//! 3. Every delay and pause is cut to `max_delay`, and a key's starts are at least 1 ms apart.
//! 4. A policy that traps, hangs, grows or answers nonsense stops nothing.
//! 5. A swap loses no key, timer or failure count. A bad swap changes nothing.
//! 6. Memory follows the live keys, and an idle controller uses no CPU.
//!
//! # Features
//!
//! | feature | adds |
//! | --- | --- |
//! | `admin` | Metrics, and the HTTP endpoint that the operator's commands talk to. |
//! | `oci` | Policies from OCI registries. |
//! | `redis` | Quotas that a fleet shares through Valkey or Redis. |
//! | `tower` | Middleware for quotas and pools. |

#![cfg_attr(
    not(feature = "internals"),
    allow(dead_code, unused_imports, reason = "some items serve only the simulator and the command")
)]

#[cfg(feature = "admin")]
pub mod admin;
pub mod balance;
pub mod config;
mod controller;
mod engine;
mod lazy;
mod levels;
mod model;
pub mod policy;
mod private_file;
mod queue;
pub mod quota;
pub mod status;
mod table;
pub mod throttling;
pub mod trace;

pub use controller::{
    BuildError, Builder, Controller, Done, Failure, Handle, Run, Settled, SourceHealth, SwapError,
};
pub use engine::{HoldError, State, StateError};
pub use lazy::Lazy;
pub use model::{Cause, Event, EventError, Outcome};
pub use queue::Why;

/// What paceline's own crates share. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::controller::{Measurements, controllers, drained};
    pub use crate::engine::{Engine, Glob, Histogram, Prepared, Tallies};
    pub use crate::model::*;
    pub use crate::queue::{Ending, Started};
}
