//! A task that takes one key after another, and calls the reconciler.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use smol_str::SmolStr;
use tracing::Instrument;

use super::crew::Assignment;
use super::desk::Desk;
use super::ending::{self, End, ErrorTexts, Finished};
use super::journal::Record;
use super::shared::Shared;
use super::{Done, Failure, Run, off_thread, timeout};
use crate::model::{Instant, Outcome};
use crate::queue::{Ending, Started};

pub async fn work<Running>(shared: Arc<Shared>, desk: Arc<Desk>, reconcile: Arc<impl Fn(Run) -> Running>)
where
    Running: Future<Output = Result<Done, Failure>>,
{
    let (slice, texts) = Default::default();
    let mut worker = Worker { shared, desk, serial: 0, started: None, slice, texts };
    let mut finished = None;
    loop {
        match worker.turn(finished.take()) {
            Next::Run(timeout) => finished = Some(worker.execute(&*reconcile, timeout).await),
            Next::Rest => {
                worker.slice.restart().await;
                worker.desk.bell.notified().await;
            }
            Next::Leave => return,
        }
    }
}

/// Runs that never wait would keep every other task off the thread, and yielding costs twenty brisk ones.
#[derive(Default)]
struct Slice {
    began: Option<Instant>,
    runs: u32,
}

impl Slice {
    const LENGTH: Duration = Duration::from_millis(3);
    /// For when tokio's clock is paused.
    const MOST_RUNS: u32 = 4096;

    /// Before a wait. It may be over at once, so it counts against tokio's own budget.
    async fn restart(&mut self) {
        *self = Self::default();
        tokio::task::coop::consume_budget().await;
    }

    fn is_spent_by(&mut self, run: &Started) -> bool {
        self.runs += 1;
        run.at - *self.began.get_or_insert(run.at) >= Self::LENGTH || self.runs >= Self::MOST_RUNS
    }
}

struct Worker {
    shared: Arc<Shared>,
    desk: Arc<Desk>,
    serial: u64,
    /// Between the start of a run and the turn that reports its end.
    started: Option<Started>,
    slice: Slice,
    texts: ErrorTexts,
}

enum Next {
    Run(Option<Duration>),
    Rest,
    Leave,
}

impl Worker {
    /// Ends the last run and starts the next, under one taking of the lock.
    fn turn(&mut self, finished: Option<Finished>) -> Next {
        let (shared, number) = (&*self.shared, self.desk.number);
        let mut core = shared.core.lock();
        let (coming, driver_wakes) = (core.crew.coming(), core.driver_wakes);
        shared.empty_inbox(&mut core);
        let now = shared.services.clock.now();
        core.crew.arrive(number, finished.as_ref().and_then(|run| run.held_up_since).unwrap_or(now));

        let mut timer = None;
        let ended = self.started.take().zip(finished).map(|(started, finished)| {
            let took = now - started.at;
            core.engine.tallies().panics += u64::from(finished.panicked);
            core.engine.tallies().timeouts += u64::from(finished.timed_out);
            if let Some(recorder) = &shared.services.recorder {
                let Ending { outcome, hint, error, gone } = &finished.ending;
                recorder.run(&started.key, started.at, now, *outcome, *hint, error.as_ref(), *gone);
            }
            timer = core.engine.handle_finish(now, started, &finished.ending);
            (finished, took)
        });

        let is_wanted = core.crew.is_wanted(number) && !core.is_stopping();
        if is_wanted && core.may_start() && core.has_room() && core.crew.pacer_keeps_up(now).is_none() {
            core.engine.fire_timers(now);
            self.started = core.engine.poll_start(now);
        }
        let next = match &self.started {
            Some(started) => {
                let run = Assignment {
                    key: started.key.clone(),
                    serial: self.serial + 1,
                    started: now,
                    is_slow: false,
                    is_stuck: false,
                };
                core.crew.assign(number, run);
                Next::Run(core.engine.config().timeout)
            }
            None if is_wanted => {
                core.crew.rest(number);
                Next::Rest
            }
            None => Next::Leave,
        };
        shared.follow_up(&mut core, now);
        let woke_a_worker = core.crew.coming().is_some_and(|worker| Some(worker) != coming);
        let woke_a_task = woke_a_worker || core.driver_wakes < driver_wakes;
        let is_busy = !(core.crew.has_free_worker() && core.has_room());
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
        let span = ending::span(&self.shared.name, started);
        let run = Run::new(started, desk.clone(), serial);
        if started.is_suspect {
            // If this run kills the process too, the event that it serves must not read as news at the next start.
            let shared = self.shared.clone();
            off_thread(move || shared.save_now()).await;
        }
        self.journal(Record::RunStarted);

        let mut end = {
            let reconciling = AssertUnwindSafe(async { reconcile(run).await }).catch_unwind();
            let reconciling = reconciling.map(|result| result.map_or_else(End::Panicked, End::Returned));
            let mut reconciling = pin!(reconciling.instrument(span.clone()));
            match futures_util::poll!(&mut reconciling) {
                Poll::Ready(end) => end,
                Poll::Pending => {
                    self.shared.update(|core, _| core.crew.step_aside(desk.number));
                    self.slice.restart().await;
                    let expiry = timeout::expiry(&self.shared.services.clock, started.at, timeout);
                    tokio::select! {
                        biased;
                        () = desk.cancelled(serial) => End::Cancelled,
                        end = reconciling => end,
                        timeout = expiry => End::TimedOut(timeout),
                    }
                }
            }
        };
        if desk.is_cancelled(serial) {
            end = end.after_cancellation();
        }
        let (panicked, timed_out) = (matches!(end, End::Panicked(_)), matches!(end, End::TimedOut(_)));
        if matches!(end, End::Cancelled | End::TimedOut(_)) {
            desk.cancel(serial);
            desk.dropped(serial).await;
            if let Some(failure) = desk.late_failure.lock().take() {
                end = End::Returned(Err(failure));
            }
        }

        let was_refused = || self.shared.services.account.refused(&started.key);
        let ending = end.into_ending(was_refused, &mut self.texts);
        self.settle_quotas(&ending);
        self.journal(if ending.outcome.is_conclusive() { Record::RunEnded } else { Record::RunDropped });
        let must_yield = self.slice.is_spent_by(started);
        let held_up_since =
            (must_yield || self.shared.is_contended()).then(|| self.shared.services.clock.now());
        if must_yield {
            self.slice = Slice::default();
            // A task that yields waits on its own thread, where another's run may block. The timer frees it.
            let _ = tokio::time::timeout(Slice::LENGTH, tokio::task::yield_now()).await;
        }
        Finished { ending, panicked, timed_out, span, held_up_since }
    }

    /// Records the start or the end of the current run, if the journal wants to know.
    #[inline]
    fn journal(&self, record: fn(SmolStr) -> Record) {
        let journal = self.shared.services.journal.as_ref();
        let journal =
            journal.filter(|journal| journal.follows_a_death() || self.shared.orphan_time.is_some());
        if let (Some(journal), Some(started)) = (journal, &self.started) {
            journal.append(&record(started.key.clone()));
        }
    }

    /// Comes before the queue hears of the end, so that it is done before the key can run again.
    fn settle_quotas(&self, ending: &Ending) {
        let (account, Some(started)) = (&self.shared.services.account, &self.started) else { return };
        match ending.outcome {
            Outcome::Cancelled => account.forget(&started.key),
            outcome => account.settle(&started.key, outcome, ending.hint, ending.error.as_ref()),
        }
    }
}

/// Also when the task is aborted, or a reconciler's own drop panics.
impl Drop for Worker {
    fn drop(&mut self) {
        if self.started.is_some() {
            self.desk.cancel(self.serial);
            self.settle_quotas(&Outcome::Cancelled.into());
            if self.shared.orphan_time.is_none() {
                self.journal(Record::RunDropped);
            }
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
