use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use paceline::{Done, Failure, Lazy, Run};
use paceline_kube::Controller;
use serde_json::json;

use crate::upstream::{CallError, Upstream};

pub const LABEL: &str = "example.com/webhook";

/// From a path to the webhook that serves it.
type Table = BTreeMap<String, String>;

pub struct Context {
    webhooks: Store<ConfigMap>,
    table: Lazy<Table>,
    router: Upstream,
}

pub fn controller(client: Client, router: Upstream) -> (Controller<ConfigMap>, Arc<Context>) {
    let labelled = watcher::Config::default().labels(LABEL);
    let controller = Controller::new("webhook-table", Api::default_namespaced(client), labelled);
    let context = Arc::new(Context { webhooks: controller.store(), table: Lazy::new(), router });
    let observer = context.clone();
    (controller.on_change(move |_, _| observer.table.mark_stale()), context)
}

pub async fn reconcile(webhook: Arc<ConfigMap>, context: Arc<Context>, _: Run) -> Result<Done, Failure> {
    let path = path_of(&webhook).ok_or_else(|| Failure::terminal("it has no entry `path`"))?;
    let table = context.table.get(|| rebuild(&context)).await?;
    match table.get(path) {
        Some(other) if *other != webhook.name_any() => Err(format!("{other} already serves {path}").into()),
        _ => Ok(Done::ok()),
    }
}

/// The expensive part. Of two webhooks that want one path, the older gets it.
async fn rebuild(context: &Context) -> Result<Table, CallError> {
    let mut webhooks = context.webhooks.state();
    webhooks.sort_by_cached_key(|webhook| (webhook.creation_timestamp(), webhook.name_any()));
    let routes =
        webhooks.iter().rev().filter_map(|webhook| Some((path_of(webhook)?.clone(), webhook.name_any())));
    let mut table = Table::new();
    table.extend(routes);
    context.router.call(&json!(table)).await?;
    Ok(table)
}

fn path_of(webhook: &ConfigMap) -> Option<&String> {
    webhook.data.as_ref()?.get("path")
}
