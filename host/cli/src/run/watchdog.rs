//! Keeps commands from outliving a paceline that was killed, whose successor would run their keys again.
//!
//! Runs in flight are listed in a [`RunTable`]. A second process, `paceline watchdog`, waits for the end of a
//! pipe that only paceline holds, and then kills the runs that are listed. It may be late, or may have been
//! killed too, so the next paceline does the same with any table that is left, before its own first run.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::OnceCell;

use super::processes::{self, RUN_ID_VARIABLE};
use super::run_table::{self, Registration, RunTable};

const RESTART_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The table of runs, which is also open as standard output in case that it loses its name
    table: PathBuf,
}

/// paceline's side of the watchdog.
pub struct Watchdog {
    controller: String,
    table: Option<Arc<RunTable>>,
    leftovers_gone: OnceCell<()>,
}

impl Watchdog {
    /// A machine that has no place for the table, or no room for the process, still gets its runs.
    pub fn start(controller: &str) -> Self {
        let table = RunTable::create(controller).map(Arc::new).inspect_err(warn).ok();
        if let Some(table) = &table {
            let path = table.path.clone();
            let first = spawn(&path);
            tokio::spawn(async move { keep_running(first, &path).await });
        }
        Self { controller: controller.into(), table, leftovers_gone: OnceCell::new() }
    }

    /// Returns once the commands of earlier processes are gone.
    pub async fn wait_for_leftovers(&self) {
        let kill = async || {
            let controller = self.controller.clone();
            let tables = tokio::task::spawn_blocking(move || run_table::abandoned(&controller)).await;
            for (path, runs) in tables.unwrap_or_default() {
                processes::kill_and_wait(runs).await;
                let _ = fs::remove_file(path);
            }
        };
        self.leftovers_gone.get_or_init(kill).await;
    }

    /// Lists a run that is about to start.
    pub fn register(&self) -> Registration {
        Registration::new(self.table.clone())
    }
}

fn warn(error: &io::Error) {
    tracing::warn!("commands may outlive a kill of paceline, since it cannot start its watchdog: {error}");
}

fn spawn(table: &Path) -> io::Result<Child> {
    // Linux's link leads to this very executable, even after an upgrade has replaced or removed its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("paceline").arg("watchdog").arg(table).current_dir("/");
    // In a group of its own, and no part of a run of some outer paceline, so that neither's kill reaches it.
    command.process_group(0).env_remove(RUN_ID_VARIABLE);
    command.stdin(Stdio::piped()).stdout(File::open(table)?).stderr(Stdio::null()).spawn()
}

async fn keep_running(mut started: io::Result<Child>, table: &Path) {
    let mut has_warned = false;
    loop {
        match started {
            Ok(mut watchdog) => {
                has_warned = false;
                // `wait` would close it. It closes when this task is dropped at exit, or the process dies.
                let _pipe = watchdog.stdin.take();
                if let Err(error) = watchdog.wait().await {
                    warn(&error);
                    // Closing the pipe would tell a watchdog that still runs to kill the runs.
                    return std::future::pending().await;
                }
            }
            Err(error) if !has_warned => {
                has_warned = true;
                warn(&error);
            }
            Err(_) => {}
        }
        tokio::time::sleep(RESTART_PAUSE).await;
        started = spawn(table);
    }
}

/// The watchdog process.
pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        // A supervisor may send these to all processes of a service, and follow with SIGKILL for the first.
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
            drop(signal(kind)?);
        }
        io::copy(&mut io::stdin(), &mut io::sink())?;
        let table = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let runs = run_table::read(&table)?;
        // Without `/proc` a group cannot be checked, but it was in use a moment ago.
        for group in runs.iter().filter_map(|run| run.group).filter(|group| group.started.is_none()) {
            let _ = kill_process_group(group.number, Signal::KILL);
        }
        processes::kill_and_wait(runs).await;
        fs::remove_file(args.table)?;
        Ok(ExitCode::SUCCESS)
    })
}
