//! Replicas that share the keys out by Leases, and hand their state on through ConfigMaps.
//!
//! Why a key never runs in two replicas at once, with D the Lease's duration:
//! - A holder works until 2/3 D after it *sent* its last renewal that succeeded.
//! - Another replica takes over D after it *first saw* that renewal, by a write that fails if there has
//!   been a later one.
//!
//! Each counts on its own monotonic clock, so clocks need not agree. The last third is for runs to end.

mod checkpoint;
mod election;
mod fence;
mod lease;
mod ownership;
mod packing;
mod roster;
mod saved;
mod snapshots;
mod tenure;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::error::{Error, require};
use crate::replica::Replica;
use election::Election;
pub(crate) use ownership::Ownership;
#[cfg(feature = "internals")]
pub use packing::unpack;
use snapshots::Snapshots;

const MAX_SHARDS: u32 = 256;

/// How a controller's replicas share its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leases {
    shards: u32,
    duration: Duration,
}

impl Leases {
    /// One replica works, and the others stand by.
    pub fn leader() -> Self {
        Self::shards(1)
    }

    /// Keys fall into `count` shards by their hash, and the shards spread evenly over the replicas that
    /// are alive. From 1 to 256, and the same in every replica.
    pub fn shards(count: u32) -> Self {
        Self { shards: count, duration: Duration::from_secs(15) }
    }

    /// How long a dead replica's shards wait for another: whole seconds, 15 by default. A holder renews
    /// five times in this span, and stops after two thirds of it without a renewal.
    #[must_use]
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = duration;
        self
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        require(
            (1..=MAX_SHARDS).contains(&self.shards),
            "the number of shards",
            "from 1 to 256",
            self.shards,
        )?;
        let whole = self.duration.subsec_nanos() == 0 && (1..=3600).contains(&self.duration.as_secs());
        require(whole, "the duration of a Lease", "whole seconds, from 1 to 3600", self.duration)
    }

    pub(crate) fn count(self) -> u32 {
        self.shards
    }

    fn renewal_period(self) -> Duration {
        self.duration / 5
    }

    /// How long a renewal lets its sender work.
    fn working_span(self) -> Duration {
        self.duration * 2 / 3
    }
}

/// What the tasks of one replica share.
pub(crate) struct Fleet {
    replica: Arc<Replica>,
    ownership: Arc<Ownership>,
    save_every: Option<Duration>,
    snapshots: Snapshots,
    /// Cancelled when the controller is told to stop. Its last runs may still be going.
    shutdown: CancellationToken,
}

impl Fleet {
    pub fn new(
        replica: Arc<Replica>,
        ownership: Arc<Ownership>,
        save_every: Option<Duration>,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self { snapshots: ownership.snapshots(), replica, ownership, save_every, shutdown })
    }

    /// Takes part until the shutdown, then saves and lets go of each shard as its runs end.
    pub async fn run(self: Arc<Self>, leases: Option<Leases>) {
        let holding = async {
            match leases {
                Some(leases) => Election::new(self.clone(), leases).run().await,
                None => tenure::serve(&self, 0, &fence::Fence::endless(), &CancellationToken::new()).await,
            }
        };
        tokio::select! {
            () = holding => {}
            () = self.snapshots.take_every(self.save_every) => {}
            () = self.snapshots.announce_charges(), if self.save_every.is_some() => {}
        }
    }
}
