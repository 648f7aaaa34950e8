//! What a process has yet to tell a quota's store, and whether that store is in force.

use std::time::Duration;

use super::clock::ClockReading;
use super::messages::{Reported, Spent};
use super::{Batch, Decided, LEASE, Lease, RemoteId, unique};
use crate::config::StoreUrl;
use crate::model::{Instant, Outcome, Printable};
use crate::quota::book::{Backing, Hold};
use crate::quota::history::History;
use crate::quota::ledger::Report;
use crate::quota::{Quota, StoreStatus};
use crate::status::PolicyStatus;

/// While the store is away, it is tried as long after as it has been away, within these bounds.
const RETRY: (Duration, Duration) = (Duration::from_millis(100), POLL_INTERVAL);
/// How often an idle process looks at the store, so that it can put back what the store loses. It is well within
/// the pause that follows a loss.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// The most reports that wait for the store. Later ones are dropped.
const MOST_REPORTS: usize = 1024;

struct Outage {
    since: Instant,
    retry_at: Instant,
    problem: String,
}

/// This process's side of one quota's store.
pub(in crate::quota) struct Remote {
    pub id: RemoteId,
    pending: Batch,
    /// Of the last exchange that worked.
    pub(super) clock: Option<ClockReading>,
    /// Those of the last exchange that had any, and when. They are not repeated for a while.
    warned: Option<(Vec<&'static str>, Instant)>,
    outage: Option<Outage>,
    /// A call was throttled, and no exchange has yet said which leases that overrules.
    in_doubt: bool,
    status: StoreStatus,
}

impl Remote {
    pub fn new(url: &StoreUrl) -> Self {
        let status = StoreStatus { url: url.to_string(), ..StoreStatus::default() };
        Self {
            id: unique(),
            pending: Batch::default(),
            clock: None,
            warned: None,
            outage: None,
            in_doubt: false,
            status,
        }
    }

    /// True before the first exchange too: takes wait for it.
    pub fn in_force(&self) -> bool {
        self.outage.is_none()
    }

    /// Whether a call may go out on `lease`.
    pub fn honours(&self, now: Instant, lease: Lease) -> bool {
        now < lease.until && !self.in_doubt
    }

    pub fn spend(&mut self, now: Instant, lease: Lease, want: &Quota, left: Option<u32>) {
        self.pending.spent.push(Spent { at: now, lease: lease.id, want: want.clone(), left });
    }

    pub fn give_back(&mut self, lease: Lease) {
        self.pending.given_back.push(lease.id);
    }

    pub fn report(&mut self, now: Instant, want: &Quota, taken: Instant, report: &Report) {
        if self.in_force() && self.pending.reports.len() < MOST_REPORTS {
            self.in_doubt |= report.outcome == Outcome::Throttled;
            self.pending.reports.push(Reported {
                taken,
                at: now,
                want: want.clone(),
                report: report.clone(),
            });
        }
    }

    pub(super) fn count_conflict(&mut self) {
        self.status.conflicts += 1;
    }

    /// When the next exchange is due.
    pub(super) fn due(&self, now: Instant, holds: &[Hold]) -> Instant {
        if let Some(outage) = &self.outage {
            return outage.retry_at;
        }
        let has_news = self.pending.has_news() || holds.iter().any(|hold| hold.backing == Backing::Asked);
        let Some(last) = self.clock.filter(|_| !has_news) else { return now };
        let leases = holds.iter().filter_map(Hold::lease).filter(|lease| now < lease.until);
        leases.map(|lease| lease.until - LEASE / 2).fold(last.timing.sent + POLL_INTERVAL, Instant::min)
    }

    pub(super) fn begin(&mut self, holds: &[Hold], history: &History) -> Batch {
        let asked = holds.iter().filter(|hold| hold.backing == Backing::Asked);
        Batch {
            own_units: history.own().1,
            asks: asked.map(|hold| (hold.ticket, hold.want.clone())).collect(),
            held: holds.iter().filter_map(|hold| Some((hold.lease()?.id, hold.want.at_once()))).collect(),
            ..std::mem::take(&mut self.pending)
        }
    }

    pub fn succeeded(&mut self, name: &str, decided: &Decided) {
        self.clock = Some(decided.clock);
        self.in_doubt =
            self.pending.reports.iter().any(|reported| reported.report.outcome == Outcome::Throttled);
        let (warnings, now) = (&decided.warnings, decided.clock.timing.sent);
        let is_repeat = |(last, at): &(Vec<_>, Instant)| last == warnings && now - *at < WARNING_INTERVAL;
        if !warnings.is_empty() && !self.warned.as_ref().is_some_and(is_repeat) {
            tracing::warn!(quota = %Printable(name), store = %self.status.url, "{}", warnings.join("; "));
            self.warned = Some((warnings.clone(), now));
        }
        if self.outage.take().is_some() {
            tracing::info!(quota = %Printable(name), store = %self.status.url, "the quota's store is back");
        }
    }

    /// The exchange may or may not have been committed. A lease is settled only once, so those are sent
    /// again; a report would be heard twice, so those are not.
    pub fn failed(&mut self, now: Instant, name: &str, batch: Batch, problem: String) {
        self.pending.spent.splice(..0, batch.spent);
        self.pending.given_back.extend(batch.given_back);
        self.pending.reports.clear();
        self.status.errors += 1;
        self.begin_outage(now, name, problem);
    }

    fn begin_outage(&mut self, now: Instant, name: &str, problem: String) {
        let before = self.outage.take();
        if before.as_ref().is_none_or(|before| before.problem != problem) {
            let (quota, store) = (Printable(name), &self.status.url);
            tracing::warn!(%quota, %store, "takes are refused or drawn from the local share: {problem}");
        }
        let since = before.map_or(now, |before| before.since);
        self.outage = Some(Outage { since, retry_at: now + (now - since).clamp(RETRY.0, RETRY.1), problem });
    }

    pub fn status(&self, fallback: Vec<PolicyStatus>) -> StoreStatus {
        StoreStatus {
            healthy: self.clock.is_some() && self.in_force(),
            problem: self.outage.as_ref().map(|outage| outage.problem.clone()),
            fallback,
            ..self.status.clone()
        }
    }
}
