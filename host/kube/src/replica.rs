use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference};
use kube::api::{ObjectMeta, PostParams};
use kube::core::NamespaceResourceScope;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Client, Resource};
use paceline::internals::truncated;
use parking_lot::Mutex;

use crate::error::{Error, require};
use crate::problem::{Problem, call};
use crate::retry::Retry;

/// On every object that a controller keeps for itself. Its value is the controller's name.
pub(crate) const CONTROLLER_LABEL: &str = "paceline/controller";
/// For a request that no Lease hurries.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_NOTE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 63;

/// This process, as one of a controller's replicas.
pub(crate) struct Replica {
    pub controller: String,
    pub namespace: String,
    /// Random, so that a restarted pod does not take its predecessor's Leases for its own.
    pub suffix: String,
    /// The pod's name and the suffix.
    pub identity: String,
    client: Client,
    event_problems: Mutex<Retry>,
}

impl Replica {
    pub fn new(client: Client, controller: &str, namespace: Option<String>, name: Option<String>) -> Self {
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().into());
        let name = name.or_else(|| Reporter::from(controller).instance).unwrap_or_else(|| controller.into());
        let suffix = format!("{:012x}", fastrand::u64(..1 << 48));
        Self {
            identity: format!("{}_{suffix}", truncated(&name, MAX_NAME_BYTES)),
            event_problems: Mutex::new(Retry::new(format!("events.events.k8s.io in namespace {namespace}"))),
            controller: controller.into(),
            namespace,
            suffix,
            client,
        }
    }

    /// The controller's name goes into the names and labels of objects.
    pub fn check_name(&self) -> Result<(), Error> {
        let name = &self.controller;
        let is_word = |word: &str| word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
        let valid = (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.split('-').all(is_word)
            && name.trim_matches('-') == name;
        let expected = "a DNS label: up to 63 lower-case letters, digits and inner hyphens";
        require(valid, "the controller's name", expected, name)
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// For a new object of the controller's own.
    pub fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            namespace: Some(self.namespace.clone()),
            labels: Some(BTreeMap::from([(CONTROLLER_LABEL.into(), self.controller.clone())])),
            ..ObjectMeta::default()
        }
    }

    pub fn retry_for_config_map(&self, name: &str) -> Retry {
        Retry::new(format!("ConfigMap {name} in namespace {}", self.namespace))
    }

    /// The ConfigMap `name`, or an empty one that [`Replica::write`] will create.
    pub async fn read(&self, name: &str) -> Result<ConfigMap, Problem> {
        let found = call("get", REQUEST_TIMEOUT, self.api().get_opt(name)).await?;
        Ok(found.unwrap_or_else(|| ConfigMap { metadata: self.metadata(name), ..ConfigMap::default() }))
    }

    /// Writes an object that was read or is new. It is a conflict if anybody has written it since.
    pub async fn write<K>(&self, object: &K, limit: Duration) -> Result<K, Problem>
    where
        K: crate::Object<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        let (api, params) = (self.api::<K>(), PostParams::default());
        match object.meta() {
            ObjectMeta { name: Some(name), resource_version: Some(_), .. } => {
                call("update", limit, api.replace(name, &params, object)).await
            }
            _ => call("create", limit, api.create(&params, object)).await,
        }
    }

    /// Publishes a Kubernetes Event. A failure is only logged.
    pub async fn announce(
        &self,
        about: &ObjectReference,
        type_: EventType,
        action: &str,
        reason: &str,
        note: &str,
    ) {
        let note = format!("{}: {note}", self.identity);
        let note = Some(truncated(&note, MAX_NOTE_BYTES).into());
        let event = Event { type_, reason: reason.into(), note, action: action.into(), secondary: None };
        let reporter =
            Reporter { controller: self.controller.clone(), instance: Some(self.identity.clone()) };
        // A recorder folds events that differ only in their note into the first, so each gets its own.
        let recorder = Recorder::new(self.client.clone(), reporter);
        match call("create", REQUEST_TIMEOUT, recorder.publish(&event, about)).await {
            Ok(()) => self.event_problems.lock().succeeded(),
            Err(problem) => self.event_problems.lock().report(&problem),
        }
    }
}
