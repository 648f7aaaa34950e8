//! A policy that is asked what the real one is asked, and compared with it, but never obeyed.

use std::cmp::Ordering;
use std::time::Duration;

use crate::model::{About, Admission, Arrival, FinishedRun, Pause, Plan, Start, Timer};
use crate::policy::{Chain, Fault, Guest};
use crate::status::{Comparison, Disagreement};

/// Two delays agree unless one is more than a quarter longer, so that jitter alone is no disagreement.
const TOLERANCE: u32 = 4;

pub struct Shadow<Policy> {
    pub policy: Policy,
    pub comparison: Comparison,
}

impl<Policy> Shadow<Policy> {
    pub fn new(policy: Policy) -> Self {
        Self { policy, comparison: Comparison::default() }
    }

    /// `order` says whether the shadow would run the key sooner, or differs some other way if it is none.
    fn tally<Answer>(
        &mut self,
        key: &str,
        (real, shadow): (Answer, Result<Answer, Fault>),
        order: impl FnOnce(&Answer, &Answer) -> Option<Ordering>,
        describe: impl Fn(&Answer) -> String,
    ) {
        let comparison = &mut self.comparison;
        comparison.asked += 1;
        let Ok(shadow) = shadow else { return comparison.unanswered += 1 };
        match order(&real, &shadow) {
            Some(Ordering::Equal) => return comparison.agreed += 1,
            Some(Ordering::Less) => comparison.sooner += 1,
            Some(Ordering::Greater) => comparison.later += 1,
            None => comparison.other += 1,
        }
        comparison.last =
            Some(Disagreement { key: key.into(), real: describe(&real), shadow: describe(&shadow) });
    }
}

impl Shadow<Guest> {
    pub fn on_event(&mut self, about: About<'_>, arrival: &Arrival, real: Option<Plan>) {
        let answers = (real, self.policy.on_event(about, arrival));
        let wait = |plan: &Option<Plan>| plan.map(|plan| plan.due - arrival.now);
        let order = |real: &Option<Plan>, shadow: &Option<Plan>| {
            let kind = |plan: &Option<Plan>| plan.map(|plan| (plan.urgency, plan.priority));
            Some(compare(wait(real), wait(shadow)))
                .filter(|order| order.is_ne() || kind(real) == kind(shadow))
        };
        self.tally(about.key, answers, order, |plan| match plan {
            Some(plan) => {
                let kind = format!("{:?}, {:?} priority", plan.urgency, plan.priority).to_lowercase();
                format!("{} ({kind})", run_in(plan.due - arrival.now))
            }
            None => "ignore".into(),
        });
    }

    pub fn after_run(&mut self, about: About<'_>, run: &FinishedRun, real: Option<Timer>) {
        let delay = |timer: Option<Timer>| timer.map(|timer| timer.after);
        let answers = (delay(real), self.policy.after_run(about, run).map(delay));
        let order = |real: &_, shadow: &_| Some(compare(*real, *shadow));
        self.tally(about.key, answers, order, |delay| delay.map_or_else(|| "no timer".into(), run_in));
    }
}

impl Shadow<Chain> {
    pub fn admit(&mut self, about: About<'_>, start: &Start, real: Option<Pause>) {
        let shadow = self.policy.admit(about, start).map(|admission| match admission {
            Admission::Wait(pause) => Some(pause),
            _ => None,
        });
        // It is charged only for runs that take place.
        match (&shadow, real) {
            (Ok(None), None) => self.policy.commit(),
            (Ok(None), Some(_)) => self.policy.discard(),
            _ => {}
        }
        let order =
            |real: &Option<Pause>, shadow: &Option<Pause>| Some(shadow.is_some().cmp(&real.is_some()));
        self.tally(about.key, (real, shadow), order, |pause| match pause {
            Some(pause) => format!("wait {}", crate::model::Rounded(pause.until - start.now)),
            None => "go".into(),
        });
    }
}

/// How the shadow's delay stands to the real one. None is for ever.
fn compare(real: Option<Duration>, shadow: Option<Duration>) -> Ordering {
    let (real, shadow) = (real.unwrap_or(Duration::MAX), shadow.unwrap_or(Duration::MAX));
    if real.abs_diff(shadow) <= real.min(shadow) / TOLERANCE { Ordering::Equal } else { shadow.cmp(&real) }
}

fn run_in(delay: Duration) -> String {
    format!("run in {}", crate::model::Rounded(delay))
}
