//! Tells an operator what holds a caller up.

use std::time::Duration;

use super::{Caller, Ledger, Stage};
use crate::model::{Instant, Printable};
use crate::quota::Quota;
use crate::quota::book::{Book, Mode};
use crate::quota::line::Gate;

impl Ledger {
    /// What the caller waits for, in words.
    pub fn waits_for(&self, now: Instant, caller: &Caller) -> Option<String> {
        let ticket = *self.tickets.get(caller)?;
        let waiter = &self.waiters[&ticket];
        let name = |want: &Quota| match want.subject.as_str() {
            "" => Printable(&want.name).to_string(),
            subject => format!("{} ({})", Printable(&want.name), Printable(subject)),
        };
        let names = waiter.wants.iter().map(name).collect::<Vec<_>>().join(", ");
        let gate = self.line.gate_of(ticket).map(|(gate, _)| gate);
        let detail = match (waiter.stage, gate) {
            (Stage::Outside, _) => return None,
            (Stage::Fetching, _) => "its store is being asked".into(),
            (Stage::Granted(_), _) => "a grant is held for it".into(),
            (Stage::Late(_), _) => "its turn has come".into(),
            (_, Some(gate @ Gate::Paused(quota, ..))) => {
                let until = self.line.closure(gate).and_then(|closure| closure.until).unwrap_or(now);
                let left = Duration::from_millis(crate::model::nanos(until - now).div_ceil(1_000_000));
                format!("{} is paused for {}", Printable(quota), humantime::format_duration(left))
            }
            (_, Some(Gate::Full(quota))) if self.books.get(quota).map(Book::mode) == Some(Mode::Shut) => {
                format!("the store of {} is away", Printable(quota))
            }
            _ => "older callers have yet to use their grants".into(),
        };
        Some(format!("quota {names}: {detail}"))
    }
}
