//! Reading and writing the objects that a controller keeps for itself.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource};

use super::Replica;
use crate::problem::{Problem, call};
use crate::retry::Retry;

/// On every object that a controller keeps for itself. Its value is the controller's name.
pub(crate) const CONTROLLER_LABEL: &str = "paceline/controller";
/// For a request that no Lease hurries.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// After so many conflicts in a row, a write has failed, and backs off as any failure does.
pub(crate) const MAX_CONFLICTS: u32 = 3;

impl Replica {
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
}
