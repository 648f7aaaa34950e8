use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Member;
use super::balancer::Ticket;
use super::pool::Shared;
use crate::model::Outcome;

/// A call to one member, which is in flight until this is dropped.
///
/// Say how it went with [`finish`](Self::finish) or [`report`](Self::report):
///
/// | outcome | health | latency |
/// | --- | --- | --- |
/// | `Succeeded`, `Waiting`, `Terminal` | ends a run of failures | as measured |
/// | `Failed` | counts toward ejection | slow, however fast it was |
/// | `Throttled` | unchanged | slow, however fast it was |
/// | none, `Deferred` or `Cancelled` | unchanged | at least the time that has passed |
///
/// If the answer may have a `Retry-After`, use [`report_with_wait`](Self::report_with_wait).
#[must_use = "dropping a pick ends its call"]
pub struct Pick {
    pub(super) pool: Arc<Shared>,
    pub(super) ticket: Ticket,
    outcome: Option<Outcome>,
    answered_after: Option<Duration>,
}

impl Pick {
    pub(super) fn new(pool: Arc<Shared>, ticket: Ticket) -> Self {
        Self { pool, ticket, outcome: None, answered_after: None }
    }

    /// Where the call goes.
    pub fn member(&self) -> &Member {
        self.ticket.member()
    }

    /// Text for a cookie that asks for this member again, through [`Call::affinity`](super::Call::affinity).
    /// It reveals nothing about the member.
    pub fn affinity_token(&self) -> &str {
        &self.ticket.entry.token
    }

    /// Ends the call.
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    /// Says how the call went, and keeps it in flight, as while a response streams. The first report sets
    /// the latency, and the last one the outcome.
    pub fn report(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
        self.answered_after.get_or_insert_with(|| self.pool.clock.now() - self.ticket.started);
    }

    /// [Reports](Self::report) how the call went, with the wait that the answer's `Retry-After` asked for.
    ///
    /// After `Throttled` or `Failed` the member rests: calls go to the others for that long, up to
    /// [`max_delay`](crate::config::Config::max_delay). Those with its affinity token or nowhere else to go
    /// still reach it. With any other outcome the wait is ignored.
    pub fn report_with_wait(&mut self, outcome: Outcome, wait: Option<Duration>) {
        self.report(outcome);
        if let Some(wait) = wait {
            let now = self.pool.clock.now();
            self.pool.balancer.lock().rest(now, &self.ticket, outcome, wait);
        }
    }

    /// [Reports](Self::report) that the member cannot serve, as a 503 says, with the wait that it asked for.
    ///
    /// With no wait, or one of zero, the call failed. Otherwise it was throttled, and the member
    /// [rests](Self::report_with_wait) for a second at least.
    pub fn report_unavailable(&mut self, wait: Option<Duration>) {
        /// A shorter wait would spare the member hardly a call, and still keep it from being ejected.
        const MIN_WAIT: Duration = Duration::from_secs(1);

        match wait.filter(|wait| !wait.is_zero()) {
            Some(wait) => self.report_with_wait(Outcome::Throttled, Some(wait.max(MIN_WAIT))),
            None => self.report(Outcome::Failed),
        }
    }
}

impl Drop for Pick {
    fn drop(&mut self) {
        let now = self.pool.clock.now();
        let took = self.answered_after.unwrap_or_else(|| now - self.ticket.started);
        self.pool.balancer.lock().end(now, &self.ticket, self.outcome, took);
    }
}

impl fmt::Debug for Pick {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Pick").field("member", self.member()).finish_non_exhaustive()
    }
}
