//! The `paceline` command.

mod check;
mod console;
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
    /// What `run` starts to kill its commands if it is killed itself
    #[command(hide = true)]
    Watchdog(run::watchdog::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| LOG_FILTER.into()))
        .with_writer(|| console::Log)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // It would report a failed write to standard error there, and panic once the terminal has closed.
        .log_internal_errors(false)
        .init();
    // An error only means that one is installed already.
    #[allow(deprecated, reason = "ring is the provider that kube builds with by default")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let is_run = matches!(command, Command::Run(_));
    let result = match command {
        Command::Run(args) => run::main(*args),
        Command::Simulate(args) => simulate::main(args),
        Command::Replay(args) => replay::main(args),
        Command::Check(args) => check::main(args),
        Command::List(args) => list::main(args),
        Command::New(args) => new::main(args),
        Command::Push(args) => push::main(args),
        Command::Operate(command) => operate::main(command),
        Command::Watchdog(args) => run::watchdog::main(args),
    };
    let code = match result {
        Ok(code) => code,
        // The reader, such as `head`, has all that it wants. For `run`, the pipe would be some other one.
        Err(error) if is_broken_pipe(&error) && !is_run => ExitCode::SUCCESS,
        Err(error) => report(&error),
    };
    console::finish();
    code
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn report(error: &anyhow::Error) -> ExitCode {
    for line in format!("error: {error:#}").lines() {
        let _ = console::Log.write_all(format!("{}\n", Printable(line)).as_bytes());
    }
    ExitCode::from(BAD_INPUT)
}
