use std::sync::Arc;

use super::SourceHealth;
use super::shared::Shared;
use crate::model::{Event, EventError};
use crate::queue::Cursor;

/// The way into a controller, for its sources and its operator. Cheap to clone, and usable from any thread.
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
}

/// How things stood when nothing was left to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settled {
    /// Keys that are failing and have no retry to come, with those that were forgotten in that state.
    pub gave_up: usize,
}

impl Handle {
    /// The name that the controller was built with.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Tells the controller of an event. It never waits for a run, and events for one key merge.
    ///
    /// # Errors
    ///
    /// If the event, or the number of keys, is past its limit.
    pub fn send(&self, event: Event) -> Result<(), EventError> {
        let shared = &*self.shared;
        event.check_size()?;
        let uses_inbox = shared.inbox.has_events() || shared.inbox.is_attended();
        let free = if uses_inbox { None } else { shared.core.try_lock() };
        let (mut core, event) = match free {
            Some(core) => (core, event),
            None => match shared.inbox.leave(event) {
                Err(event) => (shared.core.lock(), event),
                Ok(is_unnoticed) => {
                    // The lock's holder may be the last to want it.
                    is_unnoticed.then(|| shared.wake_driver.notify_one());
                    return Ok(());
                }
            },
        };
        shared.empty_inbox(&mut core);
        if let Some(recorder) = &shared.services.recorder {
            recorder.event(shared.services.clock.now(), &event);
        }
        if core.engine.absorb(&event) {
            return Ok(());
        }
        let now = shared.services.clock.now();
        core.engine.handle_event(now, event)?;
        shared.follow_up(&mut core, now);
        Ok(())
    }

    /// Adds a source to the status, so that the controller is not taken for ready while that source is blind.
    pub fn source(&self, name: impl Into<String>) -> SourceHealth {
        self.shared.sources.add(name.into(), self.shared.services.clock)
    }

    /// Lets runs start, in a controller built with [`wait_for_sync`](super::Builder::wait_for_sync).
    pub fn synced(&self) {
        self.shared.update(|core, now| {
            if !std::mem::replace(&mut core.synced, true) {
                self.shared.services.recorder.iter().for_each(|recorder| recorder.synced(now));
            }
        });
    }

    /// Sends [`Cause::Deleted`](crate::Cause::Deleted) for each key from saved state that no event has named
    /// since. Call it once a source has listed all of its objects, to catch deletions made during downtime.
    pub fn delete_unlisted(&self) {
        self.delete_unlisted_where(|_| true);
    }

    /// As [`delete_unlisted`](Self::delete_unlisted), for a source that could list only the keys that `was_listable`
    /// accepts. That is called under the controller's lock, so it must be quick.
    pub fn delete_unlisted_where(&self, was_listable: impl Fn(&str) -> bool) {
        let mut cursor = Cursor::default();
        self.shared.in_steps(|engine, now| {
            let Some(events) = engine.unlisted(&mut cursor) else { return false };
            for event in events.into_iter().filter(|event| was_listable(event.key())) {
                self.shared.services.recorder.iter().for_each(|recorder| recorder.event(now, &event));
                // The engine holds the key, so no limit can refuse it.
                let _ = engine.handle_event(now, event);
            }
            true
        });
    }

    /// Completes when no run is in flight, and every key has succeeded or given up. It does not wait for the
    /// timers of healthy keys.
    pub async fn settled(&self) -> Settled {
        loop {
            let progress = self.shared.progress.notified();
            {
                let mut core = self.shared.core();
                if core.engine.is_settled() {
                    return Settled { gave_up: core.engine.given_up() };
                }
                core.awaits_settling = true;
            }
            progress.await;
        }
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Handle").field(&self.shared.name).finish()
    }
}
