//! One save of the controller, divided among all the shards that wait for one.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use paceline::{Handle, State};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_blocking;
use tracing::debug;

use super::ownership::shard_of;

pub(super) struct Snapshots {
    handle: Handle,
    shards: u32,
    waiting: Mutex<BTreeMap<usize, oneshot::Sender<State>>>,
    hurry: Notify,
}

impl Snapshots {
    pub fn new(handle: Handle, shards: u32) -> Self {
        Self { handle, shards, waiting: Mutex::default(), hurry: Notify::new() }
    }

    /// The shard's part of the next snapshot, which begins after this call.
    pub fn next(&self, shard: usize) -> impl Future<Output = State> + use<> {
        let (give, part) = oneshot::channel();
        self.waiting.lock().insert(shard, give);
        async {
            match part.await {
                Ok(part) => part,
                // The runtime is shutting down.
                Err(_) => pending().await,
            }
        }
    }

    /// As [`Snapshots::next`], without waiting for the interval to end.
    pub async fn at_once(&self, shard: usize) -> State {
        let part = self.next(shard);
        self.hurry.notify_one();
        part.await
    }

    /// It never ends.
    pub async fn take_every(&self, interval: Option<Duration>) {
        let Some(interval) = interval else { return pending().await };
        loop {
            let _ = tokio::time::timeout(interval, self.hurry.notified()).await;
            // Before the save, which must not have begun while a shard's keys were being restored.
            let waiting = std::mem::take(&mut *self.waiting.lock());
            if waiting.is_empty() {
                continue;
            }
            let (state, count) = (self.handle.save().await, self.shards);
            debug!("one snapshot of {} serves {} shards", self.handle.name(), waiting.len());
            let wanted = Vec::from_iter(waiting.keys().copied());
            let parts = spawn_blocking(move || divide(state, &wanted, &|key| shard_of(key, count))).await;
            for (give, part) in waiting.into_values().zip(parts.unwrap_or_default()) {
                let _ = give.send(part);
            }
        }
    }
}

/// A state for each of `wanted`, which ascend. By halves, so that no key is looked at once for each shard.
fn divide(mut state: State, wanted: &[usize], shard_of: &impl Fn(&str) -> usize) -> Vec<State> {
    if let &[only] = wanted {
        state.retain(|key| shard_of(key) == only);
        return vec![state];
    }
    let (lower, upper) = wanted.split_at(wanted.len() / 2);
    let mut upper_state = state.clone();
    state.retain(|key| shard_of(key) < upper[0]);
    upper_state.retain(|key| shard_of(key) >= upper[0]);
    let mut parts = divide(state, lower, shard_of);
    parts.extend(divide(upper_state, upper, shard_of));
    parts
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use paceline::{Cause, Controller, Event};

    use super::*;

    #[tokio::test]
    async fn each_wanted_shard_gets_its_own_keys_and_no_key_is_looked_at_for_every_shard() {
        const KEYS: usize = 2000;
        let controller = Controller::builder("test").build().await.unwrap();
        let handle = controller.handle();
        (0..KEYS).for_each(|n| handle.send(Event::new(format!("web-{n}"), Cause::Listed)).unwrap());
        let state = handle.save().await;

        let (wanted, looks) = (Vec::from_iter((0..256).filter(|shard| shard % 7 != 0)), Cell::new(0));
        let parts = divide(state.clone(), &wanted, &|key| {
            looks.set(looks.get() + 1);
            shard_of(key, 256)
        });
        assert!(looks.get() <= 20 * KEYS, "{} looks", looks.get());
        assert_eq!(parts.len(), wanted.len());
        for (shard, part) in wanted.into_iter().zip(parts) {
            let mut expected = state.clone();
            expected.retain(|key| shard_of(key, 256) == shard);
            assert!(part.same_as(&expected), "shard {shard}");
        }
    }
}
