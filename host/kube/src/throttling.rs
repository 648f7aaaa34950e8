//! What a refusal by the API server means for the run that met it.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use kube::core::Status;
use paceline::throttling::{Throttled, Throttling};
use paceline::{Failure, Outcome};

use crate::problem::causes;

/// The cause by which a client of this crate marks a `Status` whose headers said that it is throttling.
pub(crate) const THROTTLED_CAUSE: &str = "PacelineThrottled";

/// Makes a plain failure `throttled` if the API server's throttling is anywhere among its causes, and gives any
/// failure that will be retried the server's delay.
pub(crate) fn recognize(throttling: &Throttling, failure: Failure) -> Failure {
    // The status, and not the `kube::Error`, which `#[error(transparent)]` and anyhow hide.
    let refusal = causes(failure.error()).find_map(|cause| cause.downcast_ref::<Box<Status>>());
    let Some(status) = refusal.filter(|_| failure.outcome() != Outcome::Terminal) else { return failure };
    let throttled = judge(throttling, status);
    let hint = failure.hint().max(retry_after(status)).max(throttled.and_then(|it| it.retry_after()));
    let failure = if throttled.is_some() { Failure::throttled(failure.into_error()) } else { failure };
    match hint {
        Some(delay) => failure.retry_after(delay),
        None => failure,
    }
}

/// An error has no headers left, but its `Status` repeats `Retry-After`.
fn judge(throttling: &Throttling, status: &Status) -> Option<Throttled> {
    let headers = HeaderMap::from_iter(retry_after(status).map(|wait| (RETRY_AFTER, wait.as_secs().into())));
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let by_rules =
        StatusCode::from_u16(status.code).ok().and_then(|code| throttling.recognize(code, &headers));
    by_rules.or_else(|| causes.any(|cause| cause.reason == THROTTLED_CAUSE).then(Throttled::new))
}

pub(crate) fn retry_after(status: &Status) -> Option<Duration> {
    let seconds = status.details.as_ref()?.retry_after_seconds;
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    enum Wrapped {
        #[error(transparent)]
        Transparent(kube::Error),
        #[error("cannot write the status")]
        Source(#[source] kube::Error),
    }

    fn refusal(code: u16) -> kube::Error {
        kube::Error::Api(Status::failure("no", "").with_code(code).boxed())
    }

    fn recognize(failure: Failure) -> Failure {
        super::recognize(&Throttling::default(), failure)
    }

    #[test]
    fn the_servers_delay_is_kept_whatever_the_status_and_the_classifier() {
        let asking = |code: u16| {
            let status = serde_json::json!({"code": code, "details": {"retryAfterSeconds": 7}});
            kube::Error::Api(serde_json::from_value(status).unwrap())
        };
        for (failure, outcome) in [
            (Failure::new(asking(503)), Outcome::Throttled),
            (Failure::new(asking(504)), Outcome::Failed),
            (Failure::throttled(asking(429)), Outcome::Throttled),
            (Failure::new(asking(429)).retry_after(Duration::from_secs(1)), Outcome::Throttled),
        ] {
            let failure = recognize(failure);
            assert_eq!((failure.outcome(), failure.hint()), (outcome, Some(Duration::from_secs(7))));
        }
    }

    #[test]
    fn a_429_is_throttled_however_it_is_wrapped() {
        let failures = [
            Failure::from(refusal(429)),
            Failure::from(Wrapped::Transparent(refusal(429))),
            Failure::from(Wrapped::Source(refusal(429))),
            Failure::from(anyhow::Error::from(refusal(429))),
            Failure::from(anyhow::Error::from(refusal(429)).context("while scaling")),
        ];
        assert_eq!(failures.map(|failure| recognize(failure).outcome()), [Outcome::Throttled; 5]);
    }

    #[test]
    fn other_errors_and_the_classifiers_own_verdict_stand() {
        assert_eq!(recognize(refusal(409).into()).outcome(), Outcome::Failed);
        assert_eq!(recognize(Failure::terminal(refusal(429))).outcome(), Outcome::Terminal);
    }
}
