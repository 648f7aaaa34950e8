use std::time::Duration;

use kube::core::Status;
use paceline::{Failure, Outcome};

use crate::problem::causes;

const TOO_MANY_REQUESTS: u16 = 429;

/// Makes a plain failure `throttled` if an API 429 is anywhere among its causes.
pub(crate) fn recognize(failure: Failure) -> Failure {
    // The status, and not the `kube::Error`, which `#[error(transparent)]` and anyhow hide.
    let refusal = causes(failure.error())
        .find_map(|cause| cause.downcast_ref::<Box<Status>>())
        .filter(|status| status.code == TOO_MANY_REQUESTS && failure.outcome() == Outcome::Failed);
    let Some(status) = refusal else { return failure };
    let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
    let hint = failure.hint().max((seconds > 0).then(|| Duration::from_secs(seconds.into())));
    let failure = Failure::throttled(failure.into_error());
    match hint {
        Some(delay) => failure.retry_after(delay),
        None => failure,
    }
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
