use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use paceline::{Controller, Done, Run};
use paceline_kube::Source;
use serde_json::json;

use crate::upstream::Upstream;

pub const LABEL: &str = "example.com/rule";

pub async fn run(
    controller: Controller,
    client: Client,
    firewall: Upstream,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let api = Api::<ConfigMap>::default_namespaced(client);
    let source = Source::new(api, watcher::Config::default().labels(LABEL)).single_key("rules");
    let store = source.store();
    let sync = move |_: Run| {
        let rules =
            BTreeMap::from_iter(store.state().iter().map(|rule| (rule.name_any(), rule.data.clone())));
        let firewall = firewall.clone();
        async move {
            firewall.call(&json!(rules)).await?;
            Ok(Done::ok())
        }
    };
    let feed = source.feed(controller.handle());
    tokio::select! {
        result = controller.run(sync, shutdown) => Ok(result?),
        never = feed => match never {},
    }
}
