//! One save of the controller, divided among all the shards that wait for one.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use paceline::{Handle, State};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use super::ownership::shard_of;

/// Saves that a quota's charges bring forward cost this much of their budget for each shard that is written.
const COST_OF_A_WRITE: Duration = Duration::from_millis(500);
/// So many of those saves can follow each other at once, which covers a small quota that is spent in a burst.
const BURST_OF_SAVES: u32 = 10;

pub(super) struct Snapshots {
    handle: Handle,
    shards: u32,
    waiting: Mutex<BTreeMap<usize, oneshot::Sender<State>>>,
    hurry: Notify,
    /// Whether a quota has ever been charged. It is sent again each time that every shard should be saved.
    charges: watch::Sender<bool>,
    /// How long the last snapshot took.
    taken: watch::Sender<Duration>,
}

impl Snapshots {
    pub fn new(handle: Handle, shards: u32) -> Self {
        Self {
            handle,
            shards,
            waiting: Mutex::default(),
            hurry: Notify::new(),
            charges: watch::Sender::default(),
            taken: watch::Sender::default(),
        }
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

    /// Changes when a shard should be saved for the sake of the quotas. Each shard's state must have the grants
    /// made before it was gained too, since the next holder may restore it first.
    pub fn charges(&self) -> watch::Receiver<bool> {
        let mut charges = self.charges.subscribe();
        if *charges.borrow() {
            charges.mark_changed();
        }
        charges
    }

    /// Asks the shards to save soon after each charge to a quota, so that a kill does not refill it. A busy
    /// quota is saved at a pace that the API server and the controller can bear. It never ends.
    pub async fn announce_charges(&self) {
        let (mut taken, mut paid_until) = (self.taken.subscribe(), Instant::now());
        loop {
            self.handle.quota_charged().await;
            let shards = u32::try_from(self.charges.receiver_count()).unwrap_or(self.shards);
            let cost = (COST_OF_A_WRITE * shards).max(*taken.borrow() * 10);
            let burst = cost * BURST_OF_SAVES;
            paid_until = paid_until.max(Instant::now()) + cost;
            if paid_until > Instant::now() + burst {
                sleep_until(paid_until - burst).await;
            }
            taken.mark_unchanged();
            self.charges.send_replace(true);
            // Until a snapshot has begun, the controller would report the same charge again.
            let _ = tokio::time::timeout(COST_OF_A_WRITE, taken.changed()).await;
        }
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
            let began = Instant::now();
            let (state, count) = (self.handle.save().await, self.shards);
            self.taken.send_replace(began.elapsed());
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
