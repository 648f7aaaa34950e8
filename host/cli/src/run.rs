//! `paceline run`: a source of keys, a reconciler, and a controller between them.

mod admin;
mod command;
mod fingerprint;
mod folder;
mod group;
mod http;
mod kube;
mod lifetime;
mod own_files;
mod processes;
mod program;
mod reconciler;
mod relay;
mod report;
mod run_table;
mod stdin;
pub mod watchdog;

use std::ffi::OsString;
use std::future::pending;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::ArgGroup;
use paceline::trace::Recorder;
use paceline::{Builder, Controller, Done, Run};
use tokio::task::spawn_blocking;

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
    /// Exit when the input has ended and every key has succeeded or given up; with 1 if any gave up, and never with 0 before then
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
    /// Read events: a bare key a line, JSON objects with key, cause and labels, or JSON lists of those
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
    crate::console::start().context("cannot start writing the output")?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(async {
        let lifetime = Lifetime::start(args.once)?;
        lifetime.supervise(run(args, lifetime.clone())).await
    });
    // This drops the tasks, which kills any command that is left, and does not wait on a blocked read.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

async fn run(args: Args, lifetime: Lifetime) -> anyhow::Result<ExitCode> {
    let own_files = OwnFiles::new(args.config.as_deref(), args.state.as_deref(), args.record.as_deref())?;
    let folder = args.dir.as_deref().map(|path| Folder::open(path, own_files)).transpose()?;

    let mut builder = Controller::builder(&args.name).needs_quotas(args.take.clone());
    if let Some(path) = &args.state {
        let (command, urls) = (args.command.clone(), args.http.urls().to_vec());
        let program = spawn_blocking(move || fingerprint::of_reconciler(&command, urls)).await?;
        builder = builder.state_file(path).program(program);
    }
    let action = match args.command.split_first() {
        Some((program, arguments)) => {
            Action::Command(Command::new(program, arguments, &args.name, lifetime.clone())?)
        }
        None => {
            let http;
            (builder, http) = http::Http::attach(args.http, builder, lifetime.shutdown()).await?;
            Action::Http(http)
        }
    };
    let reconciler = Reconciler::new(action, args.take);
    let _admin = args.admin.serve().await?;
    if let Some(path) = args.record {
        builder = builder.recorder(spawn_blocking(|| Recorder::create(path)).await??);
    }

    let setup = Setup { builder, policy_file: args.config, reconciler, lifetime };
    if folder.is_some() || args.stdin {
        run_local(folder, args.state, setup).await
    } else {
        kube::run(args.kube, setup).await
    }
}

/// Runs on a folder, or without one on standard input.
async fn run_local(folder: Option<Folder>, state: Option<PathBuf>, setup: Setup) -> anyhow::Result<ExitCode> {
    let Setup { mut builder, policy_file, reconciler, lifetime } = setup;
    if let Some(path) = policy_file {
        builder = builder.policy_file(path);
    }
    if folder.is_some() {
        builder = builder.wait_for_sync();
    }
    let controller = builder.build().await?;
    let handle = controller.handle();

    let ignoring = folder.clone();
    let reconcile = move |run: Run| {
        let is_ignored = ignoring.as_ref().is_some_and(|folder| folder.ignores(run.key()));
        let reconciler = reconciler.clone();
        async move { if is_ignored { Ok(Done::gone()) } else { reconciler.reconcile(run, None, false).await } }
    };
    let source = async {
        if let Some(folder) = folder {
            let keep_watching = !lifetime.is_once();
            return on_own_thread(move || folder.feed(&handle, keep_watching)).await;
        }
        // The reader takes the end of this pipe for the order to stop. A stop drops this future, and so closes it.
        let (stop, _running) = std::io::pipe()?;
        let Some(delay) = lifetime.delay_stop() else { return pending().await };
        let ended = on_own_thread(move || {
            let ended = stdin::feed(&handle, state.as_deref(), &stop);
            drop(delay);
            ended
        });
        ended.await
    };
    lifetime.drive(controller, source, reconcile).await
}

/// Not on tokio's blocking pool, whose shutdown would wait for a read that may never return.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("paceline-source".into()).spawn(move || drop(done.send(work())))?;
    result.await.context("the source stopped")?
}
