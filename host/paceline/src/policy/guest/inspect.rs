//! What `paceline check` needs to put a guest through its paces.

use fastrand::Rng;

use super::Guest;
use super::history::History;
use crate::model::{About, Admission, FinishedRun, Start, Timer};
use crate::policy::Fault;

impl Guest {
    /// Asks a limit or quota policy on its own, and keeps its memo writes.
    pub fn admit_alone(&mut self, about: About<'_>, start: &Start) -> Result<Admission, Fault> {
        self.admit(about, start).inspect(|_| self.commit())
    }

    /// Tells a limit or quota policy how a run went. `None` if it does not want to know.
    pub fn tell_alone(&mut self, about: About<'_>, run: &FinishedRun) -> Option<Result<(), Fault>> {
        self.wants_feedback().then(|| self.on_finish(about, run))
    }

    /// Asks a backoff policy, even about a run that it [`ignores`](Self::ignores).
    pub fn after_any_run(&mut self, about: About<'_>, run: &FinishedRun) -> Result<Option<Timer>, Fault> {
        self.ask_backoff(about, run)
    }

    /// Whether a backoff policy has said that it need not hear of such a run.
    pub fn ignores(&self, run: &FinishedRun) -> bool {
        self.active.ignores(run)
    }

    /// Forgets its traps, so that the next question reaches it whatever the key.
    pub fn pardon(&mut self) {
        self.history = History::default();
    }

    /// Makes the next random numbers, WASI's too, depend on `seed` alone.
    pub fn reseed(&mut self, seed: u64) {
        let frame = self.active.frame_mut();
        frame.random = Rng::with_seed(seed);
        frame.wasi_random = frame.random.fork();
    }

    /// The memory of its instance.
    pub fn memory_bytes(&self) -> usize {
        self.active.frame().memory_bytes
    }

    /// How many of its calls said more than the log takes at once.
    pub fn log_floods(&self) -> u64 {
        self.log.floods
    }
}
