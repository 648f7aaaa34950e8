//! `paceline run`: a source of keys, a reconciler, and a controller between them.

mod admin;
mod command;
mod folder;
mod group;
mod http;
mod kube;
mod lifetime;
mod lines;
mod own_files;
mod program;
mod reconciler;
mod relay;
mod report;
mod tree;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::ArgGroup;
use paceline::trace::Recorder;
use paceline::{Builder, Controller};

use self::command::Command;
use self::folder::Folder;
use self::lifetime::Lifetime;
use self::own_files::OwnFiles;
use self::reconciler::{Action, Reconciler};

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("source").required(true).args(["dir", "stdin", "kube"])),
    group(ArgGroup::new("reconciler").required(true).args(["command", "http"])),
    override_usage = "paceline run [OPTIONS] <--dir PATH | --stdin | --kube RESOURCE> <--http URL | -- COMMAND...>"
)]
pub struct Args {
    /// The policy file. Changes to it and to its .wasm files apply at once
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep timers and failure counts in this file, and resume from it
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Write a trace of events and runs, for `paceline replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Take one token for each run from this quota of the policy file. May be repeated
    #[arg(long, value_name = "QUOTA")]
    take: Vec<String>,
    /// Exit when the input has ended and every key has succeeded or given up; with 1 if any gave up
    #[arg(long)]
    once: bool,
    /// What logs, metrics and `paceline status` call this controller
    #[arg(long, default_value = "paceline")]
    name: String,
    #[command(flatten)]
    admin: admin::Args,

    /// Reconcile each file under PATH, as files are listed, created, changed and deleted
    #[arg(long, value_name = "PATH", help_heading = "Source")]
    dir: Option<PathBuf>,
    /// Read one event a line: a bare key, or JSON with key, cause and labels
    #[arg(long, help_heading = "Source")]
    stdin: bool,
    #[command(flatten)]
    kube: kube::Args,

    #[command(flatten)]
    http: http::Args,
    /// Started for each run, without a shell, with PACELINE_KEY, PACELINE_CAUSE, PACELINE_WHY and
    /// PACELINE_FAILURES set
    #[arg(last = true, help_heading = "Reconciler")]
    command: Vec<OsString>,
}

/// What a source is given, to build a controller and drive it.
struct Setup {
    /// Has all but the policy file and the gate.
    builder: Builder,
    policy_file: Option<PathBuf>,
    reconciler: Reconciler,
    lifetime: Lifetime,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(run(args));
    // This drops the tasks, which kills any command that is left, and does not wait on a blocked pipe.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let own_files = OwnFiles::new(args.config.as_deref(), args.state.as_deref(), args.record.as_deref())?;
    let folder = args.dir.as_deref().map(|path| Folder::open(path, own_files)).transpose()?;
    let lifetime = Lifetime::start(args.once)?;

    let mut builder = Controller::builder(&args.name).needs_quotas(args.take.clone());
    let action = match args.command.split_first() {
        Some((program, arguments)) => Action::Command(Command::new(program, arguments, lifetime.clone())?),
        None => {
            let http;
            (builder, http) = http::Http::attach(args.http, builder).await?;
            Action::Http(http)
        }
    };
    let reconciler = Reconciler::new(action, args.take);
    let _admin = args.admin.serve().await?;
    if let Some(path) = &args.state {
        builder = builder.state_file(path);
    }
    if let Some(path) = &args.record {
        builder = builder.recorder(Recorder::create(path)?);
    }

    let setup = Setup { builder, policy_file: args.config, reconciler, lifetime };
    if folder.is_some() || args.stdin {
        run_local(folder, setup).await
    } else {
        kube::run(args.kube, setup).await
    }
}

/// Runs on a folder, or without one on standard input.
async fn run_local(folder: Option<Folder>, setup: Setup) -> anyhow::Result<ExitCode> {
    let Setup { mut builder, policy_file, reconciler, lifetime } = setup;
    if let Some(path) = policy_file {
        builder = builder.policy_file(path);
    }
    if folder.is_some() {
        builder = builder.wait_for_sync();
    }
    let controller = tokio::select! {
        built = builder.build() => built?,
        () = lifetime.shutdown() => return Ok(ExitCode::SUCCESS),
    };
    let handle = controller.handle();

    let keep_watching = !lifetime.is_once();
    let source = on_own_thread(move || match folder {
        Some(folder) => folder.feed(&handle, keep_watching),
        None => lines::feed(std::io::stdin().lock(), &handle),
    });
    lifetime.drive(controller, source, move |run| reconciler.clone().reconcile(run, None)).await
}

/// Not on tokio's blocking pool, whose shutdown would wait for a read that may never return.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("paceline-source".into()).spawn(move || drop(done.send(work())))?;
    result.await.context("the source stopped")?
}
