//! The WIT's types, and their conversions to and from the model's.

use std::time::Duration;

pub(super) use generated::exports::paceline::policy::{backoff, balance, dedup, limit, setup};
pub(super) use generated::paceline::policy::{context, pool, types};

use super::frame::Requests;
use crate::model::{
    Arrival, Cause, FinishedRun, Instant, Outcome, Pause, Plan, Priority, Scope, Start, Timer, Trigger,
    Urgency, nanos,
};

#[allow(unsafe_code)]
mod generated {
    wasmtime::component::bindgen!({
        path: "wit",
        inline: "
            package paceline:host;
            world every-slot {
                include paceline:policy/dedup-policy@1.1.0;
                include paceline:policy/limit-policy@1.1.0;
                include paceline:policy/backoff-policy@1.1.0;
                include paceline:policy/balance-policy@1.1.0;
            }",
        world: "paceline:host/every-slot",
        ownership: Borrowing { duplicate_if_necessary: false },
    });
}

/// A function and not `From`, which would name a generated type in a public trait implementation.
macro_rules! same_cases {
    ($visibility:vis fn $name:ident($from:ty) -> $to:ty { $($case:ident),+ }) => {
        $visibility fn $name(value: $from) -> $to {
            match value {
                $(<$from>::$case => <$to>::$case),+
            }
        }
    };
}

same_cases!(pub(super) fn scope(types::Scope) -> Scope { Key, Group, All });
same_cases!(fn urgency(dedup::Urgency) -> Urgency { Wait, Early, Fresh });
same_cases!(fn priority(types::Priority) -> Priority { Low, Normal, High });
same_cases!(pub(super) fn wit_priority(Priority) -> types::Priority { Low, Normal, High });
same_cases!(pub(super) fn trigger(Trigger) -> context::Trigger { Timer, Retry, Wait, Early, Fresh });
same_cases!(fn cause(Cause) -> types::Cause {
    Listed, Created, Changed, Metadata, Status, Related, Resync, Deleted
});

pub(super) fn plan(verdict: dedup::Verdict, requests: &Requests) -> Option<Plan> {
    let dedup::Verdict::Run(plan) = verdict else { return None };
    Some(Plan {
        due: Instant::from_nanos(plan.due),
        urgency: urgency(plan.urgency),
        priority: priority(plan.priority),
        absorbs_repeats: plan.absorbs_repeats,
        hastens: requests.hastens,
    })
}

pub(super) fn pause(pause: limit::Pause) -> Pause {
    Pause {
        scope: scope(pause.scope),
        until: Instant::from_nanos(pause.until),
        wake_on_finish: pause.wake_on_finish,
        wake_on_event: pause.wake_on_event,
    }
}

pub(super) fn timer(timer: backoff::Timer, requests: &Requests) -> Timer {
    let Requests { gives_up, earliest, .. } = *requests;
    Timer { after: Duration::from_nanos(timer.after), priority: priority(timer.priority), gives_up, earliest }
}

pub(super) fn event(arrival: &Arrival) -> dedup::Event {
    dedup::Event {
        now: arrival.now.as_nanos(),
        cause: cause(arrival.cause),
        self_caused: arrival.self_caused,
        failures: arrival.failures,
        early_runs: arrival.early_runs,
        fresh_runs: arrival.fresh_runs,
        last_run: arrival.last_run.map(Instant::as_nanos),
        pending_since: arrival.pending_since.map(Instant::as_nanos),
    }
}

pub(super) fn start(start: &Start) -> limit::Start {
    limit::Start {
        now: start.now.as_nanos(),
        cost: start.cost,
        cause: start.cause.map(cause),
        priority: wit_priority(start.priority),
        failures: start.failures,
        last_run: start.last_run.map(Instant::as_nanos),
        running: start.running,
        running_in_group: start.running_in_group,
        live: start.live,
    }
}

pub(super) fn outcome(outcome: Outcome) -> types::Outcome {
    match outcome {
        Outcome::Succeeded => types::Outcome::Succeeded,
        Outcome::Waiting | Outcome::Deferred | Outcome::Cancelled => types::Outcome::Waiting,
        Outcome::Failed => types::Outcome::Failed,
        Outcome::Throttled => types::Outcome::Throttled,
        Outcome::Terminal => types::Outcome::Terminal,
    }
}

pub(super) fn finished(run: &FinishedRun) -> types::FinishedRun {
    types::FinishedRun {
        ended: run.ended.as_nanos(),
        took: nanos(run.took),
        outcome: outcome(run.outcome),
        cost: run.cost,
        failures: run.failures,
        attempts: run.attempts,
        last_delay: nanos(run.last_delay),
        hint: run.hint.map(nanos),
        backoff_left: run.backoff_left.map(nanos),
        live: run.live,
        replay: run.replay,
    }
}
