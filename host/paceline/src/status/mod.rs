//! What a controller tells an operator. As JSON, durations are in seconds and times are RFC 3339.

mod controller;
mod formats;
mod key;
mod policy;

pub use controller::{Change, ChangeKind, DryRun, Hold, Phase, Rejection, SourceStatus, Status, StuckRun};
pub use key::{BusyKey, Explanation, PastRun, Top, WaitsFor};
pub use policy::{Comparison, Disagreement, PolicyStatus, ShadowStatus, SlotStatus};

pub use crate::queue::KeyCounts;
