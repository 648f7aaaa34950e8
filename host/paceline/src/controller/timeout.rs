//! A run's timeout, which does not count the time for which the whole process stood still.
//!
//! After SIGSTOP, a frozen cgroup or a live migration, a deadline can pass while the run's result is waiting to be
//! read. So the timeout sleeps in steps, and a step that ends far too late is not counted.

use std::time::Duration;

use crate::model::{Clock, Instant};

/// A step is a tenth of the timeout, and no longer than this.
const MAX_STEP: Duration = Duration::from_secs(1);
/// A timer that fires later than this was held up by more than a busy runtime.
const PAUSE: Duration = Duration::from_millis(200);
/// What a run gets after a pause, to read the answers that came meanwhile.
const GRACE: Duration = Duration::from_secs(1);
/// So that a machine which is always late still times runs out.
const MAX_PAUSES: u32 = 100;

/// Completes when a run that began at `started` has had `timeout`, and gives that back.
pub async fn expiry(clock: &Clock, started: Instant, timeout: Option<Duration>) -> Duration {
    let Some(timeout) = timeout else { return std::future::pending().await };
    let (mut deadline, mut pauses) = (started + timeout, 0);
    let mut now = clock.now();
    while now < deadline {
        let step = (deadline - now).min(timeout / 10).min(MAX_STEP);
        let (before, real_before) = (now, std::time::Instant::now());
        tokio::time::sleep_until(clock.deadline(now + step)).await;
        now = clock.now();
        // Both clocks, since a test that advances tokio's is no pause.
        let took = (now - before).min(real_before.elapsed());
        if took > step + PAUSE && pauses < MAX_PAUSES {
            pauses += 1;
            deadline = (deadline + took).max(now + GRACE.min(timeout));
        }
    }
    timeout
}
