//! Ordinary questions on a virtual clock, none of which a guest takes for the trial decision.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use paceline::internals::{About, Arrival, FinishedRun, Instant, Labels, Priority, Start};
use paceline::policy::internals::{Fault, Guest, Host, MemberInfo, PoolView};
use paceline::policy::{Policy, Slot};
use paceline::{Cause, Outcome};

pub fn at(millis: u64) -> Instant {
    Instant::from_nanos(1 << 60) + Duration::from_millis(millis)
}

pub fn host() -> Host {
    Host::simulated(1, SystemTime::UNIX_EPOCH, at(0))
}

pub fn start(policy: &Policy, slot: Slot) -> Guest {
    Guest::start(policy, slot, &host()).unwrap()
}

/// A key that starts with `!` has the label `rogue`, and is otherwise the key without it.
pub fn about<T>(key: &str, use_it: impl FnOnce(About<'_>) -> T) -> T {
    let labels = key.starts_with('!').then_some(("rogue", "yes")).into_iter().collect();
    let key = key.trim_start_matches('!');
    let (group, key) = (key.split_once('/').map_or("", |(group, _)| group).into(), key.into());
    use_it(About { labels: &labels, ..About::new(&key, &group) })
}

pub fn members(names: impl IntoIterator<Item = impl AsRef<str>>) -> Arc<[MemberInfo]> {
    let member = |name: &str| MemberInfo {
        name: name.into(),
        address: name.into(),
        weight: 1,
        labels: Labels::default(),
    };
    names.into_iter().map(|name| member(name.as_ref())).collect()
}

pub fn run_start(now: Instant) -> Start {
    Start {
        now,
        cost: 1,
        cause: Some(Cause::Changed),
        priority: Priority::Normal,
        failures: 0,
        last_run: None,
        running: 0,
        running_in_group: 0,
        live: true,
    }
}

pub fn failure(ended: Instant) -> FinishedRun {
    FinishedRun {
        ended,
        took: Duration::ZERO,
        outcome: Outcome::Failed,
        cost: 1,
        failures: 1,
        attempts: 1,
        last_delay: Duration::ZERO,
        hint: None,
        backoff_left: None,
        live: true,
        replay: false,
    }
}

/// The delay in milliseconds, which from the rogue is its count of the key's decisions.
pub fn delay(guest: &mut Guest, key: &str, now: Instant) -> Result<u128, Fault> {
    about(key, |about| guest.after_run(about, &failure(now))).map(|timer| timer.unwrap().after.as_millis())
}

pub fn ask(guest: &mut Guest, slot: Slot, key: &str, now: Instant) -> Result<(), Fault> {
    let arrival = Arrival {
        now,
        cause: Cause::Changed,
        self_caused: false,
        failures: 0,
        early_runs: 0,
        fresh_runs: 0,
        last_run: None,
        pending_since: None,
    };
    about(key, |about| match slot {
        Slot::Dedup => guest.on_event(about, &arrival).map(drop),
        Slot::Backoff => guest.after_run(about, &failure(now)).map(drop),
        Slot::Balance => guest.pick(now, Some(key.as_bytes()), None, &mut PoolView::idle(2)).map(drop),
        _ => guest.admit_alone(about, &run_start(now)).map(drop),
    })
}
