//! A caller with a ticket, and the counts and timers that must change with it.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, Ledger};
use crate::model::Instant;
use crate::quota::Quota;
use crate::quota::line::{Gate, Ticket, shrink};
use crate::quota::request::by_quota;

/// How long a grant is set aside for a caller that has not been late before.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Refused, in a run that has not ended. It has its ticket, but is not yet in line.
    Outside,
    InLine,
    /// Out of line while its quotas' stores are asked.
    Fetching,
    /// Woken at this instant, with grants set aside.
    Granted(Instant),
    /// Woken at this instant, with nothing set aside any more. It still goes before those in line.
    Late(Instant),
}

pub(super) struct Waiter {
    pub caller: Caller,
    pub wants: Arc<[Quota]>,
    pub since: Instant,
    pub stage: Stage,
    /// When its holds lapse. Mirrored in `Ledger::lapses`.
    pub deadline: Option<Instant>,
    pub patience: Duration,
    /// How often its turn came at one quota and another refused.
    pub bounces: u32,
    /// Its run spends `wants` in more than one take, so a take leaves the rest set aside.
    pub several_takes: bool,
    /// The want that last had to wait for a call to finish.
    pub stuck_at: Option<Quota>,
    /// The last take of its current run, if that was refused, with the earlier ones from the same quotas.
    pub refused: Option<Vec<Quota>>,
    /// What it was woken to be told.
    pub never: Option<Box<(Quota, String)>>,
}

impl Waiter {
    pub fn is_woken(&self) -> bool {
        matches!(self.stage, Stage::Granted(_) | Stage::Late(_))
    }

    /// Whether `take` is one of several that it waited for, so that the others are still to come.
    pub fn keeps_rest_after(&self, take: &[Quota]) -> bool {
        let is_expected = |want: &Quota| {
            self.wants.iter().any(|old| old.covers(want))
                || self.wants.iter().all(|old| old.name != want.name)
        };
        self.several_takes && take.iter().all(is_expected)
    }
}

#[derive(Default)]
pub(super) struct Controller {
    pub busy: bool,
    /// Its keys at [`Stage::Late`].
    pub late: usize,
}

impl Ledger {
    pub(super) fn waiter(&mut self, ticket: Ticket) -> &mut Waiter {
        self.waiters.get_mut(&ticket).expect("a ticket in use has a waiter")
    }

    pub(super) fn enrol(&mut self, now: Instant, caller: &Caller) -> Ticket {
        *self.tickets.entry(caller.clone()).or_insert_with(|| {
            self.next_ticket += 1;
            let waiter = Waiter {
                caller: caller.clone(),
                wants: Arc::default(),
                since: now,
                stage: Stage::Outside,
                deadline: None,
                patience: PATIENCE,
                bounces: 0,
                several_takes: false,
                stuck_at: None,
                refused: None,
                never: None,
            };
            self.waiters.insert(self.next_ticket, waiter);
            self.next_ticket
        })
    }

    pub(super) fn join_line(&mut self, ticket: Ticket) {
        self.set_stage(ticket, Stage::InLine);
        self.line.park(ticket, &Gate::Entrance);
    }

    pub(super) fn dismiss(&mut self, ticket: Ticket) {
        self.release(ticket, |_| true);
        self.set_stage(ticket, Stage::Outside);
        self.set_wants(ticket, Arc::default());
        if let Some(waiter) = self.waiters.remove(&ticket) {
            self.tickets.remove(&waiter.caller);
        }
        shrink(&mut self.waiters);
        shrink(&mut self.tickets);
    }

    /// Also takes it out of the line, and stops its lapse timer.
    pub(super) fn set_stage(&mut self, ticket: Ticket, stage: Stage) {
        self.line.remove(ticket);
        self.set_deadline(ticket, None);
        let waiter = self.waiter(ticket);
        let was_late = matches!(std::mem::replace(&mut waiter.stage, stage), Stage::Late(_));
        let Caller::Key(account, _) = waiter.caller else { return };
        let controller = self.controllers.entry(account).or_default();
        controller.late =
            controller.late + usize::from(matches!(stage, Stage::Late(_))) - usize::from(was_late);
        if was_late && controller.late == 0 {
            self.line.open(&Gate::Busy(account));
        }
    }

    pub(super) fn set_deadline(&mut self, ticket: Ticket, deadline: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.waiter(ticket).deadline, deadline) {
            self.lapses.remove(&(old, ticket));
        }
        self.lapses.extend(deadline.map(|at| (at, ticket)));
    }

    pub(super) fn set_wants(&mut self, ticket: Ticket, wants: Arc<[Quota]>) {
        for same in by_quota(&wants) {
            *self.waiting.entry(same[0].name.clone()).or_default() += 1;
        }
        let old = std::mem::replace(&mut self.waiter(ticket).wants, wants);
        for same in by_quota(&old) {
            match self.waiting.get_mut(&same[0].name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.waiting.remove(&same[0].name)),
            }
        }
    }
}
