//! The `paceline` command.

mod check;
mod list;
mod new;
mod operate;
mod output;
mod page;
mod push;
mod replay;
mod run;
mod simulate;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use paceline::internals::Printable;
use tracing_subscriber::EnvFilter;

const BAD_INPUT: u8 = 2;
/// Every run is shown. kube logs each failed retry, where paceline logs each problem once.
const LOG_FILTER: &str = "info,paceline::runs=debug,kube_client=off,kube_runtime=error";

/// Reconcile loops paced by sandboxed WebAssembly policies.
///
/// Exits 0, 1 when a check or an expectation fails, or 2 for bad input. Logs go to standard error, and
/// RUST_LOG filters them.
#[derive(Parser)]
#[command(name = "paceline", version)]
enum Command {
    /// Run a controller, and apply changes to its policies while it runs
    Run(Box<run::Args>),
    /// Run a scenario on a virtual clock
    Simulate(simulate::Args),
    /// Run recorded traffic under two policy files, and compare them
    Replay(replay::Args),
    /// Check a policy file or a .wasm policy
    Check(check::Args),
    /// Show the standard policies and their settings
    List(list::Args),
    /// Write a policy crate in a new folder
    New(new::Args),
    /// Publish a policy to an OCI registry
    Push(push::Args),
    #[command(flatten)]
    Operate(operate::Command),
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| LOG_FILTER.into()))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // It would report a failed write to standard error there, and panic once the terminal has closed.
        .log_internal_errors(false)
        .init();
    // An error only means that one is installed already.
    #[allow(deprecated, reason = "ring is the provider that kube builds with by default")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let result = match command {
        Command::Run(args) => run::main(*args),
        Command::Simulate(args) => simulate::main(args),
        Command::Replay(args) => replay::main(args),
        Command::Check(args) => check::main(args),
        Command::List(args) => list::main(args),
        Command::New(args) => new::main(args),
        Command::Push(args) => push::main(args),
        Command::Operate(command) => operate::main(command),
    };
    result.unwrap_or_else(|error| report(&error))
}

fn report(error: &anyhow::Error) -> ExitCode {
    // The reader, such as `head`, has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    for line in format!("error: {error:#}").lines() {
        let _ = writeln!(io::stderr(), "{}", Printable(line));
    }
    ExitCode::from(BAD_INPUT)
}
