//! Writes one rule set from all the ConfigMaps labelled `example.com/rule`, as kube-proxy writes its
//! rules: promptly, never too often, and now and then even when nothing has changed.
//!
//! ```sh
//! cargo run --example rule-sync -- host/kube/examples/rule-sync/paceline.toml
//! kubectl create configmap ssh --from-literal=allow=22 && kubectl label configmap ssh example.com/rule=
//! ```

mod rule_sync;
#[path = "../upstream/mod.rs"]
mod upstream;

use anyhow::Context;
use upstream::Upstream;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let policy_file = std::env::args_os().nth(1).context("usage: rule-sync POLICY_FILE")?;
    let firewall = Upstream::start(|_, _| None).await?;
    let client = paceline_kube::Connector::new().connect().await?;
    let controller =
        paceline::Controller::builder("rule-sync").policy_file(policy_file).wait_for_sync().build().await?;
    rule_sync::run(controller, client, firewall, async { drop(tokio::signal::ctrl_c().await) }).await
}
