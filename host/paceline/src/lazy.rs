//! A value derived from many objects, worked out again only when somebody needs it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// A cache for one expensive value, such as a routing table built from every object of a kind.
///
/// - [`mark_stale`](Self::mark_stale) is one atomic add, so 10,000 changes and a read cost one recompute.
/// - A read that starts after a change never sees the value from before it.
/// - Readers that arrive together share one recompute.
/// - An error is not kept: it goes to the reader whose recompute failed, and the next reader tries again.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), std::io::Error> {
/// let table = paceline::Lazy::new();
/// let build = async || Ok::<_, std::io::Error>(vec!["shop/web"]);
///
/// table.mark_stale(); // In the watch, after the store has changed.
/// assert_eq!(table.get(build).await?.len(), 1);
/// # Ok(()) }
/// ```
pub struct Lazy<T> {
    changes: AtomicU64,
    /// With the number of changes that had been made when its recompute began.
    value: Mutex<Option<(u64, Arc<T>)>>,
    recomputing: tokio::sync::Mutex<()>,
}

impl<T> Lazy<T> {
    /// A value that has not been worked out yet.
    pub const fn new() -> Self {
        Self {
            changes: AtomicU64::new(0),
            value: Mutex::new(None),
            recomputing: tokio::sync::Mutex::const_new(()),
        }
    }

    /// Says that something that the value depends on has changed. Call it after the change.
    pub fn mark_stale(&self) {
        self.changes.fetch_add(1, Ordering::Release);
    }

    /// The value, from `recompute` if it is stale. If this future is dropped, another reader takes over.
    pub async fn get<E, Recomputing>(&self, recompute: impl FnOnce() -> Recomputing) -> Result<Arc<T>, E>
    where
        Recomputing: Future<Output = Result<T, E>>,
    {
        // Later changes need not be seen, or a steady stream of them would cost a recompute per reader.
        let needed = self.changes.load(Ordering::Acquire);
        if let Some(value) = self.as_of(needed) {
            return Ok(value);
        }
        let _recomputing = self.recomputing.lock().await;
        if let Some(value) = self.as_of(needed) {
            return Ok(value);
        }
        let covered = self.changes.load(Ordering::Acquire);
        let value = Arc::new(recompute().await?);
        // The old value may be large, so it is dropped after the lock.
        let _old = self.value.lock().replace((covered, value.clone()));
        Ok(value)
    }

    fn as_of(&self, needed: u64) -> Option<Arc<T>> {
        self.value.lock().as_ref().filter(|(covered, _)| *covered >= needed).map(|(_, value)| value.clone())
    }
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Lazy<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_stale = self.as_of(self.changes.load(Ordering::Acquire)).is_none();
        out.debug_struct("Lazy").field("is_stale", &is_stale).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::{join, join_all};
    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[derive(Default)]
    struct Copy {
        lazy: Lazy<u64>,
        source: AtomicU64,
        recomputes: AtomicU64,
    }

    impl Copy {
        fn change(&self) {
            self.source.fetch_add(1, Ordering::Relaxed);
            self.lazy.mark_stale();
        }

        async fn read(&self) -> u64 {
            let recompute = async || {
                self.recomputes.fetch_add(1, Ordering::Relaxed);
                let seen = self.source.load(Ordering::Relaxed);
                sleep(2 * SECOND).await;
                Ok::<_, ()>(seen)
            };
            *self.lazy.get(recompute).await.unwrap()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn ten_thousand_changes_and_many_readers_cost_one_recompute() {
        let copy = Copy::default();
        (0..10_000).for_each(|_| copy.change());
        assert_eq!(join_all((0..50).map(|_| copy.read())).await, [10_000; 50]);
        assert_eq!((copy.read().await, copy.recomputes.into_inner()), (10_000, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_after_a_change_does_not_take_the_recompute_that_began_before_it() {
        let copy = Copy::default();
        let late = async {
            sleep(SECOND).await;
            copy.change();
            copy.read().await
        };
        assert_eq!(join(copy.read(), late).await, (0, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn neither_an_error_nor_a_cancelled_recompute_is_kept() {
        let copy = Copy::default();
        copy.change();
        assert_eq!(copy.lazy.get(async || Err("down")).await, Err("down"));
        let (impatient, patient) = join(timeout(SECOND, copy.read()), copy.read()).await;
        assert_eq!((impatient.ok(), patient), (None, 1));
    }
}
