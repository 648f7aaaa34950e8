use std::sync::Arc;

use paceline::internals::drained;
use paceline::{Event, Handle, State};
use parking_lot::RwLock;
use tokio::time::Instant;

use super::checkpoint::Checkpoints;
use super::fence::Fence;
use super::snapshots::Snapshots;
use crate::source::{Listing, deliver};

/// Which shards' keys the controller works on now.
pub(crate) struct Ownership {
    handle: Handle,
    inventory: Arc<dyn Listing>,
    count: u32,
    shards: RwLock<Vec<Option<Held>>>,
}

#[derive(Clone)]
struct Held {
    fence: Fence,
    checkpoints: Option<Checkpoints>,
    /// Until then events are dropped: one would create its key anew, and the saved key would be ignored.
    listed: bool,
}

/// Every replica of every version must agree on this.
pub(super) fn shard_of(key: &str, count: u32) -> usize {
    (crc32fast::hash(key.as_bytes()) % count) as usize
}

impl Ownership {
    /// Starts with no shard.
    pub async fn new(handle: Handle, count: u32, inventory: Arc<dyn Listing>) -> Self {
        handle.assign(|_| false).await;
        Self { handle, inventory, count, shards: RwLock::new(vec![None; count as usize]) }
    }

    pub fn send(&self, event: Event) {
        let shards = self.shards.read();
        if shards[shard_of(event.key(), self.count)].as_ref().is_some_and(|held| held.listed) {
            deliver(&self.handle, event);
        }
    }

    /// Holds the `run` of a key back until its shard allows it, and stops it when the shard's Lease runs out.
    /// If the shard has just been given up, the controller is about to cancel it.
    pub fn confine<Run: Future>(&self, key: &str, run: Run) -> impl Future<Output = Run::Output> + use<Run> {
        let held = self.shards.read()[shard_of(key, self.count)].clone();
        let (fence, checkpoints) =
            held.map_or_else(|| (Fence::until(Instant::now()), None), |held| (held.fence, held.checkpoints));
        async move {
            if let Some(checkpoints) = checkpoints {
                checkpoints.wait().await;
            }
            fence.confine(run).await
        }
    }

    /// Restores a shard's keys, then lists its objects from the Store.
    pub(super) async fn gain(
        &self,
        shard: usize,
        fence: Fence,
        saved: Option<State>,
        checkpoints: Option<Checkpoints>,
    ) {
        let held = Held { fence, checkpoints, listed: false };
        // It takes effect at once. To await it would search all the keys, and find none to hand over.
        drop(self.assign(shard, Some(held.clone())));
        if let Some(mut saved) = saved {
            // Not `delete_unlisted`, which would hit another shard that is between its restore and its list.
            saved.retain(|key| shard_of(key, self.count) == shard && self.inventory.holds(key));
            self.handle.restore(saved).await;
        }
        // Under the lock, so that each change is either in the list or sent after it.
        let mut shards = self.shards.write();
        shards[shard] = Some(Held { listed: true, ..held });
        for event in self.inventory.list(&self.handle, &|key| shard_of(key, self.count) == shard) {
            deliver(&self.handle, event);
        }
    }

    /// Cancels a shard's runs, waits for them to end, and gives its state.
    pub(super) async fn give_up(&self, shard: usize) -> State {
        self.assign(shard, None).await
    }

    /// Completes when the controller is shutting down, and the shard's last run has ended.
    pub(super) async fn drained(&self, shard: usize) {
        drained(&self.handle, |key| shard_of(key, self.count) == shard).await;
    }

    pub(super) fn snapshots(&self) -> Snapshots {
        Snapshots::new(self.handle.clone(), self.count)
    }

    fn assign(&self, shard: usize, held: Option<Held>) -> impl Future<Output = State> {
        let mut shards = self.shards.write();
        shards[shard] = held;
        let (count, owned) = (self.count, Vec::from_iter(shards.iter().map(Option::is_some)));
        self.handle.assign(move |key| owned[shard_of(key, count)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_crc_32_and_spreads_numbered_names() {
        assert_eq!(shard_of("123456789", 251), 0xcbf4_3926 % 251);
        let mut sizes = [0; 8];
        (0..8000).for_each(|n| sizes[shard_of(&format!("shop/web-{n}"), 8)] += 1);
        assert!(sizes.iter().all(|size| (900..1100).contains(size)), "{sizes:?}");
    }
}
