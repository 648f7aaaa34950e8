//! `paceline run --http`.

use paceline::{Builder, Done, Failure, Run};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// POST each run to this URL. If it is repeated, runs are balanced over the URLs
    #[arg(long, value_name = "URL", help_heading = "Reconciler")]
    http: Vec<String>,
}

/// Reconciles by a POST.
pub struct Http;

impl Http {
    /// Checks the URLs, and gives the controller the pool that holds them.
    pub async fn attach(args: Args, _: Builder) -> anyhow::Result<(Builder, Self)> {
        anyhow::bail!("--http {} is not built yet", args.http.join(" "))
    }

    /// One run. `input` is the object as JSON, from a source that has one.
    pub async fn reconcile(&self, _: &Run, _input: Option<Vec<u8>>) -> Result<Done, Failure> {
        Err(Failure::terminal("--http is not built yet"))
    }
}
