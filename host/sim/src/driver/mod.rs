//! The virtual clock. It drives the engine, the quotas and the pool as the live controller does.
//!
//! One instant goes: finishes, actions, events, echoes, timers, starts. A run of no length that those starts
//! made ends in a further round of the same instant.

mod actions;
mod flights;
mod troubles;
mod world;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt::Display;
use std::ops::ControlFlow;
use std::time::Duration;

use flights::{Flight, FlightId};
use foldhash::HashMap;
use paceline::Cause;
use paceline::balance::internals::Balancer;
use paceline::config::Config;
use paceline::config::internals::{SLOW_RUN, worker_limit};
use paceline::internals::{Engine, Instant, Labels};
use paceline::policy::Slot;
use paceline::policy::internals::Host;
use paceline::quota::internals::{AccountId, Caller, Ledger};
use smol_str::SmolStr;
use troubles::Troubles;
pub use world::{Action, News, Script, Stage, Take, World};

use crate::tally::Tally;
use crate::{Error, Run};

/// The longest simulation: a hundred years.
pub const LONGEST: Duration = Duration::from_hours(36_500 * 24);
const MAX_RUNS: u64 = 100_000_000;
/// Where the timeline starts, in whole days. It does not depend on the wall clock, so neither does pacing.
const ORIGIN: Duration = Duration::from_hours(20_000 * 24);
const ACCOUNT: AccountId = AccountId(0);

/// What is left when the clock stops.
#[derive(Clone, Debug)]
pub struct Finale {
    pub tally: Tally,
    pub warnings: Vec<String>,
}

type OnRun<'a> = &'a mut dyn FnMut(&Run) -> ControlFlow<()>;

struct Driver<'a, 'o, W> {
    stage: &'a Stage,
    world: W,
    on_run: OnRun<'o>,
    elapsed: Duration,
    now: Instant,

    config: Config,
    host: Host,
    engine: Engine,
    ledger: Ledger,
    pool: Option<Balancer>,

    actions: &'a [(Duration, Action)],
    flights: HashMap<FlightId, Flight<'a>>,
    /// When each run in flight has its next step. Ids rise, so those of one instant go in the order of their starts.
    steps: BinaryHeap<Reverse<(Duration, FlightId)>>,
    next_flight: FlightId,
    /// Under `cancel_on` a run's end is not known until it comes. These have ended, and wait to be shown until
    /// all that started before them have.
    ended_runs: BTreeMap<FlightId, Run>,
    /// By time, and then in the order made.
    echoes: BTreeMap<(Duration, u64), (SmolStr, News)>,
    echoes_made: u64,
    /// What a source would list: each key's place and labels. Kept only if a restart will need it.
    listing: Option<HashMap<SmolStr, (usize, Option<Labels>)>>,

    tally: Tally,
    troubles: Troubles,
}

/// Shows `on_run` each run once its end is known. If all takes are at the start and nothing can cancel it, that
/// is as it starts.
pub fn drive<'a>(stage: &'a Stage, world: impl World<'a>, on_run: OnRun) -> Result<Finale, Error> {
    let now = instant(Duration::ZERO);
    let host = Host::simulated(stage.seed, stage.wall, now);
    let restarts = stage.actions.iter().any(|(_, action)| matches!(action, Action::Restart));
    let mut driver = Driver {
        stage,
        world,
        on_run,
        elapsed: Duration::ZERO,
        now,
        config: stage.config.clone(),
        engine: Engine::new(&stage.config, &host).map_err(refused_at(Duration::ZERO))?,
        host,
        ledger: Ledger::new(),
        pool: None,
        actions: &stage.actions,
        flights: HashMap::default(),
        steps: BinaryHeap::new(),
        next_flight: 0,
        ended_runs: BTreeMap::new(),
        echoes: BTreeMap::new(),
        echoes_made: 0,
        listing: restarts.then(HashMap::default),
        tally: Tally::new(stage.duration),
        troubles: Troubles::default(),
    };
    driver.apply_quotas(&[])?;
    if let Some(members) = &stage.endpoints {
        driver.set_endpoints(members)?;
    }
    while let Some(at) = driver.next_instant() {
        (driver.elapsed, driver.now) = (at, instant(at));
        driver.play_round()?;
    }
    driver.finale()
}

fn instant(elapsed: Duration) -> Instant {
    Instant::from_nanos(paceline::internals::nanos(ORIGIN + elapsed))
}

fn refused_at<E: Display>(at: Duration) -> impl Fn(E) -> Error {
    move |problem| Error::Refused { at, problem: problem.to_string() }
}

impl<'a, W: World<'a>> Driver<'a, '_, W> {
    fn next_instant(&self) -> Option<Duration> {
        let candidates = [
            self.steps.peek().map(|step| step.0.0),
            self.actions.first().map(|(at, _)| *at),
            self.world.next_event_at(),
            self.echoes.first_key_value().map(|((at, _), _)| *at),
            self.engine.poll_timeout().map(|at| at - instant(Duration::ZERO)),
            self.ledger.poll_timeout().map(|at| at - instant(Duration::ZERO)),
            Some(self.stage.gate).filter(|gate| *gate > self.elapsed),
            self.next_slow_run(),
        ];
        let next = candidates.into_iter().flatten().min()?;
        Some(next.max(self.elapsed)).filter(|next| *next < self.stage.duration)
    }

    /// When each run in flight is slow.
    fn slow_times(&self) -> impl Iterator<Item = Duration> {
        self.flights.values().map(|flight| flight.start.saturating_add(SLOW_RUN))
    }

    /// When a run next becomes slow, if that would free a worker.
    fn next_slow_run(&self) -> Option<Duration> {
        (self.config.workers == 0).then(|| self.slow_times().filter(|at| *at > self.elapsed).min())?
    }

    fn has_free_worker(&self) -> bool {
        let is_within = |slow_runs| self.flights.len() < worker_limit(&self.config, slow_runs);
        is_within(0)
            || self.config.workers == 0
                && is_within(self.slow_times().filter(|at| *at <= self.elapsed).count())
    }

    fn play_round(&mut self) -> Result<(), Error> {
        while let Some(&Reverse((_, id))) = self.steps.peek().filter(|step| step.0.0 <= self.elapsed) {
            self.steps.pop();
            self.step(id)?;
        }
        self.tell_quotas_if_busy();
        while let Some(((_, action), later)) =
            self.actions.split_first().filter(|(next, _)| next.0 <= self.elapsed)
        {
            self.actions = later;
            self.act(action)?;
        }
        while self.world.next_event_at().is_some_and(|at| at <= self.elapsed) {
            let (key, news) = self.world.next_event();
            self.send(&key, news);
        }
        while let Some(echo) = self.echoes.first_entry().filter(|echo| echo.key().0 <= self.elapsed) {
            let (key, news) = echo.remove();
            self.send(&key, &news);
        }
        self.fire_timers();
        while self.elapsed >= self.stage.gate && self.has_free_worker() {
            match self.engine.poll_start(self.now) {
                Some(started) => self.start(started)?,
                None if self.fire_timers() => {}
                None => break,
            }
        }
        self.tell_quotas_if_busy();
        Ok(())
    }

    fn send(&mut self, key: &SmolStr, news: &News) {
        if let Err(error) = self.engine.handle_event(self.now, news.about(key)) {
            return self.troubles.note("an event was refused", self.elapsed, error);
        }
        while let Some(key) = self.engine.poll_cancel() {
            self.cancel(&key);
        }
        self.tally.event(self.elapsed, key, news.cause, news.self_caused);
        if let Some(listing) = &mut self.listing {
            let place = listing.len();
            let (_, labels) = listing.entry(key.clone()).or_insert((place, None));
            if news.labels.is_some() || news.cause == Cause::Deleted {
                *labels = news.labels.clone().filter(|_| news.cause != Cause::Deleted);
            }
        }
    }

    /// Whether any was due.
    fn fire_timers(&mut self) -> bool {
        let mut fired = false;
        while self.engine.poll_timeout().is_some_and(|at| at <= self.now) {
            self.engine.handle_timeout(self.now);
            fired = true;
        }
        while self.ledger.poll_timeout().is_some_and(|at| at <= self.now) {
            self.ledger.handle_timeout(self.now);
            self.wake_the_admitted();
            fired = true;
        }
        fired
    }

    fn tell_quotas_if_busy(&mut self) {
        if !self.config.quotas.is_empty() {
            self.ledger.set_busy(self.now, ACCOUNT, !self.has_free_worker());
            self.wake_the_admitted();
        }
    }

    fn wake_the_admitted(&mut self) {
        while let Some(caller) = self.ledger.poll_wake() {
            match caller {
                Caller::Key(_, key) => self.engine.resume(self.now, &key),
                Caller::Task(id) => self.schedule(id, self.elapsed),
            }
        }
    }

    /// A policy's record goes with it, so look before any is replaced.
    fn look_for_faults(&mut self) {
        for slot in self.engine.slots() {
            for policy in slot.policies {
                self.troubles.note_fault(slot.slot, &policy.origin, policy.last_fault);
            }
        }
        for policy in self.ledger.status().into_iter().flat_map(|quota| quota.policies) {
            self.troubles.note_fault(Slot::Quota, &policy.origin, policy.last_fault);
        }
        if let Some(pool) = &mut self.pool {
            let policy = pool.status(self.now).policy;
            self.troubles.note_fault(Slot::Balance, &policy.origin, policy.last_fault);
        }
    }

    fn finale(mut self) -> Result<Finale, Error> {
        (self.elapsed, self.now) = (self.stage.duration, instant(self.stage.duration));
        self.tell_of_undecided_runs()?;
        self.look_for_faults();
        Ok(Finale { tally: self.tally, warnings: self.troubles.into_warnings() })
    }
}
