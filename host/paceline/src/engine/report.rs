//! Answers to an operator's questions.

use std::slice;

use super::Engine;
use super::history::History;
use super::shadow::Shadow;
use crate::model::{Instant, Scope};
use crate::policy::{Guest, Slot};
use crate::queue::Waiting;
use crate::status::{Explanation, Hold, PastRun, PolicyStatus, ShadowStatus, SlotStatus, WaitsFor};

const MOST_PAST_RUNS: usize = 10;

impl Engine {
    /// Each slot's policies, with what they have done.
    pub fn slots(&self) -> Vec<SlotStatus> {
        fn shadow<T>(shadow: &Option<Shadow<T>>, links: impl Fn(&T) -> &[Guest]) -> Option<ShadowStatus> {
            let Shadow { policy, comparison } = shadow.as_ref()?;
            Some(ShadowStatus {
                policies: PolicyStatus::of_each(links(policy)),
                comparison: comparison.clone(),
            })
        }
        let status =
            |slot, links, shadow| SlotStatus { slot, policies: PolicyStatus::of_each(links), shadow };
        let (panel, shadows) = (&self.panel, &self.panel.shadows);
        vec![
            status(Slot::Dedup, slice::from_ref(&panel.dedup), shadow(&shadows.dedup, slice::from_ref)),
            status(Slot::Limit, panel.limit.links(), shadow(&shadows.limit, |chain| chain.links())),
            status(Slot::Backoff, slice::from_ref(&panel.backoff), shadow(&shadows.backoff, slice::from_ref)),
        ]
    }

    pub(crate) fn holds(&self, now: Instant) -> Vec<Hold> {
        let rules = self.panel.holds.in_force(now);
        rules
            .map(|rule| Hold {
                glob: rule.glob.as_str().into(),
                left: rule.until - now,
                is_exception: rule.is_exception,
            })
            .collect()
    }

    pub(crate) fn history(&self) -> History {
        self.history.clone()
    }

    pub(crate) fn explain(&self, now: Instant, key: &str) -> Option<Explanation> {
        let view = self.queue.view(self.queue.find(key)?);
        let (waits_for, until, decided_by) = self.obstacle(now, key, view.waiting);
        let last_error = view.error.as_deref().map(String::from);
        let mut runs = self.past_runs(now, key);
        if let Some((ended, outcome)) = view.last_run.filter(|_| runs.is_empty()) {
            let error = last_error.clone();
            runs.push(PastRun { ago: now - ended, took: None, why: None, cause: None, outcome, error });
        }
        Some(Explanation {
            key: key.into(),
            group: view.group,
            live: view.live,
            failures: view.failures,
            waits_for,
            left: until.map(|until| until - now),
            decided_by,
            detail: None,
            pending: view.pending,
            last_error,
            runs,
        })
    }

    fn obstacle(
        &self,
        now: Instant,
        key: &str,
        waiting: Waiting,
    ) -> (WaitsFor, Option<Instant>, Option<String>) {
        let origin = |guest: &Guest| Some(guest.policy().origin().to_owned());
        let (waits_for, until, decided_by) = match waiting {
            Waiting::RunToEnd => return (WaitsFor::RunToEnd, None, None),
            Waiting::Worker => (WaitsFor::Worker, None, None),
            Waiting::Quota => (WaitsFor::Quota, None, None),
            Waiting::Event => (WaitsFor::Event, None, None),
            Waiting::Plan(due) => (WaitsFor::Plan, Some(due), origin(&self.panel.dedup)),
            Waiting::Timer(due) => (WaitsFor::Timer, Some(due), origin(&self.panel.backoff)),
            Waiting::Floor(due) => (WaitsFor::RetryAfter, Some(due), None),
            Waiting::Pause(scope, until) => {
                let waits_for = match scope {
                    Scope::Key => WaitsFor::KeyLimit,
                    Scope::Group => WaitsFor::GroupLimit,
                    Scope::All => WaitsFor::OverallLimit,
                };
                let chain: Vec<_> = self.panel.limit.links().iter().filter_map(origin).collect();
                (waits_for, Some(until), Some(chain.join(" or ")))
            }
        };
        match self.panel.holds.holding(now, key).filter(|rule| Some(rule.until) >= until) {
            Some(rule) => (WaitsFor::Hold, Some(rule.until), Some(rule.glob.as_str().into())),
            None => (waits_for, until, decided_by),
        }
    }

    fn past_runs(&self, now: Instant, key: &str) -> Vec<PastRun> {
        let latest = self.history.0.iter().rev().filter(|record| record.key == key).take(MOST_PAST_RUNS);
        let mut runs: Vec<_> = latest
            .map(|record| PastRun {
                ago: now - record.ended,
                took: Some(record.ended - record.started),
                why: Some(record.why),
                cause: record.cause,
                outcome: record.outcome,
                error: record.error.as_deref().map(String::from),
            })
            .collect();
        runs.reverse();
        runs
    }
}
