//! Where an event waits when the controller's lock is taken.
//!
//! A source and a worker that hand the lock back and forth spend most of their time spinning, and moving the
//! queue between their cores. So the source leaves its event here, and whoever takes the lock next takes in
//! all that has gathered before doing anything else.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::model::Event;

/// Past this a source waits for the lock, which bounds both the memory and the time to take them in.
pub const CAPACITY: usize = 512;

#[derive(Default)]
pub struct Inbox {
    events: Mutex<Vec<Event>>,
    has_events: AtomicBool,
    /// Near `max_keys`, a source must hear whether its own event found room.
    is_closed: AtomicBool,
}

impl Inbox {
    pub fn has_events(&self) -> bool {
        self.has_events.load(Ordering::Acquire)
    }

    /// Says whether it is the first, or gives the event back.
    pub fn leave(&self, event: Event) -> Result<bool, Event> {
        let mut events = self.events.lock();
        if events.len() == CAPACITY || self.is_closed.load(Ordering::Relaxed) {
            return Err(event);
        }
        events.push(event);
        self.has_events.store(true, Ordering::Release);
        Ok(events.len() == 1)
    }

    /// Exchanges the events for an empty buffer.
    pub fn collect(&self, empty: &mut Vec<Event>) {
        let mut events = self.events.lock();
        std::mem::swap(&mut *events, empty);
        self.has_events.store(false, Ordering::Release);
    }

    pub fn set_room(&self, keys: usize) {
        // A store would take the cache line from the source, even with the same value.
        if self.is_closed.load(Ordering::Relaxed) != (keys <= CAPACITY) {
            self.is_closed.store(keys <= CAPACITY, Ordering::Relaxed);
        }
    }
}
