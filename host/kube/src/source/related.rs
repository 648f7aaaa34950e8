//! The watch of a resource that the reconciled objects own or depend on.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::mem;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::{self, Event as Seen};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;

use super::versions::RelatedVersion;
use super::{Object, Outlet, authorship, key_of};

/// Starts a watch, which drops the sender once it has listed.
pub(super) type Related<K> =
    Box<dyn FnOnce(Arc<Outlet<K>>, Sender<Infallible>) -> BoxFuture<'static, ()> + Send>;

/// What is kept in place of a related object: enough to tell whom a missed change concerns.
struct Trace<K: Object> {
    version: RelatedVersion,
    own_last_write: Option<Timestamp>,
    targets: Vec<ObjectRef<K>>,
}

struct Tracker<K: Object, Mapper> {
    store: Store<K>,
    mapper: Mapper,
    outlet: Arc<Outlet<K>>,
    known: HashMap<String, Trace<K>>,
}

pub(super) fn watch<K: Object, Other>(
    api: Api<Other>,
    config: watcher::Config,
    store: Store<K>,
    mapper: impl Fn(Other) -> Vec<ObjectRef<K>> + Send + 'static,
) -> Related<K>
where
    Other: Resource + DeserializeOwned + Send + 'static,
{
    Box::new(move |outlet, listing| {
        let watch = outlet.watch(api, config);
        let mut tracker = Tracker { store, mapper, outlet, known: HashMap::new() };
        let (mut first_listing, mut listed) = (Some(listing), HashMap::new());
        let handle = move |seen| match seen {
            Seen::Init => listed.clear(),
            Seen::InitApply(other) => listed.extend([tracker.trace(other)]),
            Seen::InitDone => {
                tracker.listed(mem::take(&mut listed));
                drop(first_listing.take());
            }
            Seen::Apply(other) => tracker.applied(other),
            Seen::Delete(other) => tracker.deleted(other),
        };
        Box::pin(async { match watch.run(handle).await {} })
    })
}

impl<K: Object, Mapper> Tracker<K, Mapper> {
    fn trace<Other: Resource>(&self, other: Other) -> (String, Trace<K>)
    where
        Mapper: Fn(Other) -> Vec<ObjectRef<K>>,
    {
        let (key, manager) = (key_of(other.meta()), &self.outlet.inventory.field_manager);
        let version = RelatedVersion::of(manager, other.meta());
        let own_last_write = authorship::last_write(manager, other.meta());
        (key, Trace { version, own_last_write, targets: (self.mapper)(other) })
    }

    fn applied<Other: Resource>(&mut self, other: Other)
    where
        Mapper: Fn(Other) -> Vec<ObjectRef<K>>,
    {
        let is_sole_author = authorship::is_sole_author(&self.outlet.inventory.field_manager, other.meta());
        let (key, new) = self.trace(other);
        let old = self.known.remove(&key);
        let self_caused = old.as_ref().map_or(is_sole_author, |old| new.own_last_write > old.own_last_write);
        self.record(old.as_ref(), Some(&new));
        self.tell(old.iter().chain([&new]), self_caused);
        self.known.insert(key, new);
    }

    fn deleted<Other: Resource>(&mut self, other: Other)
    where
        Mapper: Fn(Other) -> Vec<ObjectRef<K>>,
    {
        let (key, last) = self.trace(other);
        let old = self.known.remove(&key);
        self.record(old.as_ref(), None);
        self.tell(old.iter().chain([&last]), false);
    }

    fn listed(&mut self, listed: HashMap<String, Trace<K>>) {
        let mut before = mem::replace(&mut self.known, listed);
        for (key, new) in &self.known {
            let old = before.remove(key);
            self.record(old.as_ref(), Some(new));
            if old.as_ref().is_none_or(|old| old.version != new.version) {
                self.tell(old.iter().chain([new]), false);
            }
        }
        for old in before.values() {
            self.record(Some(old), None);
        }
        self.tell(before.values(), false);
    }

    fn record(&self, old: Option<&Trace<K>>, new: Option<&Trace<K>>) {
        if let Some(old) = old {
            self.outlet.inventory.relate(&old.targets, old.version, RelatedVersion::remove);
        }
        if let Some(new) = new {
            self.outlet.inventory.relate(&new.targets, new.version, RelatedVersion::add);
        }
    }

    /// A target that is not in the Store yet will be `created` when it gets there.
    fn tell<'a>(&self, traces: impl Iterator<Item = &'a Trace<K>>, self_caused: bool) {
        let targets = traces.flat_map(|trace| &trace.targets).filter_map(|target| self.store.get(target));
        let keys: HashSet<_> = targets.map(|target| key_of(target.meta())).collect();
        for key in keys {
            self.outlet.send(|inventory| Some(inventory.related_event(&key)?.self_caused(self_caused)));
        }
    }
}
