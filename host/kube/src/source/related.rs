//! The watch of a resource that the reconciled objects own or depend on.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::fmt::Debug;
use std::mem;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event as Seen;
use paceline::{Cause, Event};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;

use super::{Object, Outlet, authorship, key_of};
use crate::watch::Watch;

/// Starts a watch, which drops the sender once it has listed.
pub(super) type Related = Box<dyn FnOnce(Arc<Outlet>, Sender<Infallible>) -> BoxFuture<'static, ()> + Send>;

/// What is kept in place of a related object: enough to tell whom a missed change concerns.
struct Trace<K: Object> {
    resource_version: Option<String>,
    own_last_write: Option<Timestamp>,
    targets: Vec<ObjectRef<K>>,
}

struct Tracker<K: Object, Mapper> {
    store: Store<K>,
    mapper: Mapper,
    outlet: Arc<Outlet>,
    known: HashMap<String, Trace<K>>,
}

pub(super) fn watch<K: Object, Other>(
    mut watch: Watch<Other>,
    store: Store<K>,
    mapper: impl Fn(Other) -> Vec<ObjectRef<K>> + Send + 'static,
) -> Related
where
    Other: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    Box::new(move |outlet, listing| {
        Box::pin(async move {
            let mut tracker = Tracker { store, mapper, outlet, known: HashMap::new() };
            let mut first_listing = Some(listing);
            let mut listed = HashMap::new();
            loop {
                match watch.next().await {
                    Seen::Init => listed.clear(),
                    Seen::InitApply(other) => listed.extend([tracker.trace(other)]),
                    // Every object is about to run as `listed`, and `related` would cut its backoff short.
                    Seen::InitDone if first_listing.take().is_some() => {
                        tracker.known = mem::take(&mut listed)
                    }
                    Seen::InitDone => tracker.relisted(mem::take(&mut listed)),
                    Seen::Apply(other) => tracker.applied(other),
                    Seen::Delete(other) => tracker.deleted(other),
                }
            }
        })
    })
}

impl<K: Object, Mapper> Tracker<K, Mapper> {
    fn trace<Other: Resource>(&self, other: Other) -> (String, Trace<K>)
    where
        Mapper: Fn(Other) -> Vec<ObjectRef<K>>,
    {
        let key = key_of(other.meta());
        let resource_version = other.meta().resource_version.clone();
        let own_last_write = authorship::last_write(&self.outlet.field_manager, other.meta());
        (key, Trace { resource_version, own_last_write, targets: (self.mapper)(other) })
    }

    fn applied<Other: Resource>(&mut self, other: Other)
    where
        Mapper: Fn(Other) -> Vec<ObjectRef<K>>,
    {
        let is_sole_author = authorship::is_sole_author(&self.outlet.field_manager, other.meta());
        let (key, new) = self.trace(other);
        let old = self.known.remove(&key);
        let self_caused = old.as_ref().map_or(is_sole_author, |old| new.own_last_write > old.own_last_write);
        self.tell(old.iter().chain([&new]), self_caused);
        self.known.insert(key, new);
    }

    fn deleted<Other: Resource>(&mut self, other: Other)
    where
        Mapper: Fn(Other) -> Vec<ObjectRef<K>>,
    {
        let (key, last) = self.trace(other);
        let old = self.known.remove(&key);
        self.tell(old.iter().chain([&last]), false);
    }

    fn relisted(&mut self, listed: HashMap<String, Trace<K>>) {
        let mut before = mem::replace(&mut self.known, listed);
        for (key, new) in &self.known {
            let old = before.remove(key);
            if old.as_ref().is_none_or(|old| old.resource_version != new.resource_version) {
                self.tell(old.iter().chain([new]), false);
            }
        }
        self.tell(before.values(), false);
    }

    /// A target that is not in the Store yet will be `created` when it gets there.
    fn tell<'a>(&self, traces: impl Iterator<Item = &'a Trace<K>>, self_caused: bool) {
        let targets = traces.flat_map(|trace| &trace.targets).filter_map(|target| self.store.get(target));
        let keys: HashSet<_> = targets.map(|target| key_of(target.meta())).collect();
        for key in keys {
            self.outlet.send_as(Event::new(key, Cause::Related), self_caused);
        }
    }
}
