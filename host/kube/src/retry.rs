use std::time::Duration;

use paceline::internals::Printable;
use paceline::{Handle, SourceHealth};
use tokio::time::Instant;
use tracing::{debug, info, warn};

use crate::problem::Problem;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A longer `Retry-After` is taken for a mistake, and cut to this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Paces the retries of requests about one thing, and warns of each problem once.
pub struct Retry {
    subject: String,
    delay: Duration,
    longest_delay: Duration,
    /// When the server's last `Retry-After` ends.
    not_before: Instant,
    /// The verb and status of each problem since the last success, and whether it was a timeout.
    reported: Vec<(&'static str, Option<u16>, bool)>,
    health: Option<SourceHealth>,
}

impl Retry {
    /// `subject` completes "cannot list …".
    pub fn new(subject: String) -> Self {
        Self {
            subject,
            delay: FIRST_DELAY,
            longest_delay: LONGEST_DELAY,
            not_before: Instant::now(),
            reported: Vec::new(),
            health: None,
        }
    }

    pub(crate) fn at_most(mut self, longest_delay: Duration) -> Self {
        self.longest_delay = longest_delay;
        self
    }

    /// For requests without which `controller` does no work, so that it turns unready while they fail.
    pub(crate) fn needed_by(mut self, controller: &Handle) -> Self {
        self.health = Some(controller.source(&self.subject));
        self
    }

    /// Logs `problem`, and notes its `Retry-After`.
    pub fn report(&mut self, problem: &Problem) {
        if let Some(wait) = problem.retry_after {
            self.not_before = Instant::now() + wait.min(LONGEST_RETRY_AFTER);
        }
        if let Some(health) = &self.health {
            health.failing(Duration::ZERO, format!("cannot {}: {}", problem.verb, problem.reason));
        }
        let message = format!("cannot {} {}: {}", problem.verb, self.subject, problem.reason);
        let kind = (problem.verb, problem.code, problem.is_timeout);
        if self.reported.contains(&kind) {
            debug!("{}", Printable(&message));
        } else {
            self.reported.push(kind);
            warn!("{}", Printable(&message));
        }
    }

    /// Waits longer each time, and at least as long as the server asked. Jitter keeps a fleet from returning all at once.
    pub async fn back_off(&mut self) {
        let delay = self.delay.min(self.longest_delay);
        self.delay = delay * 2;
        let wait = delay.mul_f64(1.0 - fastrand::f64() / 4.0);
        tokio::time::sleep_until(self.not_before.max(Instant::now() + wait)).await;
    }

    /// Reports `problem`, and backs off.
    pub async fn failed(&mut self, problem: &Problem) {
        self.report(problem);
        self.back_off().await;
    }

    pub(crate) fn succeeded(&mut self) {
        self.delay = FIRST_DELAY;
        if !self.reported.is_empty() {
            self.reported.clear();
            if let Some(health) = &self.health {
                health.working();
            }
            info!("requests for {} work again", Printable(&self.subject));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn next_delay(retry: &mut Retry) -> f64 {
        let start = Instant::now();
        retry.back_off().await;
        start.elapsed().as_secs_f64()
    }

    #[tokio::test(start_paused = true)]
    async fn delays_double_up_to_a_cap_and_start_again_after_a_success() {
        let mut retry = Retry::new("pods".into());
        for full in [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0] {
            let delay = next_delay(&mut retry).await;
            assert!((full * 0.75..=full + 0.002).contains(&delay), "{delay} is not near {full}");
        }
        retry.succeeded();
        assert!(next_delay(&mut retry).await <= 0.502);
    }
}
