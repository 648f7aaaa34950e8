//! What goes into an exchange, and what comes out of it.

use super::clock::ClockReading;
use super::recovery::Seen;
use crate::model::{Instant, Pause};
use crate::quota::Quota;
use crate::quota::ledger::Report;
use crate::quota::line::Ticket;

/// A grant that the store has set aside for this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::quota) struct Lease {
    pub id: u64,
    /// On this process's clock, and no later than it ends on the server's.
    pub until: Instant,
}

/// What one exchange has to tell and to ask.
#[derive(Default)]
pub(in crate::quota) struct Batch {
    pub(super) spent: Vec<Spent>,
    pub(super) given_back: Vec<u64>,
    pub(super) reports: Vec<Reported>,
    /// How many units this process had granted when it was made up, those of `spent` included.
    pub(super) own_units: u64,
    pub(super) asks: Vec<(Ticket, Quota)>,
    /// The leases in hand, to be renewed and checked again.
    pub(super) held: Vec<(u64, Quota)>,
}

impl Batch {
    /// Whether it only looks at the store.
    pub(super) fn is_empty(&self) -> bool {
        !self.has_news() && self.asks.is_empty() && self.held.is_empty()
    }

    pub(super) fn has_news(&self) -> bool {
        !self.spent.is_empty() || !self.given_back.is_empty() || !self.reports.is_empty()
    }
}

pub(super) struct Spent {
    pub at: Instant,
    pub lease: u64,
    pub want: Quota,
    /// The units that the lease still has, unless this was its last use.
    pub left: Option<u32>,
}

pub(super) struct Reported {
    pub taken: Instant,
    pub at: Instant,
    pub want: Quota,
    pub report: Report,
}

pub(in crate::quota) enum Answer {
    Leased(Lease),
    Wait(Pause),
    Never(String),
}

/// What holds once an exchange has been committed. Instants are on this process's clock.
pub(in crate::quota) struct Decided {
    pub answers: Vec<(Ticket, Quota, Answer)>,
    pub renewed: Vec<Lease>,
    /// Leases to give back, because the policies have paused their subjects since.
    pub overruled: Vec<u64>,
    pub seen: Seen,
    pub(super) clock: ClockReading,
    /// What was found wrong with the store, and made up for.
    pub(super) warnings: Vec<&'static str>,
}
