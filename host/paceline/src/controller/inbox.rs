//! Where an event waits when the controller's lock is taken.
//!
//! A source and a worker that hand the lock back and forth spend most of their time spinning, and moving the
//! queue between their cores. So the source leaves its event here, and whoever takes the lock next takes in
//! all that has gathered before doing anything else.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::model::Event;

/// Past this a source waits for the lock, which bounds both the memory and the time to take them in.
const CAPACITY: usize = 2048;

#[derive(Default)]
pub struct Inbox {
    events: Mutex<Vec<Event>>,
    has_events: AtomicBool,
    /// A worker is taking one key after another, and the driver is due if that stops.
    is_attended: AtomicBool,
    /// Near `max_keys`, a source must hear whether its own event found room.
    is_closed: AtomicBool,
}

impl Inbox {
    pub fn has_events(&self) -> bool {
        self.has_events.load(SeqCst)
    }

    pub fn is_attended(&self) -> bool {
        self.is_attended.load(SeqCst)
    }

    /// Says whether somebody must be woken for it, or gives the event back.
    pub fn leave(&self, event: Event) -> Result<bool, Event> {
        let mut events = self.events.lock();
        if events.len() == CAPACITY || self.is_closed.load(SeqCst) {
            return Err(event);
        }
        events.push(event);
        if events.len() > 1 {
            return Ok(false);
        }
        self.has_events.store(true, SeqCst);
        Ok(!self.is_attended())
    }

    /// Exchanges the events for an empty buffer.
    pub fn collect(&self, empty: &mut Vec<Event>) {
        let mut events = self.events.lock();
        std::mem::swap(&mut *events, empty);
        self.has_events.store(false, SeqCst);
    }

    /// Says whether somebody must be woken, for events that were left while it was attended.
    #[must_use]
    pub fn set_attended(&self, is_attended: bool) -> bool {
        change(&self.is_attended, is_attended) && !is_attended && self.has_events()
    }

    pub fn set_room(&self, keys: usize) {
        // One load may be on its way in while the next gathers.
        change(&self.is_closed, keys <= 2 * CAPACITY);
    }
}

/// A store would take the cache line from the source, even with the same value.
fn change(flag: &AtomicBool, value: bool) -> bool {
    let differs = flag.load(SeqCst) != value;
    if differs {
        flag.store(value, SeqCst);
    }
    differs
}
