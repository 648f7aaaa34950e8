//! Whether a controller's sources still hear of changes, as they themselves report it.

use std::fmt::{self, Display};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::model::{Clock, Instant, truncated};
use crate::status::SourceStatus;

const MAX_PROBLEM_BYTES: usize = 2048;

/// Where a source reports whether it would hear of a change. Get one from
/// [`Handle::source`](crate::Handle::source). Dropping it takes the source off the controller's list.
///
/// A controller with a source that has been failing for 30 s is not ready, though it goes on running keys.
#[derive(Clone)]
pub struct SourceHealth(Arc<Source>);

struct Source {
    name: String,
    clock: Clock,
    /// When it last worked, and what has gone wrong since.
    failure: Mutex<Option<(Instant, String)>>,
}

impl SourceHealth {
    /// Reports that the source has not worked for `since`. Of several reports, the earliest start holds.
    pub fn failing(&self, since: Duration, problem: impl Display) {
        let began = self.0.clock.now() - since;
        let problem = truncated(&problem.to_string(), MAX_PROBLEM_BYTES).to_owned();
        let mut failure = self.0.failure.lock();
        let began = failure.as_ref().map_or(began, |(earlier, _)| began.min(*earlier));
        *failure = Some((began, problem));
    }

    /// Reports that the source is up to date.
    pub fn working(&self) {
        *self.0.failure.lock() = None;
    }
}

impl fmt::Debug for SourceHealth {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("SourceHealth").field(&self.0.name).finish()
    }
}

/// One controller's sources, oldest first.
#[derive(Default)]
pub struct Sources(Mutex<Vec<Weak<Source>>>);

impl Sources {
    pub fn add(&self, name: String, clock: Clock) -> SourceHealth {
        let source = Arc::new(Source { name, clock, failure: Mutex::new(None) });
        let mut sources = self.0.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(Arc::downgrade(&source));
        SourceHealth(source)
    }

    pub fn status(&self, now: Instant) -> Vec<SourceStatus> {
        let status = |source: Arc<Source>| {
            let (since, problem) = source.failure.lock().clone().unzip();
            SourceStatus { name: source.name.clone(), failing_for: since.map(|since| now - since), problem }
        };
        self.0.lock().iter().filter_map(Weak::upgrade).map(status).collect()
    }
}
