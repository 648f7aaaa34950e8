//! A task that takes one key after another, and calls the reconciler.

use std::any::Any;
use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use arcstr::ArcStr;
use futures_util::FutureExt;
use tracing::{Instrument, Span};

use super::crew::Assignment;
use super::desk::Desk;
use super::shared::Shared;
use super::{Done, Failure, Run};
use crate::model::{Instant, Outcome, Printable, Rounded, truncated};
use crate::queue::{Ending, Started};

/// Runs are logged under their own target, so that a filter can ask for the successful ones.
const RUNS: &str = "paceline::runs";
/// Each failing key keeps its error, so a longer one is cut.
const MOST_ERROR_BYTES: usize = 2048;

pub async fn work<Running>(shared: Arc<Shared>, desk: Arc<Desk>, reconcile: Arc<impl Fn(Run) -> Running>)
where
    Running: Future<Output = Result<Done, Failure>>,
{
    let mut worker = Worker { shared, desk, serial: 0, started: None, text: String::new(), last_error: None };
    let mut finished = None;
    loop {
        match worker.turn(finished.take()) {
            Next::Run(timeout) => finished = Some(worker.execute(&*reconcile, timeout).await),
            Next::Rest => worker.desk.bell.notified().await,
            Next::Leave => return,
        }
        // Runs that never wait would keep every other task off this thread.
        tokio::task::coop::consume_budget().await;
    }
}

struct Worker {
    shared: Arc<Shared>,
    desk: Arc<Desk>,
    serial: u64,
    /// Between the start of a run and the turn that reports its end.
    started: Option<Started>,
    text: String,
    last_error: Option<ArcStr>,
}

enum Next {
    Run(Option<Duration>),
    Rest,
    Leave,
}

/// How the reconciler's future came to an end.
enum End {
    Returned(Result<Done, Failure>),
    Panicked(Box<dyn Any + Send>),
    TimedOut(Duration),
    Cancelled,
}

struct Finished {
    /// None if it was cancelled, which counts for nothing.
    ending: Option<Ending>,
    panicked: bool,
    timed_out: bool,
    span: Span,
}

impl Worker {
    /// Ends the last run and starts the next, under one taking of the lock.
    fn turn(&mut self, finished: Option<Finished>) -> Next {
        let (shared, number) = (&*self.shared, self.desk.number);
        let (mut core, now) = shared.lock();
        core.crew.arrive(number, now);

        let mut timer = None;
        let ended = self.started.take().zip(finished).map(|(started, finished)| {
            let took = now - started.at;
            core.engine.tallies().panics += u64::from(finished.panicked);
            core.engine.tallies().timeouts += u64::from(finished.timed_out);
            match &finished.ending {
                Some(ending) => {
                    if let Some(recorder) = &shared.services.recorder {
                        let Ending { outcome, hint, error, gone } = ending;
                        recorder.run(&started.key, started.at, now, *outcome, *hint, error.as_ref(), *gone);
                    }
                    timer = core.engine.handle_finish(now, started, ending);
                }
                None => core.engine.handle_abort(now, started),
            }
            (finished, took)
        });

        let is_wanted = core.crew.is_wanted(number) && !core.is_stopping();
        if is_wanted && core.may_start() && core.crew.pacer_keeps_up(now).is_none() {
            core.engine.fire_timers(now);
            self.started = core.engine.poll_start(now);
        }
        let next = match &self.started {
            Some(started) => {
                let run = Assignment { key: started.key.clone(), serial: self.serial + 1, started: now };
                core.crew.assign(number, run);
                Next::Run(core.engine.config().timeout)
            }
            None if is_wanted => {
                core.crew.rest(number);
                Next::Rest
            }
            None => Next::Leave,
        };
        let awake = (core.crew.coming(), core.driver_wakes);
        shared.follow_up(&mut core, now);
        let woke_a_task = awake != (core.crew.coming(), core.driver_wakes);
        let is_busy = !core.crew.has_free_worker();
        drop(core);

        if woke_a_task && self.started.is_some() {
            // tokio keeps the task that a thread last woke for that thread alone, where a run that computes
            // or blocks would hold it up. This takes its place, so that another thread can have it.
            tokio::spawn(async {});
        }
        shared.services.account.set_busy(is_busy);
        if let Some((finished, took)) = ended {
            if self.desk.is_cancelled(self.serial) {
                shared.progress.notify_waiters();
            }
            finished.log(took, timer.map(|timer| timer - now));
        }
        next
    }

    async fn execute<Running>(
        &mut self,
        reconcile: &impl Fn(Run) -> Running,
        timeout: Option<Duration>,
    ) -> Finished
    where
        Running: Future<Output = Result<Done, Failure>>,
    {
        self.serial += 1;
        let (desk, serial) = (&self.desk, self.serial);
        let started = self.started.as_ref().expect("the turn started a run");
        let span = tracing::info_span!(
            target: RUNS,
            "run",
            controller = %Printable(&self.shared.name),
            key = ?started.key,
            why = %started.why.as_str(),
            cause = started.cause.map(tracing::field::display),
            failures = started.failures,
        );
        let run = Run::new(started, desk.clone(), serial);

        let end = {
            let reconciling = AssertUnwindSafe(async { reconcile(run).await }).catch_unwind();
            let reconciling = reconciling.map(|result| result.map_or_else(End::Panicked, End::Returned));
            let mut reconciling = pin!(reconciling.instrument(span.clone()));
            match futures_util::poll!(&mut reconciling) {
                Poll::Ready(end) => end,
                Poll::Pending => {
                    self.shared.update(|core, _| core.crew.step_aside(desk.number));
                    let deadline = timeout.map_or(Instant::MAX, |timeout| started.at + timeout);
                    tokio::select! {
                        biased;
                        () = desk.cancelled(serial) => End::Cancelled,
                        end = reconciling => end,
                        () = self.shared.sleep_until(deadline) => End::TimedOut(deadline - started.at),
                    }
                }
            }
        };
        if matches!(end, End::Cancelled | End::TimedOut(_)) {
            desk.cancel(serial);
            desk.dropped(serial).await;
        }

        let (panicked, timed_out) = (matches!(end, End::Panicked(_)), matches!(end, End::TimedOut(_)));
        let ending = self.ending(end);
        self.settle_quotas(ending.as_ref());
        Finished { ending, panicked, timed_out, span }
    }

    fn ending(&mut self, end: End) -> Option<Ending> {
        let failure = match end {
            End::Returned(Ok(Done { outcome, hint, gone })) => {
                return Some(Ending { outcome, hint, error: None, gone });
            }
            End::Returned(Err(_)) if self.shared.services.account.refused(&self.started.as_ref()?.key) => {
                return Some(Outcome::Deferred.into());
            }
            End::Returned(Err(failure)) => failure,
            End::Panicked(panic) => {
                let message =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Failure::new(format!("the reconciler panicked: {}", message.unwrap_or("no message")))
            }
            End::TimedOut(after) => Failure::new(format!("timed out after {}", Rounded(after))),
            End::Cancelled => return None,
        };
        self.text.clear();
        self.text.shrink_to(MOST_ERROR_BYTES);
        failure.describe(&mut self.text);
        let text = truncated(&self.text, MOST_ERROR_BYTES);
        if self.last_error.as_deref() != Some(text) {
            self.last_error = Some(text.into());
        }
        Some(Ending {
            outcome: failure.outcome,
            hint: failure.hint,
            error: self.last_error.clone(),
            gone: false,
        })
    }

    /// Comes before the queue hears of the end, so that it is done before the key can run again.
    fn settle_quotas(&self, ending: Option<&Ending>) {
        let (account, Some(started)) = (&self.shared.services.account, &self.started) else { return };
        match ending {
            Some(ending) => account.settle(&started.key, ending.outcome, ending.hint, ending.error.as_ref()),
            None => account.forget(&started.key),
        }
    }
}

/// Also when the task is aborted, or a reconciler's own drop panics.
impl Drop for Worker {
    fn drop(&mut self) {
        if self.started.is_some() {
            self.desk.cancel(self.serial);
            self.settle_quotas(None);
        }
        self.shared.update(|core, now| {
            core.crew.leave(self.desk.number, now);
            if let Some(started) = self.started.take() {
                let panicked =
                    Ending { error: Some("the reconciler panicked".into()), ..Outcome::Failed.into() };
                if std::thread::panicking() {
                    core.engine.handle_finish(now, started, &panicked);
                } else {
                    core.engine.handle_abort(now, started);
                }
            }
        });
        self.shared.progress.notify_waiters();
    }
}

impl Finished {
    fn log(&self, took: Duration, timer: Option<Duration>) {
        let span = &self.span;
        let Some(Ending { outcome, error, .. }) = &self.ending else {
            return tracing::info!(target: RUNS, parent: span, "cancelled after {}", Rounded(took));
        };
        let next = std::fmt::from_fn(|out| match (timer, outcome) {
            (Some(delay), _) => write!(out, "; next run in {}", Rounded(delay)),
            (None, Outcome::Succeeded) => Ok(()),
            (None, Outcome::Deferred) => write!(out, "; in line for its quotas"),
            (None, _) => write!(out, "; no retry until an event"),
        });
        match error {
            Some(error) => {
                tracing::warn!(target: RUNS, parent: span, "{outcome}: {}{next}", Printable(error))
            }
            None => tracing::debug!(target: RUNS, parent: span, "{outcome} after {}{next}", Rounded(took)),
        }
    }
}
