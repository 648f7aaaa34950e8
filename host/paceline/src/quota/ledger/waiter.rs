//! A caller with a ticket, and the counts and timers that must change with it.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::{Caller, Ledger};
use crate::levels::HIGH;
use crate::model::{Instant, Priority};
use crate::quota::Quota;
use crate::quota::line::{Gate, Ticket, shrink};
use crate::quota::order::{GroupId, Position};
use crate::quota::request::by_quota;

/// How long a grant is set aside for a caller that has not been late before.
const PATIENCE: Duration = Duration::from_secs(5);
/// How many turns a waiter may lose to other pauses before it goes first everywhere. An ordinary take from a
/// few subjects loses fewer, and so keeps to its priority.
const MAX_LOST_TURNS: u32 = 5;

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
    pub priority: Priority,
    /// Its run's group, if that has one.
    pub group: Option<GroupId>,
    /// In its own group and level. None until it first joins the line.
    position: Option<Position>,
    /// Where it stands instead, while it is owed a turn. Both change only while it is out of the line.
    front: Option<Position>,
    pub since: Instant,
    pub stage: Stage,
    /// When its holds lapse. Mirrored in `Ledger::lapses`.
    pub deadline: Option<Instant>,
    pub patience: Duration,
    /// How often its turn came at one quota and another refused.
    pub bounces: u32,
    /// The quota that it last held while it waited for another, and until when it may go on holding that.
    pub kept_turn: Option<(SmolStr, Instant)>,
    /// How often its turn came at the end of one pause and it had to go behind another, in any quota.
    lost_turns: u32,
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

    /// A grant is set aside for it. If it is refused after all, it is back in its own group: one Retry-After
    /// can void hundreds of grants, and those would otherwise all go before every other group.
    pub fn end_turn(&mut self) {
        self.front = None;
    }

    /// Whether it is in line for just `wants`, and at no less than its priority.
    pub fn is_in_line_for(&self, wants: &[Quota]) -> bool {
        self.stage == Stage::InLine && *self.wants == *wants && self.kept_position().is_some()
    }

    /// Its position, unless its priority has risen above that since.
    fn kept_position(&self) -> Option<Position> {
        self.position.filter(|position| position.level >= self.priority as usize)
    }

    fn own_or_subjects_group(&self) -> GroupId {
        let of_subject = || self.wants.iter().map(Quota::group_name).find(|name| !name.is_empty());
        self.group.unwrap_or_else(|| GroupId::of(of_subject().unwrap_or_default()))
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
                priority: Priority::default(),
                group: None,
                position: None,
                front: None,
                since: now,
                stage: Stage::Outside,
                deadline: None,
                patience: PATIENCE,
                bounces: 0,
                kept_turn: None,
                lost_turns: 0,
                several_takes: false,
                stuck_at: None,
                refused: None,
                never: None,
            };
            self.waiters.insert(self.next_ticket, waiter);
            self.next_ticket
        })
    }

    /// Puts the waiter in line: where it stood before, or at the back of its group if its priority has risen.
    pub(super) fn join_line(&mut self, ticket: Ticket) {
        self.set_stage(ticket, Stage::InLine);
        self.next_ticket += 1;
        let joined = self.next_ticket;
        let waiter = self.waiter(ticket);
        let at_back = || Position {
            level: waiter.priority as usize,
            group: waiter.own_or_subjects_group(),
            joined,
            ticket,
        };
        waiter.position = Some(waiter.kept_position().unwrap_or_else(at_back));

        let wants = waiter.wants.clone();
        // A waiter that names an unknown quota must be told so, and not wait behind a pause.
        let are_known = wants.iter().all(|want| self.books.contains_key(&want.name));
        let gate = self.closed_gate(&wants).filter(|_| are_known).unwrap_or(Gate::Entrance);
        self.park(ticket, &gate);

        // The pause may be for a costlier take that this one has just passed.
        let at_gate = wants.iter().filter(|want| gate.quota() == Some(&want.name));
        let cost = at_gate.fold(0, |sum: u32, want| sum.saturating_add(want.cost));
        if self.line.closure(&gate).is_some_and(|closure| cost < closure.cost)
            && self.line.first_at(&gate) == Some(ticket)
        {
            self.line.open(&gate);
        }
    }

    /// Puts a waiter that has joined the line behind `gate`.
    pub(super) fn park(&mut self, ticket: Ticket, gate: &Gate) {
        let waiter = &self.waiters[&ticket];
        let own = waiter.position.expect("a waiter that has joined the line has a position");
        self.line.park(waiter.front.filter(|front| front.level >= own.level).unwrap_or(own), gate);
    }

    /// Takes the waiter out of the line for its turn. If a store then refuses it, it comes back at the
    /// front of the highest level that it went before.
    pub(super) fn begin_turn(&mut self, ticket: Ticket) {
        if let Some(level) = self.line.serve(ticket) {
            self.move_to_front(ticket, level);
        }
    }

    /// Notes that a waiter whose gate has opened is about to go behind `next`. Others could use up each of its
    /// budgets while it waits for its turn at another, so in the end it no longer waits for turns.
    pub(super) fn note_lost_turn(&mut self, ticket: Ticket, next: &Gate) {
        let is_paused = |gate: &Gate| matches!(gate, Gate::Paused(..));
        let left = self.line.gate_of(ticket).map(|(gate, _)| gate);
        if !(is_paused(next) && left.is_some_and(|left| is_paused(left) && left != next)) {
            return;
        }
        let waiter = self.waiter(ticket);
        waiter.lost_turns = waiter.lost_turns.saturating_add(1);
        if waiter.lost_turns == MAX_LOST_TURNS {
            self.line.remove(ticket);
            self.move_to_front(ticket, HIGH);
        }
    }

    /// The waiter must be out of the line. One that is at the front of `level` already keeps its place there.
    fn move_to_front(&mut self, ticket: Ticket, level: usize) {
        self.next_ticket += 1;
        let front = Position { level, group: GroupId::FRONT, joined: self.next_ticket, ticket };
        let waiter = self.waiter(ticket);
        if waiter.front.is_none_or(|old| old.level < level) {
            waiter.front = Some(front);
        }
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

    /// Puts those who wait for a quota that no longer tells tenants apart in the groups of their subjects.
    pub(super) fn regroup_waiters(&mut self, name: &SmolStr) {
        self.drop_holds(name);
        let is_stale =
            |waiter: &Waiter| waiter.wants.iter().any(|want| want.name == *name && want.has_tenant());
        let mut tickets: Vec<_> =
            self.waiters.iter().filter(|(_, waiter)| is_stale(waiter)).map(|(&ticket, _)| ticket).collect();
        tickets.sort_unstable();
        for ticket in tickets {
            let waiter = &self.waiters[&ticket];
            let (wants, is_in_line) = (waiter.wants.clone(), matches!(waiter.stage, Stage::InLine));
            self.set_wants(ticket, wants);
            if is_in_line {
                self.join_line(ticket);
            }
        }
    }

    pub(super) fn set_wants(&mut self, ticket: Ticket, mut wants: Arc<[Quota]>) {
        // A take may be older than the policies in force.
        let is_stale = |want: &Quota| {
            want.has_tenant() && self.books.get(&want.name).is_none_or(|book| !book.rules.groups_by_tenant())
        };
        if wants.iter().any(is_stale) {
            wants = wants
                .iter()
                .map(|want| if is_stale(want) { want.without_tenant() } else { want.clone() })
                .collect();
        }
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
