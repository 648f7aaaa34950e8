//! Orders a certificate for each Certificate object. One that cannot be validated backs off, although
//! every failure writes a new error into its status.
//!
//! ```sh
//! kubectl apply -f docs/examples/kubernetes/crd.yaml -f docs/examples/kubernetes/policies.yaml
//! kubectl apply -f docs/examples/kubernetes/certificates.yaml
//! cargo run --example certificates
//! ```

mod certificates;
#[path = "../upstream/mod.rs"]
mod upstream;

use std::sync::Arc;

use certificates::{Context, authority, classify, controller, reconcile};
use upstream::Upstream;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let authority = Upstream::start(authority).await?;
    let client = paceline_kube::Connector::new().connect().await?;
    let context = Arc::new(Context { client: client.clone(), authority });
    Ok(controller(client).shutdown_on_signal().run(reconcile, classify, context).await?)
}
