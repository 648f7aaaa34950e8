//! `paceline new`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("not built yet")
}
