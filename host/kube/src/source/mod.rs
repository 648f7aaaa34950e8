//! Watches, turned into events.
//!
//! `primary` and `related` handle what the watches see, and keep the `inventory` up to date. `change` gives a
//! write its cause, and `authorship` its author. Each event carries one of `versions`, made of `digest`s, so that the
//! first listing after a restart finds what changed meanwhile. `once` ends a single pass.

mod authorship;
mod change;
mod digest;
mod inventory;
mod key;
mod once;
mod outlet;
mod primary;
mod related;
mod versions;

use std::convert::Infallible;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use futures_util::future::{join, join_all};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Resource};
use paceline::throttling::Throttling;
use paceline::{Cause, Event, Handle};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::watch::list_params;
use inventory::Inventory;
pub(crate) use inventory::Listing;
pub use key::{key_of, object_ref};
use once::HeldEvents;
use outlet::Outlet;
pub(crate) use outlet::deliver;
use primary::{Observer, Primary};
use related::Related;

/// A resource that a [`Source`] can watch: any typed one, or `DynamicObject`.
pub trait Object:
    Resource<DynamicType: Clone + Eq + Hash + Send + Sync + 'static>
    + Clone
    + Debug
    + DeserializeOwned
    + Serialize
    + Send
    + Sync
    + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync + 'static>
        + Clone
        + Debug
        + DeserializeOwned
        + Serialize
        + Send
        + Sync
        + 'static
{
}

/// Keeps a [`Store`] of one resource, and tells a controller what happened to each object.
///
/// An object's key is `namespace/name`, or `name` if it has no namespace. The Store has a change before
/// the controller hears of it.
pub struct Source<K: Object> {
    api: Api<K>,
    config: watcher::Config,
    throttling: Throttling,
    writer: Writer<K>,
    dyntype: K::DynamicType,
    field_manager: Option<String>,
    single_key: Option<String>,
    observers: Vec<Observer<K>>,
    related: Vec<Related<K>>,
    triggers: Vec<BoxStream<'static, ()>>,
}

/// A [`Source`] that has its controller, and is yet to start.
pub(crate) struct Feed<K: Object> {
    source: Source<K>,
    outlet: Arc<Outlet<K>>,
}

impl<K: Object> Source<K> {
    /// Watches a typed resource.
    pub fn new(api: Api<K>, config: watcher::Config) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(api, config, Default::default())
    }

    /// Watches a resource whose type is only known at run time.
    pub fn new_with(api: Api<K>, config: watcher::Config, dyntype: K::DynamicType) -> Self {
        Self {
            api,
            config,
            throttling: Throttling::default(),
            writer: Writer::new(dyntype.clone()),
            dyntype,
            field_manager: None,
            single_key: None,
            observers: Vec::new(),
            related: Vec::new(),
            triggers: Vec::new(),
        }
    }

    /// The objects, as last seen.
    pub fn store(&self) -> Store<K> {
        self.writer.as_reader()
    }

    /// The field manager that this controller's writes carry, by which it knows the events that it
    /// caused. The default is the controller's name.
    #[must_use]
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.field_manager = Some(name.into());
        self
    }

    /// Which of the API server's answers to the lists and watches are throttling, and for how long.
    #[must_use]
    pub fn throttling(mut self, throttling: Throttling) -> Self {
        self.throttling = throttling;
        self
    }

    /// Sends `related` to the objects that a changed child's `ownerReferences` name. The child may be
    /// typed or dynamic.
    #[must_use]
    pub fn owns<Child>(self, api: Api<Child>, config: watcher::Config) -> Self
    where
        Child: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let dyntype = self.dyntype.clone();
        self.watches(api, config, move |child| {
            let (namespace, owners) =
                (child.meta().namespace.as_deref(), child.meta().owner_references.iter());
            let owner = |owner| ObjectRef::from_owner_ref(namespace, owner, dyntype.clone());
            owners.flatten().filter_map(owner).collect::<Vec<_>>()
        })
    }

    /// Sends `related` to the objects that `mapper` names for a changed object of another resource, and
    /// to those that it named before the change.
    #[must_use]
    pub fn watches<Other, Targets>(
        mut self,
        api: Api<Other>,
        config: watcher::Config,
        mapper: impl Fn(Other) -> Targets + Send + Sync + 'static,
    ) -> Self
    where
        Other: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
        Targets: IntoIterator<Item = ObjectRef<K>>,
    {
        let mapper = move |other| mapper(other).into_iter().collect();
        self.related.push(related::watch(api, config, self.store(), mapper));
        self
    }

    /// Sends `related` to every object, each time that `trigger` yields.
    #[must_use]
    pub fn reconcile_all_on(mut self, trigger: impl Stream<Item = ()> + Send + 'static) -> Self {
        self.triggers.push(trigger.boxed());
        self
    }

    /// Calls `observer` for each event about an object, once the Store has the change and before the
    /// controller hears of it: the place to mark a [`paceline::Lazy`] stale. It must not block.
    #[must_use]
    pub fn on_change(mut self, observer: impl Fn(Cause, &Arc<K>) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Makes all the objects one piece of work, such as a rule set that is written whole. `key` is
    /// `listed` at the start, even with no objects, and `changed` when one is created, changed or deleted.
    #[must_use]
    pub fn single_key(mut self, key: impl Into<String>) -> Self {
        self.single_key = Some(key.into());
        self
    }

    /// Sends events to a controller until the future is dropped. Once every resource has been listed it
    /// calls [`Handle::delete_unlisted`] and [`Handle::synced`], so build the controller with
    /// [`wait_for_sync`](paceline::Builder::wait_for_sync). Each watch is one of the controller's
    /// [sources](Handle::source), and says when it is blind.
    pub async fn feed(self, handle: Handle) -> Infallible {
        self.attach(handle.clone()).run_for_all_keys(move |event| deliver(&handle, event), || {}).await
    }

    /// As [`Source::feed`], but ends once every resource has been listed. It sees none of the runs' writes, so with
    /// saved state use [`Source::feed_until_settled`].
    pub async fn feed_once(self, handle: Handle) {
        let (feed, listed) = (self.attach(handle.clone()), CancellationToken::new());
        let feeding = feed.run_for_all_keys(move |event| deliver(&handle, event), || listed.cancel());
        listed.run_until_cancelled(feeding).await;
    }

    /// One pass over the objects of the first list. Run the controller beside it, and shut that down when it ends.
    ///
    /// It keeps the Store current until the controller has [settled](Handle::settled). The keys that gave up then
    /// hear of their runs' own writes, so that the saved state has those. Others' edits wait for the next pass.
    pub async fn feed_until_settled(self, handle: Handle) {
        let selectors = list_params(&self.config, self.config.page_size);
        let (api, feed) = (self.api.clone(), self.attach(handle.clone()));
        let (inventory, listed) = (feed.outlet.inventory.clone(), CancellationToken::new());
        let held = Arc::new(HeldEvents::default());
        let (holding, controller) = (held.clone(), handle.clone());
        let settling = async {
            listed.cancelled().await;
            once::settle(&handle, &held, &inventory, &api, &selectors).await;
        };
        tokio::select! {
            never = feed.run_for_all_keys(move |event| holding.hold(&controller, event), || listed.cancel()) => match never {},
            () = settling => {}
        }
    }

    pub(crate) fn attach(mut self, controller: Handle) -> Feed<K> {
        let field_manager = self.field_manager.take().unwrap_or_else(|| controller.name().into());
        let inventory = Inventory::new(field_manager, self.single_key.take());
        let (inventory, throttling) = (Arc::new(inventory), self.throttling.clone());
        let outlet = Outlet { inventory, controller, throttling, receiver: OnceLock::new() };
        Feed { source: self, outlet: Arc::new(outlet) }
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.dyntype
    }
}

impl<K: Object> Feed<K> {
    pub fn listing(&self) -> Arc<dyn Listing> {
        self.outlet.inventory.clone()
    }

    /// As [`run`](Self::run), for a controller that has every key. It lists them all, and then calls `then`.
    async fn run_for_all_keys(
        self,
        receive: impl Fn(Event) + Send + Sync + 'static,
        then: impl FnOnce(),
    ) -> Infallible {
        let (listing, handle) = (self.listing(), self.outlet.controller.clone());
        let synced = || {
            for event in listing.list(&handle, &|_| true) {
                deliver(&handle, event);
            }
            handle.delete_unlisted();
            handle.synced();
            then();
        };
        self.run(receive, synced).await
    }

    /// Calls `synced` once every resource has been listed, and from then on gives each event to `receive`. What
    /// was there by then is in the [`listing`](Self::listing).
    pub async fn run(
        self,
        receive: impl Fn(Event) + Send + Sync + 'static,
        synced: impl FnOnce(),
    ) -> Infallible {
        let Self { source, outlet } = self;
        let primary_listed = CancellationToken::new();
        let mut primary = Primary::new(
            source.writer,
            source.dyntype,
            source.observers,
            outlet.clone(),
            primary_listed.clone(),
        );
        let watching = outlet.watch(source.api, source.config).run(|seen| primary.handle(seen));

        let rest = async {
            // The primary list comes first, because a mapper often searches the Store.
            primary_listed.cancelled().await;
            // Each watch drops its sender when it has listed.
            let (listing, mut all_listed) = tokio::sync::mpsc::channel(1);
            let related =
                join_all(source.related.into_iter().map(|start| start(outlet.clone(), listing.clone())));
            drop(listing);
            let triggering = async {
                all_listed.recv().await;
                outlet.receiver.get_or_init(|| Box::new(receive));
                synced();
                let mut triggers = stream::select_all(source.triggers);
                while triggers.next().await.is_some() {
                    for key in outlet.inventory.keys() {
                        outlet.send(|inventory| inventory.related_event(&key));
                    }
                }
            };
            join(related, triggering).await;
        };
        join(watching, rest).await.0
    }
}
