//! Checks each ConfigMap labelled `example.com/webhook` against a routing table that is built from all of
//! them. However many there are at the start, the table is built once.
//!
//! ```sh
//! cargo run --example webhook-table
//! kubectl create configmap pay --from-literal=path=/pay && kubectl label configmap pay example.com/webhook=
//! ```

#[path = "../upstream/mod.rs"]
mod upstream;
mod webhook_table;

use upstream::Upstream;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let router = Upstream::start(|_, _| None).await?;
    let (controller, context) =
        webhook_table::controller(paceline_kube::Connector::new().connect().await?, router);
    Ok(controller
        .shutdown_on_signal()
        .run(webhook_table::reconcile, |_, failure, _| failure, context)
        .await?)
}
