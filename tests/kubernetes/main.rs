//! paceline-kube and `paceline run --kube`, against a real kube-apiserver and etcd on loopback.

mod causes;
mod command;
mod downtime;
mod endpoints;
mod examples;
mod fleet;
mod harness;
mod migration;
mod outages;
mod policies;
mod reconciling;
mod state;

#[path = "../../host/kube/examples/certificates/certificates.rs"]
mod certificates;
#[path = "../registry/setting.rs"]
#[allow(dead_code, reason = "the rest serves the registry suite")]
mod registry;
#[path = "../../host/kube/examples/rule-sync/rule_sync.rs"]
mod rule_sync;
#[path = "../../host/kube/examples/upstream/mod.rs"]
mod upstream;
#[path = "../../host/kube/examples/webhook-table/webhook_table.rs"]
mod webhook_table;
