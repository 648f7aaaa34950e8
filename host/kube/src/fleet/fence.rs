use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Until when this replica may work on a shard. Once it has passed, it stays passed.
#[derive(Clone, Debug)]
pub(crate) struct Fence(Option<Arc<Mutex<Instant>>>);

impl Fence {
    pub fn until(deadline: Instant) -> Self {
        Self(Some(Arc::new(Mutex::new(deadline))))
    }

    /// For a controller without Leases.
    pub fn endless() -> Self {
        Self(None)
    }

    pub fn allows_work(&self) -> bool {
        self.0.as_ref().is_none_or(|deadline| Instant::now() < *deadline.lock())
    }

    pub fn move_to(&self, new: Instant) {
        if let Some(mut deadline) = self.0.as_ref().map(|deadline| deadline.lock())
            && Instant::now() < *deadline
        {
            *deadline = new;
        }
    }

    pub async fn passed(&self) {
        let Some(deadline) = &self.0 else { return std::future::pending().await };
        while self.allows_work() {
            let deadline = *deadline.lock();
            tokio::time::sleep_until(deadline).await;
        }
    }

    /// Stops polling `work` when the fence passes, and leaves it to be cancelled. A process that was
    /// frozen wakes its tasks in any order, so a run cannot count on being cancelled first.
    pub async fn confine<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| if self.allows_work() { work.as_mut().poll(context) } else { Poll::Pending }).await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_renewal_counts_only_before_the_fence_has_passed() {
        let start = Instant::now();
        let fence = Fence::until(start + SECOND);
        fence.move_to(start + 2 * SECOND);
        fence.passed().await;
        assert_eq!(start.elapsed(), 2 * SECOND);
        fence.move_to(start + 9 * SECOND);
        assert!(!fence.allows_work());
    }

    #[tokio::test(start_paused = true)]
    async fn work_goes_no_further_once_the_fence_has_passed() {
        let fence = Fence::until(Instant::now() + 2 * SECOND);
        assert!(timeout(9 * SECOND, fence.clone().confine(sleep(SECOND))).await.is_ok());
        assert!(timeout(9 * SECOND, fence.confine(sleep(2 * SECOND))).await.is_err());
    }
}
