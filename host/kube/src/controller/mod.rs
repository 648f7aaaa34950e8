//! The builder, which reads like kube-rs's.

mod running;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use paceline::throttling::Throttling;
use paceline::{Builder, Cause, Done, Failure, Handle, Run};
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::fleet::Leases;
use crate::policies::PROBATION;
use crate::source::{Object, Source, object_ref};
use crate::throttling;

/// What `kube::runtime::Controller` is, paced by policies.
///
/// Nothing runs until the policies are loaded and every watched resource has been listed. Trouble with the
/// API server is logged once and retried with backoff, for as long as it lasts.
pub struct Controller<K: Object> {
    builder: Builder,
    source: Source<K>,
    client: Client,
    throttling: Throttling,
    namespace: Option<String>,
    replica_name: Option<String>,
    policies: Option<String>,
    pub(crate) probation: Duration,
    leases: Option<Leases>,
    save_every: Option<Duration>,
    on_start: Vec<Box<dyn FnOnce(Handle) + Send>>,
    shutdown: Vec<BoxFuture<'static, ()>>,
}

impl<K: Object> Controller<K> {
    /// Reconciles a typed resource. `name` is the controller's name, or a [`paceline::Builder`] with any
    /// of its options set.
    pub fn new(name: impl Into<Builder>, api: Api<K>, config: watcher::Config) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(name, api, config, Default::default())
    }

    /// Reconciles a resource whose type is only known at run time.
    pub fn new_with(
        name: impl Into<Builder>,
        api: Api<K>,
        config: watcher::Config,
        dyntype: K::DynamicType,
    ) -> Self {
        Self {
            builder: name.into(),
            client: api.clone().into_client(),
            throttling: Throttling::default(),
            source: Source::new_with(api, config, dyntype),
            namespace: None,
            replica_name: None,
            policies: None,
            probation: PROBATION,
            leases: None,
            save_every: None,
            on_start: Vec::new(),
            shutdown: vec![std::future::pending().boxed()],
        }
    }

    /// The objects, as last seen. Every replica has them all.
    pub fn store(&self) -> Store<K> {
        self.source.store()
    }

    /// See [`Source::owns`].
    #[must_use]
    pub fn owns<Child>(mut self, api: Api<Child>, config: watcher::Config) -> Self
    where
        Child: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
    {
        self.source = self.source.owns(api, config);
        self
    }

    /// See [`Source::watches`].
    #[must_use]
    pub fn watches<Other, Targets>(
        mut self,
        api: Api<Other>,
        config: watcher::Config,
        mapper: impl Fn(Other) -> Targets + Send + Sync + 'static,
    ) -> Self
    where
        Other: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
        Targets: IntoIterator<Item = ObjectRef<K>>,
    {
        self.source = self.source.watches(api, config, mapper);
        self
    }

    /// See [`Source::reconcile_all_on`].
    #[must_use]
    pub fn reconcile_all_on(mut self, trigger: impl Stream<Item = ()> + Send + 'static) -> Self {
        self.source = self.source.reconcile_all_on(trigger);
        self
    }

    /// See [`Source::on_change`].
    #[must_use]
    pub fn on_change(mut self, observer: impl Fn(Cause, &Arc<K>) + Send + Sync + 'static) -> Self {
        self.source = self.source.on_change(observer);
        self
    }

    /// See [`Source::field_manager`].
    #[must_use]
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.source = self.source.field_manager(name);
        self
    }

    /// Which of the API server's answers are throttling, and for how long: to the controller's own requests,
    /// and in the reconciler's errors. Of an error's headers, rules see only `Retry-After`; see
    /// [`Connector::throttling`](crate::Connector::throttling) for the others.
    #[must_use]
    pub fn throttling(mut self, throttling: Throttling) -> Self {
        self.source = self.source.throttling(throttling.clone());
        self.throttling = throttling;
        self
    }

    /// Takes the policy file from the entry `paceline.toml` of a ConfigMap, and its `.wasm` files from the
    /// other entries, and follows their changes. A top-level key or a quota that the file leaves out stays as
    /// the [`paceline::Builder`] has it.
    #[must_use]
    pub fn policies_from(mut self, config_map: impl Into<String>) -> Self {
        self.policies = Some(config_map.into());
        self
    }

    /// Shares the keys with the other replicas of the same name.
    #[must_use]
    pub fn leases(mut self, leases: Leases) -> Self {
        self.leases = Some(leases);
        self
    }

    /// Keeps backoff and quotas in a ConfigMap for each shard. It is written this often if it has changed,
    /// after a quota has been charged, and when the shard is given up. A replica that is killed loses
    /// what happened since.
    #[must_use]
    pub fn save_every(mut self, interval: Duration) -> Self {
        self.save_every = Some(interval);
        self
    }

    /// Where the policies, the Leases and the state are. The default is the client's namespace, which in a
    /// pod is the pod's. It does not limit what is watched.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// What Leases and Events call this replica, before a random suffix. The default is the host name,
    /// which in a pod is the pod's.
    #[must_use]
    pub fn replica_name(mut self, name: impl Into<String>) -> Self {
        self.replica_name = Some(name.into());
        self
    }

    /// Gives out the controller's handle as soon as there is one, to serve metrics or to send other events.
    #[must_use]
    pub fn on_start(mut self, receive: impl FnOnce(Handle) + Send + 'static) -> Self {
        self.on_start.push(Box::new(receive));
        self
    }

    /// When any such trigger completes: starts no more runs and takes no more shards. Each shard is saved and
    /// released as soon as its own runs have finished.
    #[must_use]
    pub fn graceful_shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        self.shutdown.push(trigger.boxed());
        self
    }

    /// Shuts down gracefully on SIGTERM or Ctrl-C.
    #[must_use]
    pub fn shutdown_on_signal(self) -> Self {
        self.graceful_shutdown_on(running::signal())
    }

    /// Runs until a shutdown. `reconcile` is not called for an object that is gone: to clean up, use a
    /// [`finalizer`](crate::finalizer()).
    ///
    /// `classify` says what kind of failure an error is, and the backoff policy decides the rest. As kube's
    /// `error_policy` is, it is given the run's object and the context. `|_, error, _| error.into()` makes
    /// every failure plain. A plain failure that the API server's throttling caused becomes `throttled`, and
    /// the server's `Retry-After` is kept.
    pub async fn run<Context, E, Reconciled>(
        self,
        reconcile: impl Fn(Arc<K>, Arc<Context>, Run) -> Reconciled + Send + Sync + 'static,
        classify: impl Fn(Arc<K>, E, Arc<Context>) -> Failure + Send + Sync + 'static,
        context: Arc<Context>,
    ) -> Result<(), Error>
    where
        Context: Send + Sync + 'static,
        Reconciled: Future<Output = Result<Done, E>> + Send + 'static,
    {
        let (store, dyntype) = (self.store(), self.source.dyntype().clone());
        let shared = Arc::new((reconcile, classify, self.throttling.clone()));
        self.run_keys(move |run: Run| {
            let object = store.get(&object_ref(run.key(), dyntype.clone()));
            let (shared, context) = (shared.clone(), context.clone());
            async move {
                let Some(object) = object else { return Ok(Done::gone()) };
                let (reconcile, classify, rules) = &*shared;
                let result = reconcile(object.clone(), context.clone(), run).await;
                result.map_err(|error| throttling::recognize(rules, classify(object, error, context)))
            }
        })
        .await
    }
}
