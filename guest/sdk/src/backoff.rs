use crate::{Context, Finished, Priority, Settings, Slot, Span};

/// A run ended: when is the next one?
pub trait Backoff: Settings {
    /// Memos pass to a replacement with the same name and format. Raise it when their meaning changes.
    const MEMO_FORMAT: u32 = 0;

    /// Checks the settings and prepares the policy, once per instance. An error refuses the policy, and is
    /// shown to the operator.
    fn configure(&mut self, _slot: Slot, _cx: &mut Context) -> Result<(), String> {
        Ok(())
    }

    /// Whether a success with no hint sets no timer and writes no memo. True saves a call for each such run,
    /// unless the key [awaits a budget](Context::awaits_budget). Asked once, after [`configure`](Self::configure).
    fn ignores_plain_success(&self) -> bool {
        false
    }

    /// Sets the key's timer. With `None`, the key waits for an event.
    fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer>;
}

/// When a key runs again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timer {
    /// Counted from the end of the run.
    pub after: Span,
    /// The key's place among those that are due.
    pub priority: Priority,
}

impl Timer {
    /// A timer at normal priority.
    pub fn after(after: Span) -> Self {
        Self { after, priority: Priority::Normal }
    }

    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }
}
