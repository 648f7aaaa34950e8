use smol_str::SmolStr;

use crate::model::{About, Arrival, FinishedRun, Pause, Plan, Start, Timer};
use crate::table::Id;

/// Answers the queue's questions. It cannot fail: a fallback answers for a policy that does.
pub trait Judge {
    /// None ignores the event.
    fn on_event(&mut self, about: About<'_>, arrival: &Arrival) -> Option<Plan>;

    /// None lets the run start.
    fn admit(&mut self, about: About<'_>, start: &Start) -> Option<Pause>;

    /// `admit` is likely to be asked about this seat soon, which is a chance to fetch what it will need.
    fn foresee(&self, _seat: Id) {}

    /// The key was forgotten. It is said before the key, or its seat, is in another question.
    fn vacate(&mut self, _seat: Id, _key: &str) {}

    /// The key's object was deleted, or a new one has taken its name: what policies remember of it is void.
    fn forget_memos(&mut self, _seat: Id, _key: &SmolStr) {}

    /// Tells `limit` how a run went.
    fn on_finish(&mut self, about: About<'_>, run: &FinishedRun);

    /// None waits for an event.
    fn after_run(&mut self, about: About<'_>, run: &FinishedRun) -> Option<Timer>;

    /// How many retries the last call of `after_run` asked to bring forward. It says so once.
    fn take_advances(&mut self) -> u32 {
        0
    }

    /// Asks a new `backoff` about an old failure. `standing` is the answer to give if it has none.
    fn replay(&mut self, about: About<'_>, run: &FinishedRun, standing: Option<Timer>) -> Option<Timer>;
}
