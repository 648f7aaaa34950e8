use crate::record::record;
use crate::{Cause, Context, Finished, Instant, Priority, Scope, Settings, Slot};

/// May this run start, or this call draw on its quota? One policy serves both slots.
pub trait Limit: Settings {
    /// Memos pass to a replacement with the same name and format. Raise it when their meaning changes.
    const MEMO_FORMAT: u32 = 0;

    /// Checks the settings and prepares the policy, once per instance. An error refuses the policy, and is
    /// shown to the operator.
    fn configure(&mut self, _slot: Slot, _cx: &mut Context) -> Result<(), String> {
        Ok(())
    }

    /// Admits the start, or says how long to wait.
    fn admit(&self, start: &Start, cx: &mut Context) -> Admission;
}

/// For a limit that wants to know how things went. It takes `export!(Policy: limit, feedback)`.
pub trait Feedback: Limit {
    /// Asked once, after [`Limit::configure`]. False saves a call per run.
    fn wanted(&self) -> bool {
        true
    }

    /// A run or a call has ended.
    fn on_finish(&self, run: &Finished, cx: &mut Context);
}

record! {
    /// A run that is due and has a worker, or a call that is about to go out.
    Start {
        /// When it would start.
        now, with_now: Instant;
        /// 1 for a run.
        cost, with_cost: u32;
        /// Of the most urgent event that it serves; none for a timer or a quota.
        cause, with_cause: Option<Cause>;
        /// The key's priority.
        priority, with_priority: Priority;
        /// The key's unsuccessful runs in a row.
        failures, with_failures: u32;
        /// When the key's last run ended.
        last_run, with_last_run: Option<Instant>;
        /// Runs in flight. For a quota, the permits that are out.
        running, with_running: u32;
        /// Those of them in the key's group.
        running_in_group, with_running_in_group: u32;
        /// False once the object is deleted, for the retries of its clean-up too. True for a quota.
        live, with_live: bool;
    }
}

impl Start {
    /// For a test: the first start of a live key, with nothing else running.
    pub fn new(now: Instant) -> Self {
        Self {
            now,
            cost: 1,
            cause: None,
            priority: Priority::Normal,
            failures: 0,
            last_run: None,
            running: 0,
            running_in_group: 0,
            live: true,
        }
    }
}

/// A limit's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Start now.
    Go,
    /// Not yet.
    Wait(Pause),
    /// No wait would help, and why. A quota's caller gets it as an error; for a run it is a fault.
    Never(String),
}

impl Admission {
    /// A wait that nothing but time ends.
    pub fn wait(scope: Scope, until: Instant) -> Self {
        Self::Wait(Pause::new(scope, until))
    }
}

/// The host asks about nothing in `scope` before `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pause {
    /// What waits. Keys outside it go on.
    pub scope: Scope,
    /// Must be in the future.
    pub until: Instant,
    /// Ask sooner if a run in the scope ends.
    pub wake_on_finish: bool,
    /// For [`Scope::Key`]: ask sooner if the key's object is deleted, its labels change, or an event
    /// arrives that is more urgent than those that wait.
    pub wake_on_event: bool,
}

impl Pause {
    /// A pause that nothing but time ends.
    pub fn new(scope: Scope, until: Instant) -> Self {
        Self { scope, until, wake_on_finish: false, wake_on_event: false }
    }

    /// Lets the end of a run in the scope end the pause.
    #[must_use]
    pub fn wake_on_finish(self) -> Self {
        Self { wake_on_finish: true, ..self }
    }

    /// Lets an event end a key's pause.
    #[must_use]
    pub fn wake_on_event(self) -> Self {
        Self { wake_on_event: true, ..self }
    }
}
