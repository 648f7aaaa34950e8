//! `paceline push`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use paceline::config::internals::push;
use paceline::policy::Policy;

#[derive(clap::Args)]
pub struct Args {
    /// The policy
    #[arg(value_name = "FILE.wasm")]
    file: PathBuf,
    /// Where to publish it, with the credentials of `docker login`. The reference that pins it is printed
    #[arg(value_name = "oci://REGISTRY/NAME:TAG")]
    reference: String,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let policy = Policy::from_file(&args.file)?;
    // This compiles it, so that what no controller could load is not published.
    let info = policy.info()?;
    let pinned = push(&policy, &info, &args.reference)
        .with_context(|| format!("cannot push {}", args.file.display()))?;
    writeln!(io::stdout(), "{pinned}")?;
    Ok(ExitCode::SUCCESS)
}
