//! The words that the queue, the sandbox and the drivers share. Nothing here does any work.

mod event;
mod labels;
mod outcome;
mod question;
mod text;
mod time;

pub use event::{Cause, Digests, Event, EventError};
pub use labels::Labels;
pub use outcome::Outcome;
pub use question::{
    About, Admission, Arrival, FinishedRun, KeyState, Pause, Plan, Priority, Scope, Start, Timer, Trigger,
    Urgency,
};
pub use text::{Printable, Rounded, truncated};
pub use time::{Clock, Instant, nanos};
