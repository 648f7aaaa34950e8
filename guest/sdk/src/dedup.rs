use crate::record::record;
use crate::{Cause, Context, Instant, Priority, Settings, Slot};

/// An event arrived: does it need a run, and when?
pub trait Dedup: Settings {
    /// Memos pass to a replacement with the same name and format. Raise it when their meaning changes.
    const MEMO_FORMAT: u32 = 0;

    /// Checks the settings and prepares the policy, once per instance. An error refuses the policy, and is
    /// shown to the operator.
    fn configure(&mut self, _slot: Slot, _cx: &mut Context) -> Result<(), String> {
        Ok(())
    }

    /// Whether the policy changes nothing in its own memory between events. If so, an answer that did not use
    /// the [`Context`] may serve an equal event about another key, which saves calls in a burst.
    fn stateless(&self) -> bool {
        false
    }

    /// Plans a run, or ignores the event with `None`.
    fn on_event(&self, event: &Event, cx: &mut Context) -> Option<Plan>;
}

record! {
    /// An event, and the history of its key.
    Event {
        /// When it arrived.
        now, with_now: Instant;
        /// Why it arrived.
        cause, with_cause: Cause;
        /// Whether the source knows that this controller's own write caused it.
        self_caused, with_self_caused: bool;
        /// The key's unsuccessful runs in a row.
        failures, with_failures: u32;
        /// Early runs started since the last run that was not early.
        early_runs, with_early_runs: u32;
        /// Fresh runs started since the last success.
        fresh_runs, with_fresh_runs: u32;
        /// When the last run ended; `now` during a run.
        last_run, with_last_run: Option<Instant>;
        /// When the oldest event that no run has served arrived. While the key is failing, events that were
        /// planned as [`Urgency::Wait`] do not count.
        pending_since, with_pending_since: Option<Instant>;
    }
}

impl Event {
    /// For a test: the first event of a key.
    pub fn new(now: Instant, cause: Cause) -> Self {
        Self {
            now,
            cause,
            self_caused: false,
            failures: 0,
            early_runs: 0,
            fresh_runs: 0,
            last_run: None,
            pending_since: None,
        }
    }
}

/// What an event does to a key that is backing off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Nothing: the retry will serve it.
    Wait,
    /// Run before the retry, and keep the failure count.
    Early,
    /// Run, and start the failure count again.
    Fresh,
}

/// A run that an event asks for. The host merges it with the key's pending plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// When the key may run.
    pub due: Instant,
    /// What the event does to a backoff.
    pub urgency: Urgency,
    /// The key's place among those that are due.
    pub priority: Priority,
    /// Until this key's next start or finish, events with the same cause, `self_caused` and labels add
    /// nothing, and the host need not ask.
    pub absorbs_repeats: bool,
}

impl Plan {
    /// A plan at normal priority.
    pub fn new(due: Instant, urgency: Urgency) -> Self {
        Self { due, urgency, priority: Priority::Normal, absorbs_repeats: false }
    }

    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Sets whether the host may skip repeats of this event.
    #[must_use]
    pub fn absorbs_repeats(self, absorbs_repeats: bool) -> Self {
        Self { absorbs_repeats, ..self }
    }
}
