//! Tells an operator what holds a caller up.

use std::time::Duration;

use super::{Caller, Ledger, Stage};
use crate::model::{Instant, Printable};
use crate::quota::Quota;
use crate::quota::book::{Book, Mode};
use crate::quota::line::Gate;

/// Why a caller is still in line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdup {
    /// How long the pause in its way still lasts. Callers ahead of it are served first after that.
    pub left: Option<Duration>,
    /// The origins of the policies that may have set that pause.
    pub decided_by: Option<String>,
    /// Its quotas and what is in its way, in words.
    pub detail: String,
}

impl Ledger {
    /// None if the caller is not in line.
    pub fn waits_for(&self, now: Instant, caller: &Caller) -> Option<Holdup> {
        let ticket = *self.tickets.get(caller)?;
        let waiter = &self.waiters[&ticket];
        let mut holdup = Holdup::default();
        let reason = match (waiter.stage, self.line.gate_of(ticket).map(|(gate, _)| gate)) {
            (Stage::Outside, _) => return None,
            (Stage::Fetching, _) => "its store is being asked".into(),
            (Stage::Granted(_), _) => "a grant is held for it".into(),
            (Stage::Late(_), _) => "its turn has come".into(),
            (_, Some(gate @ Gate::Paused(quota, ..))) => {
                holdup.left =
                    self.line.closure(gate).and_then(|closure| closure.until).map(|until| until - now);
                holdup.decided_by = self.books.get(quota).map(origins);
                format!("{} is paused", Printable(quota))
            }
            (_, Some(Gate::Full(quota))) if self.books.get(quota).map(Book::mode) == Some(Mode::Shut) => {
                format!("the store of {} is away", Printable(quota))
            }
            _ => "earlier callers have yet to use their grants".into(),
        };
        let names: Vec<_> = waiter.wants.iter().map(name).collect();
        Some(Holdup { detail: format!("quota {}: {reason}", names.join(", ")), ..holdup })
    }
}

fn name(want: &Quota) -> String {
    match want.subject.as_str() {
        "" => Printable(&want.name).to_string(),
        subject => format!("{} ({})", Printable(&want.name), Printable(subject)),
    }
}

/// Of the chain that decides now.
fn origins(book: &Book) -> String {
    let share = book.rules.fallback.as_ref().filter(|_| book.mode() == Mode::Share);
    let links = share.unwrap_or(&book.rules.judge).chain().links();
    links.iter().map(|link| link.policy().origin()).collect::<Vec<_>>().join(" or ")
}
