//! `paceline run --kube`.

use std::process::ExitCode;

use super::Setup;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Reconcile each Kubernetes object of this resource, as kubectl spells it
    #[arg(long, value_name = "RESOURCE", help_heading = "Source")]
    kube: Option<String>,
}

/// Builds the controller, feeds it and drives it to its end, as `run_local` does for the other sources.
pub(super) async fn run(args: Args, _: Setup) -> anyhow::Result<ExitCode> {
    anyhow::bail!("--kube {} is not built yet", args.kube.unwrap_or_default())
}
