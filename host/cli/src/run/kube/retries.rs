//! The requests that check the arguments, which wait a while for a busy server. Once it runs, the controller waits
//! out any outage.

use std::time::Duration;

use paceline_kube::internals::{Problem, Retry, call};
use tokio::time::{Instant, timeout_at};

/// No request is repeated after this long.
pub const START_TIMEOUT: Duration = Duration::from_secs(60);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Repeats a request until `deadline`, while the server is busy or silent. The error is that of the last attempt.
pub async fn list_until<T, Answer: Future<Output = kube::Result<T>>>(
    deadline: Instant,
    subject: &str,
    request: impl Fn() -> Answer,
) -> Result<T, String> {
    let mut retry = Retry::new(subject.into());
    loop {
        let problem = match call("list", REQUEST_TIMEOUT, request()).await {
            Ok(answer) => return Ok(answer),
            Err(problem) => problem,
        };
        if !is_busy(&problem) || timeout_at(deadline, retry.failed(&problem)).await.is_err() {
            return Err(problem.reason);
        }
    }
}

/// A server that cannot be reached at all is more likely a wrong address, which should be said at once.
fn is_busy(problem: &Problem) -> bool {
    problem.is_transient() && (problem.is_timeout || problem.code.is_some())
}
