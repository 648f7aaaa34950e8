//! When `paceline run` ends, and with which exit code.

use std::pin::pin;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use paceline::{Controller, Done, Failure, Handle, Run};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio_util::sync::CancellationToken;

use crate::console;

/// The longest that a stop waits for a source to pass on what it has read, or for the save after a second
/// Ctrl-C.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// How long `--once` still waits for its output to be read after a signal.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// How a source's input ended.
#[derive(Default)]
pub struct Ended {
    /// How many lines or files were reported and left out.
    pub skipped: usize,
}

#[derive(Clone)]
pub struct Lifetime {
    once: bool,
    /// No new runs start.
    stopping: CancellationToken,
    /// The runs in flight are not waited for.
    aborting: CancellationToken,
    shared: Arc<Shared>,
    /// Sources hold it for reading while they have input that the controller has not been told of.
    unsent_input: Arc<RwLock<()>>,
}

#[derive(Default)]
struct Shared {
    fatal: Mutex<Option<anyhow::Error>>,
    /// The signal that began the stop.
    signal: OnceLock<SignalKind>,
    signalled: CancellationToken,
    /// Start-up is over, so a stop has a controller to wait for.
    is_driving: AtomicBool,
}

impl Lifetime {
    /// Takes over SIGTERM and SIGINT, and SIGHUP if that would end the process.
    pub fn start(once: bool) -> anyhow::Result<Self> {
        let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
        let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
        let hangup = is_hangup_fatal().then(|| signal(SignalKind::hangup()));
        let mut hangup = hangup.transpose().context("cannot listen for SIGHUP")?;
        let lifetime = Self {
            once,
            stopping: CancellationToken::new(),
            aborting: CancellationToken::new(),
            shared: Arc::default(),
            unsent_input: Arc::default(),
        };
        let Self { stopping, aborting, shared, .. } = lifetime.clone();
        tokio::spawn(async move {
            let signal = tokio::select! {
                _ = terminate.recv() => SignalKind::terminate(),
                _ = interrupt.recv() => SignalKind::interrupt(),
                Some(()) = async { hangup.as_mut()?.recv().await } => SignalKind::hangup(),
            };
            shared.signal.get_or_init(|| signal);
            shared.signalled.cancel();
            stopping.cancel();
            console::begin_stop();
            tracing::info!("stopping once the runs in flight have finished; Ctrl-C kills them");
            // Not a second SIGTERM: `timeout` and some supervisors send one to the process and one to its group.
            interrupt.recv().await;
            aborting.cancel();
        });
        Ok(lifetime)
    }

    /// Runs `whole`, which starts up and then calls [`drive`](Self::drive). A signal ends start-up at once.
    pub async fn supervise(
        &self,
        whole: impl Future<Output = anyhow::Result<ExitCode>>,
    ) -> anyhow::Result<ExitCode> {
        let mut whole = pin!(whole);
        let result = self.stopping.run_until_cancelled(&mut whole).await;
        match (result, self.shared.is_driving.load(SeqCst)) {
            (Some(result), true) | (Some(result @ Err(_)), false) => result,
            (None, true) => whole.await,
            (_, false) => Ok(self.stopped_early()),
        }
    }

    /// Puts off the controller's last save until the guard is dropped, for a source that takes keys from its
    /// input. None if it is time to stop, so that nothing more may be taken.
    pub fn delay_stop(&self) -> Option<OwnedRwLockReadGuard<()>> {
        self.unsent_input.clone().try_read_owned().ok().filter(|_| !self.stopping.is_cancelled())
    }

    /// Whether `--once` was given, so that a source should end after its first listing.
    pub fn is_once(&self) -> bool {
        self.once
    }

    /// Completes when it is time to stop.
    pub fn shutdown(&self) -> impl Future<Output = ()> + Send + 'static {
        self.stopping.clone().cancelled_owned()
    }

    /// Stops as a signal does, and then exits with `error`.
    pub fn fail(&self, error: anyhow::Error) {
        self.shared.fatal.lock().get_or_insert(error);
        self.stopping.cancel();
        console::begin_stop();
    }

    /// Runs `controller` beside `source`, which completes when its input has ended, until a signal, an
    /// error or the end that `--once` asks for.
    pub async fn drive<Reconcile, Running>(
        &self,
        controller: Controller,
        source: impl Future<Output = anyhow::Result<Ended>>,
        reconcile: Reconcile,
    ) -> anyhow::Result<ExitCode>
    where
        Reconcile: Fn(Run) -> Running + Send + Sync + 'static,
        Running: Future<Output = Result<Done, Failure>> + Send + 'static,
    {
        self.shared.is_driving.store(true, SeqCst);
        let handle = controller.handle();
        let mut input = None;
        let feed = self.stopping.run_until_cancelled(async {
            match source.await {
                Err(error) => self.fail(error),
                Ok(ended) if self.once => {
                    input = Some(ended);
                    handle.settled().await;
                    self.stopping.cancel();
                }
                Ok(_) => tracing::info!("the input has ended; retries go on until a signal (see --once)"),
            }
        });
        let shutdown = async {
            self.stopping.cancelled().await;
            let _ = tokio::time::timeout(STOP_TIMEOUT, self.unsent_input.write()).await;
        };
        let result = {
            let mut both = pin!(async { tokio::join!(controller.run(reconcile, shutdown), feed).0 });
            match self.aborting.run_until_cancelled(&mut both).await {
                Some(result) => result,
                None => return self.abort(handle.clone()).await,
            }
        };
        if let Some(error) = self.shared.fatal.lock().take() {
            return Err(error);
        }
        result?;
        let Some((input, settled)) = input.zip(handle.settled().now_or_never()) else {
            return Ok(self.stopped_early());
        };
        let interrupted = async {
            self.shared.signalled.cancelled().await;
            tokio::time::sleep(OUTPUT_TIMEOUT).await;
        };
        tokio::select! {
            flushed = console::flush_output() => flushed.and(verdict(&input, settled.gave_up)),
            () = interrupted => Ok(self.stopped_early()),
        }
    }

    /// Saves the state as it is, in which the runs in flight are still owed.
    async fn abort(&self, handle: Handle) -> anyhow::Result<ExitCode> {
        tracing::warn!("killing the runs in flight");
        let save = async {
            drop(self.unsent_input.write().await);
            tokio::task::spawn_blocking(move || handle.save_state_file()).await
        };
        match tokio::time::timeout(STOP_TIMEOUT, save).await {
            Ok(saved) => saved??,
            Err(_) => tracing::warn!("the save takes too long; the state is as it was last saved"),
        }
        Ok(ended_by(SignalKind::interrupt()))
    }

    /// The exit code after a signal, which is a failure only if `--once` was to finish some work.
    fn stopped_early(&self) -> ExitCode {
        if !self.once {
            return ExitCode::SUCCESS;
        }
        tracing::error!("stopped before the work of --once was done");
        self.shared.signal.get().map_or(ExitCode::FAILURE, |signal| ended_by(*signal))
    }
}

fn verdict(input: &Ended, gave_up: usize) -> anyhow::Result<ExitCode> {
    if gave_up > 0 {
        tracing::error!("{gave_up} of the keys gave up");
    }
    anyhow::ensure!(
        input.skipped == 0,
        "{} of the input's entries could not be used; see above",
        input.skipped
    );
    Ok(if gave_up > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// What a shell reports for a process that this signal ended.
fn ended_by(signal: SignalKind) -> ExitCode {
    ExitCode::from(128 + signal.as_raw_value() as u8)
}

/// False under `nohup`, and where there is no `/proc` to say: asking `sigaction` takes unsafe code.
fn is_hangup_fatal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|ignored| ignored & (1 << (SignalKind::hangup().as_raw_value() - 1)) == 0)
}
