//! What decides while a policy cannot. It errs toward slow, and drops nothing.

use std::time::Duration;

use crate::model::{
    Arrival, Cause, FinishedRun, Instant, Outcome, Pause, Plan, Priority, Scope, Start, Timer, Urgency,
};

const SECOND: Duration = Duration::from_secs(1);
const BETWEEN_STARTS: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// The policy might have asked for a resync, which would otherwise be lost for good.
const RESYNC: Duration = Duration::from_secs(3600);
/// With this many faults in a row it is the policy that is broken, not a few keys.
const BROKEN: u32 = 16;

/// Runs a second after the oldest event. Only somebody else's edit cuts into a backoff.
pub fn on_event(arrival: &Arrival) -> Plan {
    let is_edit = matches!(arrival.cause, Cause::Created | Cause::Changed) && !arrival.self_caused;
    Plan {
        due: arrival.pending_since.unwrap_or(arrival.now) + SECOND,
        urgency: if is_edit || arrival.cause == Cause::Deleted { Urgency::Early } else { Urgency::Wait },
        priority: Priority::Normal,
        absorbs_repeats: false,
        hastens: false,
    }
}

/// Doubles from a second to five minutes, and is never quicker than the policy last was.
pub fn after_run(run: &FinishedRun, last_priority: Priority) -> Option<Timer> {
    let after = match run.outcome {
        Outcome::Succeeded => run.hint.map(|hint| hint.max(SECOND)).or(run.live.then_some(RESYNC))?,
        Outcome::Terminal => return None,
        _ => {
            let doubled = (SECOND * (1 << run.failures.saturating_sub(1).min(16))).min(LONGEST_BACKOFF);
            // After a success the last delay was a resync, which says nothing about retries.
            let last = if run.attempts > 1 { run.last_delay } else { Duration::ZERO };
            run.backoff_left.unwrap_or(doubled.max(last)).max(run.hint.unwrap_or_default())
        }
    };
    Some(Timer::new(after, last_priority.follow_up()))
}

/// Ten starts a second, and a second's rest for each key.
#[derive(Default)]
pub struct Limit {
    next_start: Option<Instant>,
    faults_in_a_row: u32,
}

impl Limit {
    pub fn policy_answered(&mut self) {
        self.faults_in_a_row = 0;
    }

    pub fn admit(&mut self, start: &Start) -> Option<Pause> {
        self.faults_in_a_row = self.faults_in_a_row.saturating_add(1);
        if let Some(rested) = start.last_run.map(|ended| ended + SECOND).filter(|&rested| rested > start.now)
        {
            return Some(Pause::new(Scope::Key, rested));
        }
        if let Some(next) = self.next_start.filter(|&next| next > start.now) {
            return Some(Pause::new(
                if self.faults_in_a_row > BROKEN { Scope::All } else { Scope::Key },
                next,
            ));
        }
        self.next_start = Some(start.now + BETWEEN_STARTS);
        None
    }
}
