use std::sync::{Arc, OnceLock};

use kube::Api;
use kube::Resource;
use kube::runtime::watcher;
use paceline::throttling::Throttling;
use paceline::{Event, EventError, Handle};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::inventory::Inventory;
use crate::watch::Watch;

pub(super) type Receiver = Box<dyn Fn(Event) + Send + Sync>;

/// Where a source's events go, and what all its watches share.
pub(super) struct Outlet<K> {
    pub inventory: Arc<Inventory<K>>,
    pub controller: Handle,
    pub throttling: Throttling,
    /// Set once every resource has been listed. Until then events are dropped: their versions would replace
    /// the saved ones, before the listing could be compared with those.
    pub receiver: OnceLock<Receiver>,
}

impl<K> Outlet<K> {
    pub fn watch<Other: Resource + DeserializeOwned>(
        &self,
        api: Api<Other>,
        config: watcher::Config,
    ) -> Watch<Other> {
        Watch::new(api, config, &self.throttling, Some(&self.controller))
    }

    pub fn send(&self, event: impl FnOnce(&Inventory<K>) -> Option<Event>) {
        if let Some(receive) = self.receiver.get()
            && let Some(event) = event(&self.inventory)
        {
            receive(event);
        }
    }
}

/// Sends an event, and logs a refusal.
pub(crate) fn deliver(handle: &Handle, event: Event) {
    let Err(error) = handle.send(event.clone()) else { return };
    if let EventError::TooLong { part: "labels", .. } = error {
        warn!("{error}; the policies will see no labels for it");
        deliver(handle, event.labels(std::iter::empty::<(&str, &str)>()));
    } else {
        warn!("{error}");
    }
}
