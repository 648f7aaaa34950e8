//! Each exported interface, for any policy that has its trait.

use std::panic;

use super::generated::backoff::exports::paceline::policy::backoff;
use super::generated::balance::exports::paceline::policy::balance;
use super::generated::dedup::exports::paceline::policy::dedup;
use super::generated::feedback::exports::paceline::policy::feedback;
use super::generated::limit::exports::paceline::policy::limit;
use super::generated::setup::exports::paceline::policy::setup;
use super::generated::shortcuts::exports::paceline::policy::shortcuts;
use super::{Host, HostPool};
use crate::{
    Admission, Backoff, Balance, Context, Dedup, Event, Feedback, Instant, Level, Limit, Member, Pool,
    Request, Settings, Slot, Start, settings,
};

/// What `export!` knows about the crate and its policy.
#[allow(missing_docs)]
pub trait Component {
    type Policy: Settings;

    const NAME: &str;
    const VERSION: &str;
    const DESCRIPTION: &str;
    const MEMO_FORMAT: u32;

    fn schema() -> String;
    fn configure(policy: &mut Self::Policy, slot: Slot, cx: &mut Context) -> Result<(), String>;
    fn takes_shortcut(_: &Self::Policy) -> bool {
        false
    }
    fn with_cell<T>(use_it: impl FnOnce(&mut Option<Self::Policy>) -> T) -> T;

    #[inline]
    fn with<T>(decide: impl FnOnce(&mut Self::Policy, &mut Context) -> T) -> T {
        Self::with_cell(|policy| {
            decide(policy.as_mut().expect("the host calls `configure` first"), &mut Context { host: Host })
        })
    }
}

/// A trap carries no text, so the message goes to the log first.
fn log_panics() {
    panic::set_hook(Box::new(|panic| Host.log(Level::Error, &panic.to_string())));
}

impl<C: Component> setup::Guest for C {
    fn describe() -> setup::Info {
        log_panics();
        setup::Info {
            name: C::NAME.into(),
            version: C::VERSION.into(),
            description: C::DESCRIPTION.into(),
            memo_format: C::MEMO_FORMAT,
            settings_schema: Some(C::schema()),
        }
    }

    fn configure(slot: String, settings: String) -> Result<(), String> {
        log_panics();
        let slot = settings::slot(slot)?;
        let mut policy = settings::parse(&settings)?;
        <C as Component>::configure(&mut policy, slot, &mut Context { host: Host })?;
        C::with_cell(|cell| *cell = Some(policy));
        Ok(())
    }
}

impl<C: Component<Policy: Dedup>> dedup::Guest for C {
    #[inline]
    fn on_event(event: dedup::Event) -> dedup::Verdict {
        let event = Event {
            now: Instant::from_nanos(event.now),
            cause: event.cause.into(),
            self_caused: event.self_caused,
            failures: event.failures,
            early_runs: event.early_runs,
            fresh_runs: event.fresh_runs,
            last_run: event.last_run.map(Instant::from_nanos),
            pending_since: event.pending_since.map(Instant::from_nanos),
        };
        match C::with(|policy, cx| policy.on_event(&event, cx)) {
            None => dedup::Verdict::Ignore,
            Some(plan) => dedup::Verdict::Run(dedup::Plan {
                due: plan.due.as_nanos(),
                urgency: plan.urgency.into(),
                priority: plan.priority.into(),
                absorbs_repeats: plan.absorbs_repeats,
            }),
        }
    }
}

impl<C: Component<Policy: Limit>> limit::Guest for C {
    #[inline]
    fn admit(start: limit::Start) -> limit::Admission {
        let start = Start {
            now: Instant::from_nanos(start.now),
            cost: start.cost,
            cause: start.cause.map(Into::into),
            priority: start.priority.into(),
            failures: start.failures,
            last_run: start.last_run.map(Instant::from_nanos),
            running: start.running,
            running_in_group: start.running_in_group,
            live: start.live,
        };
        match C::with(|policy, cx| policy.admit(&start, cx)) {
            Admission::Go => limit::Admission::Go,
            Admission::Wait(pause) => limit::Admission::Wait(limit::Pause {
                scope: pause.scope.into(),
                until: pause.until.as_nanos(),
                wake_on_finish: pause.wake_on_finish,
                wake_on_event: pause.wake_on_event,
            }),
            Admission::Never(why) => limit::Admission::Never(why),
        }
    }
}

impl<C: Component<Policy: Feedback>> feedback::Guest for C {
    fn wanted() -> bool {
        C::with(|policy, _| policy.wanted())
    }

    #[inline]
    fn on_finish(run: feedback::FinishedRun) {
        C::with(|policy, cx| policy.on_finish(&run.into(), cx));
    }
}

impl<C: Component<Policy: Backoff>> backoff::Guest for C {
    #[inline]
    fn after_run(run: backoff::FinishedRun) -> Option<backoff::Timer> {
        let timer = C::with(|policy, cx| policy.after_run(&run.into(), cx))?;
        Some(backoff::Timer { after: timer.after.as_nanos(), priority: timer.priority.into() })
    }
}

/// The host asks only the function of the policy's slot.
impl<C: Component> shortcuts::Guest for C {
    fn stateless() -> bool {
        C::with(|policy, _| C::takes_shortcut(policy))
    }

    fn ignores_plain_success() -> bool {
        C::with(|policy, _| C::takes_shortcut(policy))
    }
}

impl<C: Component<Policy: Balance>> balance::Guest for C {
    fn set_members(members: Vec<balance::Member>) -> Result<(), String> {
        let members = members
            .into_iter()
            .map(|balance::Member { name, address, weight, labels }| Member { name, address, weight, labels })
            .collect();
        C::with(|policy, cx| policy.set_members(members, cx))
    }

    #[inline]
    fn pick(request: balance::Request) -> Option<u32> {
        let pool = Pool { host: HostPool { any_excluded: request.any_excluded } };
        let request = Request {
            now: Instant::from_nanos(request.now),
            hash_key: request.hash_key,
            affinity: request.affinity.map(|index| index as usize),
        };
        C::with(|policy, cx| policy.pick(&request, &pool, cx)).map(|index| index as u32)
    }

    fn places() -> Vec<i64> {
        C::with(|policy, _| policy.places())
    }

    fn resume(places: Vec<Option<i64>>) {
        C::with(|policy, _| policy.resume(&places));
    }
}
