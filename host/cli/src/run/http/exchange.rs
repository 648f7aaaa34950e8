//! One request and its answer, which keep their key taken for as long as the server may be at work.
//!
//! A server does not stop when its client stops waiting. So when a run times out after its request was sent,
//! the connection stays open in a task that holds the [`Run`], and the key cannot start again meanwhile.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use paceline::{Done, Failure, Outcome, Run};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, RequestBuilder, StatusCode};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

/// A late answer is awaited for this many times as long as the run had lasted, within the two bounds.
const LATE_FACTOR: u32 = 10;
const MIN_LATE: Duration = Duration::from_secs(30);
pub const MAX_LATE: Duration = Duration::from_secs(600);
/// Leaves time to save the state within the 30 s that supervisors commonly allow after SIGTERM.
const LATE_AT_SHUTDOWN: Duration = Duration::from_secs(10);

/// Completes when the process has been asked to stop.
pub type Shutdown = futures_util::future::Shared<BoxFuture<'static, ()>>;

/// A response's status, and what it means for the run.
type Answer = (StatusCode, Result<Done, Failure>);

/// Posts `json`, and has `read` take the response to its end. If this is dropped while the server may be at
/// work, it takes `run`.
pub async fn post<Reading: Future<Output = Answer> + Send>(
    request: RequestBuilder,
    json: Vec<u8>,
    run: &mut Option<Run>,
    shutdown: &Shutdown,
    read: impl FnOnce(reqwest::Response) -> Reading + Send + 'static,
) -> reqwest::Result<Answer> {
    let request = request.header(CONTENT_TYPE, "application/json").header(CONTENT_LENGTH, json.len());
    let unsent = Arc::new(Mutex::new(Some(json)));
    let body = Arc::clone(&unsent);
    let body =
        stream::once(async move { body.lock().take().ok_or_else(|| io::Error::other("the run has ended")) });
    let answer = async move { Ok(read(request.body(Body::wrap_stream(body)).send().await?).await) }.boxed();

    let mut exchange = Exchange { answer: None, unsent, run, shutdown, began: Instant::now() };
    let answer = exchange.answer.insert(answer).await;
    exchange.answer = None;
    answer
}

struct Exchange<'a> {
    /// None once it has come.
    answer: Option<BoxFuture<'static, reqwest::Result<Answer>>>,
    /// The request's body. The connection takes it to send it, or else the drop takes it so that it never is.
    unsent: Arc<Mutex<Option<Vec<u8>>>>,
    run: &'a mut Option<Run>,
    shutdown: &'a Shutdown,
    began: Instant,
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let was_sent = self.unsent.lock().take().is_none();
        let (true, Some(answer), Ok(runtime)) = (was_sent, self.answer.take(), Handle::try_current()) else {
            return;
        };
        let (run, shutdown, lasted) = (self.run.take(), self.shutdown.clone(), self.began.elapsed());
        let wait = async move {
            let late = wait_for_late(answer, lasted, shutdown).await;
            // A server that asks for a pause means it, however late it says so.
            if let (Some(run), Some(Ok((_, Err(failure))))) = (run, late)
                && failure.outcome() == Outcome::Throttled
            {
                run.end_late(failure);
            }
        };
        runtime.spawn(wait.in_current_span());
    }
}

async fn wait_for_late<T>(
    answer: impl Future<Output = T>,
    run_lasted: Duration,
    shutdown: impl Future,
) -> Option<T> {
    let limit = run_lasted.saturating_mul(LATE_FACTOR).clamp(MIN_LATE, MAX_LATE);
    tracing::info!(
        "the run has ended with its request unanswered; the key waits up to {}s for that",
        limit.as_secs()
    );
    let stopping = async {
        shutdown.await;
        sleep(LATE_AT_SHUTDOWN).await;
    };
    tokio::select! {
        answer = answer => return Some(answer),
        () = sleep(limit) => {}
        () = stopping => {}
    }
    tracing::warn!("closing the unanswered request; the server may still be at work when the key runs again");
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_a_late_answer_follows_the_timeout_within_bounds() {
        const NEVER: u64 = 1_000_000;
        let seconds = Duration::from_secs;
        for (lasted, answered, stopped, waited) in [
            (1, 7, NEVER, 7),
            (1, NEVER, NEVER, 30),
            (20, NEVER, NEVER, 200),
            (3600, NEVER, NEVER, 600),
            (3600, NEVER, 5, 15),
            (3600, 8, 5, 8),
        ] {
            let began = Instant::now();
            wait_for_late(sleep(seconds(answered)), seconds(lasted), sleep(seconds(stopped))).await;
            assert_eq!(began.elapsed().as_secs(), waited, "{lasted} {answered} {stopped}");
        }
    }
}
