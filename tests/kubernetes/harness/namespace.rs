use std::path::PathBuf;
use std::process::Command;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1;
use k8s_openapi::api::events::v1::Event;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client};
use paceline_kube::Object;
use paceline_test_support::{in_repository, tool};
use serde_json::{Value, json};

use super::{Cluster, Proxy, block_on, client_from, logged};

/// The field manager of a test's own writes.
const USER: &str = "user";

pub trait Namespaced: Object<DynamicType = (), Scope = NamespaceResourceScope> {}
impl<K: Object<DynamicType = (), Scope = NamespaceResourceScope>> Namespaced for K {}

/// One test's part of a cluster, as an administrator sees it.
pub struct Namespace<'a> {
    pub cluster: &'a Cluster,
    pub name: &'static str,
    pub kubeconfig: PathBuf,
    pub client: Client,
}

impl<'a> Namespace<'a> {
    pub fn new(name: &'static str) -> Self {
        Self::of(Cluster::shared(), name)
    }

    pub fn of(cluster: &'a Cluster, name: &'static str) -> Self {
        let kubeconfig = cluster.kubeconfig(cluster.port, &cluster.admin_token, name);
        let client = client_from(&kubeconfig);
        let namespace: v1::Namespace = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
        block_on(Api::all(client.clone()).create(&Default::default(), &namespace)).unwrap();
        Self { cluster, name, kubeconfig, client }
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    pub fn api<K: Namespaced>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }

    pub fn kubeconfig_through(&self, proxy: &Proxy) -> PathBuf {
        self.cluster.kubeconfig(proxy.port, &self.cluster.admin_token, self.name)
    }

    pub fn kubeconfig_of(&self, service_account: &str) -> PathBuf {
        let token = self.kubectl(&format!("create token {service_account}"));
        self.cluster.kubeconfig(self.cluster.port, token.trim(), self.name)
    }

    pub fn create<K: Namespaced>(&self, object: K) -> K {
        self.create_all([object]).remove(0)
    }

    pub fn create_json<K: Namespaced>(&self, object: Value) -> K {
        self.create(serde_json::from_value(object).unwrap())
    }

    pub fn create_all<K: Namespaced>(&self, objects: impl IntoIterator<Item = K>) -> Vec<K> {
        let (api, params) = (self.api(), PostParams { field_manager: Some(USER.into()), dry_run: false });
        let created = stream::iter(objects).map(async |object| api.create(&params, &object).await.unwrap());
        block_on(created.buffered(8).collect())
    }

    pub fn get<K: Namespaced>(&self, name: &str) -> Option<K> {
        block_on(self.api().get_opt(name)).unwrap()
    }

    pub fn list<K: Namespaced>(&self) -> Vec<K> {
        block_on(self.api().list(&Default::default())).unwrap().items
    }

    pub fn patch<K: Namespaced>(&self, name: &str, change: Value) {
        self.patch_as::<K>(USER, name, change);
    }

    /// A merge patch. One with a status goes to that subresource.
    pub fn patch_as<K: Namespaced>(&self, manager: &str, name: &str, change: Value) {
        let (api, patch) = (self.api::<K>(), Patch::Merge(&change));
        let params = PatchParams { field_manager: Some(manager.into()), ..Default::default() };
        match change.get("status") {
            Some(_) => block_on(api.patch_status(name, &params, &patch)).unwrap(),
            None => block_on(api.patch(name, &params, &patch)).unwrap(),
        };
    }

    pub fn delete<K: Namespaced>(&self, name: &str) {
        block_on(self.api::<K>().delete(name, &Default::default())).unwrap();
    }

    /// The notes of the Kubernetes Events with this reason. Each begins with its replica's name.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.list::<Event>().into_iter().filter(|event| event.reason.as_deref() == Some(reason));
        events.filter_map(|event| event.note).collect()
    }

    /// Runs kubectl in the folder of the example manifests, and gives its output.
    pub fn kubectl(&self, arguments: &str) -> String {
        let mut kubectl = Command::new(tool("kubernetes/bin/kubectl"));
        kubectl.env_clear().current_dir(in_repository("docs/examples/kubernetes"));
        kubectl
            .arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .arg("--cache-dir")
            .arg(self.kubeconfig.with_extension("cache"));
        let output = kubectl.args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "kubectl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprint!("--- what was logged about {} ---\n{}", self.name, logged(&[self.name]).concat());
        }
    }
}
