//! A lock whose holder can tell that others wait, for long work that is done in steps.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

pub struct Lock<T> {
    mutex: Mutex<T>,
    waiters: AtomicUsize,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), waiters: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| {
            self.waiters.fetch_add(1, Relaxed);
            let guard = self.mutex.lock();
            self.waiters.fetch_sub(1, Relaxed);
            guard
        })
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.mutex.try_lock()
    }

    pub fn is_locked(&self) -> bool {
        self.mutex.is_locked()
    }

    /// Unlocks, and lets those who wait go first.
    pub fn give_way(&self, guard: MutexGuard<'_, T>) {
        MutexGuard::unlock_fair(guard);
        // A waiter yields its core before it sleeps. If that is this core, it would lose a whole time slice.
        if self.waiters.load(Relaxed) > 0 {
            std::thread::yield_now();
        }
    }
}
