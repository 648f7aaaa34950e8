//! What the driver is given: everything outside the controller.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use paceline::balance::Member;
use paceline::config::{Config, QuotaConfig};
use paceline::internals::{Ending, Glob, Labels};
use paceline::policy::{Policy, Slot};
use paceline::quota::Quota;
use paceline::{Cause, Event};

/// What is known before the clock starts. All times count from then.
#[derive(Clone, Debug)]
pub struct Stage {
    pub config: Config,
    pub duration: Duration,
    pub seed: u64,
    pub wall: SystemTime,
    /// No run starts before this.
    pub gate: Duration,
    pub endpoints: Option<Vec<Member>>,
    /// In order of time.
    pub actions: Vec<(Duration, Action)>,
    /// A take from a quota that the config lacks is granted, where a controller would refuse it.
    pub grants_unknown_quotas: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// All at once, and even where a policy is replaced by itself.
    Swap {
        slots: Vec<(Slot, Vec<Policy>)>,
        quotas: Vec<(String, QuotaConfig)>,
    },
    Endpoints(Vec<Member>),
    Release(Glob),
    Restart,
}

/// An event, with the fields that [`Event`] keeps to itself.
#[derive(Clone, Debug)]
pub struct News {
    pub cause: Cause,
    pub self_caused: bool,
    pub labels: Option<Labels>,
}

impl News {
    pub fn about(&self, key: &str) -> Event {
        let event = Event::new(key, self.cause).self_caused(self.self_caused);
        match &self.labels {
            Some(labels) => event.labels(labels.iter()),
            None => event,
        }
    }
}

/// What one run does.
#[derive(Clone, Debug)]
pub struct Script {
    /// Without the time spent waiting for quota.
    pub takes: Duration,
    pub ending: Ending,
    /// In order of time.
    pub calls: Vec<Take>,
    /// Events on the run's own key, each this long after its end.
    pub echoes: Vec<(Duration, News)>,
}

impl Script {
    pub fn succeeding_in(takes: Duration) -> Self {
        Self { takes, ending: paceline::Outcome::Succeeded.into(), calls: Vec::new(), echoes: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub struct Take {
    /// How much of [`Script::takes`] has passed.
    pub after: Duration,
    pub quotas: Vec<Quota>,
    /// A refusal makes the run wait in place, and does not defer it.
    pub waits: bool,
}

/// The sources and the reconciler.
pub trait World<'a> {
    fn next_event_at(&self) -> Option<Duration>;
    /// The key and the event that [`Self::next_event_at`] spoke of.
    fn next_event(&mut self) -> (smol_str::SmolStr, &'a News);
    fn script(&mut self, key: &str, start: Duration) -> Cow<'a, Script>;
}
