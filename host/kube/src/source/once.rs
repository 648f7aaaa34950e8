//! One pass over the objects, which ends with the controller's own writes in its saved versions.
//!
//! A key that gave up runs again only if its object differs from the saved version. If that version were from
//! before the run's writes, an operator who undid one of them later could not be told from the controller itself.

use std::collections::HashMap;
use std::time::Duration;

use kube::Api;
use kube::api::ListParams;
use paceline::{Cause, Event, Handle};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::inventory::Inventory;
use super::{Object, deliver};
use crate::problem::describe;

/// Under some policies an event runs a key that gave up, and that run writes again. This bounds the pass.
const MAX_ROUNDS: usize = 3;
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(20);
const CATCH_UP_POLL: Duration = Duration::from_millis(20);

/// The events since the listing. They are held back, because each would run a healthy key again.
#[derive(Default)]
pub(super) struct HeldEvents(Mutex<HashMap<String, Held>>);

#[derive(Default)]
struct Held {
    /// The latest of each cause and author, in order.
    events: Vec<Event>,
    /// Somebody else has changed the object. That is for the next pass, which finds it only if no later version is saved.
    is_closed: bool,
}

impl HeldEvents {
    /// Keeps the controller's own writes and anybody's status, for the keys that `controller` has.
    pub fn hold(&self, controller: &Handle, event: Event) {
        if controller.version_of(event.key()).is_none() {
            return;
        }
        let is_own = |event: &Event| event.clone().self_caused(true) == *event;
        let mut all = self.0.lock();
        let held = all.entry(event.key().into()).or_default();
        held.is_closed |= !is_own(&event) && !matches!(event.cause(), Cause::Status | Cause::Resync);
        if !held.is_closed {
            held.events
                .retain(|earlier| (earlier.cause(), is_own(earlier)) != (event.cause(), is_own(&event)));
            held.events.push(event);
        }
    }

    /// Delivers the events of the failing keys, and says whether there were any.
    fn release_failing(&self, controller: &Handle) -> bool {
        let is_failing = |key: &str| controller.explain(key).is_some_and(|key| key.failures > 0);
        let mut released = Vec::new();
        for (_, held) in self.0.lock().iter_mut().filter(|(key, _)| is_failing(key)) {
            released.append(&mut held.events);
        }
        let has_any = !released.is_empty();
        for event in released {
            deliver(controller, event);
        }
        has_any
    }
}

/// Completes once `controller` has settled, and the keys that gave up have heard of the writes until then.
pub(super) async fn settle<K: Object>(
    controller: &Handle,
    held: &HeldEvents,
    inventory: &Inventory<K>,
    api: &Api<K>,
    selectors: &ListParams,
) {
    for _ in 0..MAX_ROUNDS {
        if controller.settled().await.gave_up == 0 {
            return;
        }
        if !matches!(timeout(CATCH_UP_TIMEOUT, catch_up(inventory, api, selectors)).await, Ok(Ok(()))) {
            warn!("cannot tell whether the watch of {} has seen the last runs' writes", describe(api));
        }
        if !held.release_failing(controller) {
            return;
        }
    }
    controller.settled().await;
}

/// Waits until the watch has brought every write that the server has now.
async fn catch_up<K: Object>(
    inventory: &Inventory<K>,
    api: &Api<K>,
    selectors: &ListParams,
) -> kube::Result<()> {
    let mut page = selectors.clone();
    loop {
        let listed = api.list_metadata(&page).await?;
        for object in &listed.items {
            while inventory.is_behind(&object.metadata) {
                sleep(CATCH_UP_POLL).await;
            }
        }
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}
