//! When `paceline run` ends, and with which exit code.

use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use paceline::{Controller, Done, Failure, Run};
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// What a shell reports for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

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
    fatal: Arc<Mutex<Option<anyhow::Error>>>,
}

impl Lifetime {
    /// Takes over SIGTERM and SIGINT, and SIGHUP if that would end the process.
    pub fn start(once: bool) -> anyhow::Result<Self> {
        let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
        let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
        let hangup = is_hangup_fatal().then(|| signal(SignalKind::hangup()));
        let mut hangup = hangup.transpose().context("cannot listen for SIGHUP")?;
        let (stopping, aborting) = (CancellationToken::new(), CancellationToken::new());
        let lifetime =
            Self { once, stopping: stopping.clone(), aborting: aborting.clone(), fatal: Arc::default() };
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                Some(()) = async { hangup.as_mut()?.recv().await } => {}
            }
            tracing::info!("stopping once the runs in flight have finished; Ctrl-C kills them");
            stopping.cancel();
            // Not a second SIGTERM: `timeout` and some supervisors send one to the process and one to its group.
            interrupt.recv().await;
            aborting.cancel();
        });
        Ok(lifetime)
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
        self.fatal.lock().get_or_insert(error);
        self.stopping.cancel();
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
        let handle = controller.handle();
        let mut code = ExitCode::SUCCESS;
        let feed = async {
            match source.await {
                Err(error) => self.fail(error),
                Ok(ended) if self.once => {
                    let gave_up = handle.settled().await.gave_up;
                    code = self.verdict(&ended, gave_up);
                    self.stopping.cancel();
                }
                Ok(_) => tracing::info!("the input has ended; retries go on until a signal (see --once)"),
            }
        };
        let feed = self.stopping.run_until_cancelled(feed);
        let both = async { tokio::join!(controller.run(reconcile, self.shutdown()), feed).0 };
        let Some(result) = self.aborting.run_until_cancelled(pin!(both)).await else {
            tracing::warn!("killing the runs in flight; the state is as it was last saved");
            return Ok(ExitCode::from(INTERRUPTED));
        };
        if let Some(error) = self.fatal.lock().take() {
            return Err(error);
        }
        result?;
        Ok(code)
    }

    fn verdict(&self, ended: &Ended, gave_up: usize) -> ExitCode {
        if gave_up > 0 {
            tracing::error!("{gave_up} of the keys gave up");
        }
        if ended.skipped > 0 {
            self.fail(anyhow::anyhow!(
                "{} of the input's entries could not be used; see above",
                ended.skipped
            ));
        }
        if gave_up > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// False under `nohup`, and where there is no `/proc` to say: asking `sigaction` takes unsafe code.
fn is_hangup_fatal() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|ignored| ignored & (1 << (SignalKind::hangup().as_raw_value() - 1)) == 0)
}
