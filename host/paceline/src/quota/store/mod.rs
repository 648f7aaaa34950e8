//! Quotas whose memos a fleet keeps in Valkey or Redis.
//!
//! A thread for each such quota repeats one *exchange*: read the records and the server's clock, ask the
//! policies under the lock, and write back if nobody else has written meanwhile. A grant comes back as a
//! *lease*: an entry in the store that every process takes for used at each moment, until its holder spends
//! it or gives it back. One that runs out is charged, since its holder may have used it and died.
//!
//! Beside the memos the store keeps [`logs`] of what was granted, which are charged to a new policy. [`recovery`]
//! puts them back if the store loses them, and [`clock`] cancels the steps of its clock.

mod charges;
mod clock;
mod decide;
mod exchange;
mod logs;
mod messages;
#[cfg(feature = "redis")]
mod password;
mod record;
mod recovery;
mod remote;
#[cfg(feature = "redis")]
mod server;
#[cfg(not(feature = "redis"))]
#[path = "no_server.rs"]
mod server;
#[cfg(test)]
mod tests;
mod worker;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

pub(super) use messages::{Answer, Batch, Decided, Lease};
pub(super) use recovery::Seen;
pub(super) use remote::Remote;
pub(super) use worker::spawn;

/// How long a lease lasts unless it is renewed, and so how long a dead process's grants are in the way.
const LEASE: Duration = Duration::from_secs(2);

/// Tells this process's use of one store from every other in the fleet.
pub(super) type RemoteId = u64;

/// A number that no other process will draw.
pub(super) fn unique() -> u64 {
    RandomState::new().hash_one(())
}
