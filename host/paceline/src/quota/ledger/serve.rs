//! Moves the line: sets grants aside for the waiters whose turn it is, and takes back those that nobody came for.

use std::time::Duration;

use smol_str::SmolStr;

use super::{Caller, Ledger, Stage};
use crate::model::{Admission, Instant};
use crate::quota::Quota;
use crate::quota::book::{Backing, Mode};
use crate::quota::line::{Closure, Gate, Ticket};
use crate::quota::request::by_quota;

/// A busy controller whose late keys never run is sent more after this long.
const BUSY_PAUSE: Duration = Duration::from_secs(60);

/// What stands in a take's way.
pub(super) enum Obstacle {
    Gate(Gate),
    Never(Quota, String),
}

impl Ledger {
    /// Ends the pauses and the grants whose time is up, and serves the line.
    pub fn handle_timeout(&mut self, now: Instant) {
        let overdue = self.overdue;
        while let Some(&(_, ticket)) = self.lapses.first().filter(|(at, _)| *at <= now) {
            self.lapse(now, ticket);
        }
        self.line.open_due(now);
        // It has held one quota for this moment, so nobody at the other may go before it.
        let is_open = |(gate, _): (&Gate, Duration)| self.line.closure(gate).is_none();
        if let Some(ticket) = overdue.filter(|&ticket| self.line.gate_of(ticket).is_some_and(is_open)) {
            self.consider(now, ticket);
        }
        while let Some(ticket) = self.line.first() {
            match self.line.wider_gate(ticket, &self.waiters[&ticket].wants) {
                Some(gate) => self.park(ticket, &gate),
                None => self.consider(now, ticket),
            }
        }
        for book in self.books.values_mut() {
            book.rules.judges().into_iter().flatten().for_each(|judge| judge.sweep(now));
        }
    }

    fn lapse(&mut self, now: Instant, ticket: Ticket) {
        self.set_deadline(ticket, None);
        self.release(ticket, |_| true);
        let waiter = &self.waiters[&ticket];
        let Stage::Granted(at) = waiter.stage else { return };
        for same in by_quota(&waiter.wants) {
            self.books.entry(same[0].name.clone()).and_modify(|book| book.counts.lapsed += 1);
        }
        if let Caller::Key(account, _) = waiter.caller
            && self.controllers.get(&account).is_some_and(|controller| controller.busy)
        {
            self.line.close(&Gate::Busy(account), Closure::new(now, Some(now + BUSY_PAUSE)));
        }
        self.set_stage(ticket, Stage::Late(at));
    }

    /// Takes the waiter out of the line, or parks it at a closed gate.
    fn consider(&mut self, now: Instant, ticket: Ticket) {
        if self.overdue == Some(ticket) {
            self.release(ticket, |_| true);
        }
        let waiter = &self.waiters[&ticket];
        let wants = waiter.wants.clone();
        if wants.iter().any(|want| !self.books.contains_key(&want.name)) {
            return self.wake(ticket, Stage::Late(now));
        }
        let busy = match waiter.caller {
            Caller::Key(account, _) => {
                Some(Gate::Busy(account)).filter(|gate| self.line.closure(gate).is_some())
            }
            Caller::Task(_) => None,
        };
        let closed = busy.or_else(|| self.closed_gate(&wants)).map(Obstacle::Gate);
        match closed.or_else(|| self.ask(now, Some(ticket), &wants)) {
            Some(Obstacle::Gate(gate)) => {
                let gate = self.keep_turn(now, ticket, &gate).unwrap_or(gate);
                self.note_lost_turn(ticket, &gate);
                self.park(ticket, &gate);
            }
            Some(Obstacle::Never(want, reason)) => self.wake_with_error(now, ticket, want, reason),
            None => {
                self.begin_turn(ticket);
                self.set_stage(ticket, Stage::Fetching);
                self.hold(now, ticket, &wants);
                self.fetch_next(now, ticket);
            }
        }
    }

    /// Of the closed gates that stop `wants`, the one that opens last.
    pub(super) fn closed_gate(&self, wants: &[Quota]) -> Option<Gate> {
        let gates = wants.iter().flat_map(Gate::before);
        gates.filter_map(|gate| Some((self.line.closure(&gate)?.until, gate))).max().map(|(_, gate)| gate)
    }

    /// Asks every quota that decides in this process, and closes a gate for each refusal.
    pub(super) fn ask(&mut self, now: Instant, waiter: Option<Ticket>, wants: &[Quota]) -> Option<Obstacle> {
        let mut refused = false;
        for same in by_quota(wants) {
            let Some(book) = self.books.get_mut(&same[0].name).filter(|book| book.mode() != Mode::Store)
            else {
                continue;
            };
            if let Err((want, answer)) = book.ask(now, same) {
                if waiter.is_some_and(|ticket| self.drop_if_stuck(ticket, &want, &answer)) {
                    return Some(Obstacle::Gate(Gate::Entrance));
                }
                match self.obey(now, want, answer) {
                    Obstacle::Gate(_) => refused = true,
                    never => return Some(never),
                }
            }
        }
        refused.then(|| self.closed_gate(wants).map(Obstacle::Gate)).flatten()
    }

    /// Takes for several subjects may fit only one after another, as while a breaker waits for its probe, and
    /// would then hold up the line. So one that twice in a row must wait for a call to finish is left out.
    pub(super) fn drop_if_stuck(&mut self, ticket: Ticket, want: &Quota, answer: &Admission) -> bool {
        let waiter = self.waiter(ticket);
        let follows_another = waiter.wants.iter().find(|other| other.name == want.name) != Some(want);
        let is_stuck = waiter.several_takes
            && follows_another
            && matches!(answer, Admission::Wait(pause) if pause.wake_on_finish);
        let before = std::mem::replace(&mut waiter.stuck_at, is_stuck.then(|| want.clone()));
        if before.is_none() || before != waiter.stuck_at {
            return false;
        }
        let others = waiter.wants.iter().filter(|other| *other != want).cloned().collect();
        self.set_wants(ticket, others);
        true
    }

    /// Acts on an answer other than go.
    pub(super) fn obey(&mut self, now: Instant, want: Quota, answer: Admission) -> Obstacle {
        match answer {
            Admission::Wait(pause) => {
                let (gate, closure) = self.books[&want.name].closure(now, &want, pause);
                self.line.close(&gate, closure);
                Obstacle::Gate(gate)
            }
            Admission::Never(reason) => Obstacle::Never(want, reason),
            Admission::Go => unreachable!("only a refusal is obeyed"),
        }
    }

    /// Those who want one quota could keep a waiter that wants two from ever finding both free. So from
    /// the second time that this happens it keeps its turn at the first, if that costs the first no more
    /// than one of its own pauses for each earlier time. If the first has no room either, this gives the gate
    /// there to stay at.
    fn keep_turn(&mut self, now: Instant, ticket: Ticket, next: &Gate) -> Option<Gate> {
        let until = self.line.closure(next)?.until?;
        let bounces = self.waiters[&ticket].bounces;
        // The second quota may have opened for a cheaper take, and now refuse this one for a little longer.
        let (first, limit) = match self.waiter(ticket).kept_turn.take() {
            Some((first, limit)) if now < limit => (first, limit),
            _ => match self.line.gate_of(ticket)? {
                (Gate::Paused(first, ..), last_pause) => {
                    (first.clone(), now + last_pause.saturating_mul(bounces))
                }
                _ => return None,
            },
        };
        if *next.quota()? == first {
            return None;
        }
        let waiter = self.waiter(ticket);
        waiter.bounces += 1;
        if waiter.bounces < 2 || until > limit {
            return None;
        }
        let wants: Vec<_> = waiter.wants.iter().filter(|want| want.name == first).cloned().collect();
        if self.overdue.is_some_and(|other| other < ticket) || self.books.get(&first)?.mode() == Mode::Store {
            return None;
        }
        if let Some(closed) = self.closed_gate(&wants) {
            return Some(closed);
        }
        if let Some(younger) = self.overdue {
            self.release(younger, |_| true);
        }
        if self.ask(now, None, &wants).is_some() {
            return self.closed_gate(&wants);
        }
        self.hold(now, ticket, &wants);
        self.set_deadline(ticket, Some(until));
        self.overdue = Some(ticket);
        self.waiter(ticket).kept_turn = Some((first, limit));
        None
    }

    fn hold(&mut self, now: Instant, ticket: Ticket, wants: &[Quota]) {
        for want in wants {
            let Some(book) = self.books.get_mut(&want.name) else { continue };
            book.hold(
                now,
                ticket,
                want,
                if book.mode() == Mode::Store { Backing::Queued } else { Backing::Local },
            );
            self.update_full(&want.name);
        }
    }

    /// Asks the next store, or grants. Stores are asked in order of name, so processes cannot deadlock.
    pub(super) fn fetch_next(&mut self, now: Instant, ticket: Ticket) {
        let waiter = &self.waiters[&ticket];
        for same in by_quota(&waiter.wants) {
            let Some(book) = self.books.get_mut(&same[0].name).filter(|book| book.remote.is_some()) else {
                continue;
            };
            let mut holds = book.holds.iter_mut();
            if let Some(hold) = holds.find(|hold| hold.ticket == ticket && hold.backing == Backing::Queued) {
                hold.backing = Backing::Asked;
                return;
            }
        }
        let deadline = now + waiter.patience;
        self.waiter(ticket).end_turn();
        self.wake(ticket, Stage::Granted(now));
        self.set_deadline(ticket, Some(deadline));
    }

    pub(super) fn wake_with_error(&mut self, now: Instant, ticket: Ticket, want: Quota, reason: String) {
        self.waiter(ticket).never = Some(Box::new((want, reason)));
        self.wake(ticket, Stage::Late(now));
    }

    fn wake(&mut self, ticket: Ticket, stage: Stage) {
        self.set_stage(ticket, stage);
        self.woken.push_back(self.waiters[&ticket].caller.clone());
    }

    /// Gives up all of the waiter's holds. It keeps its place.
    pub(super) fn take_back(&mut self, ticket: Ticket) {
        self.release(ticket, |_| true);
        match self.waiters[&ticket].stage {
            Stage::Fetching => self.join_line(ticket),
            Stage::Granted(at) => self.set_stage(ticket, Stage::Late(at)),
            Stage::Outside | Stage::InLine | Stage::Late(_) => {}
        }
    }

    /// Gives up those of the waiter's holds that `which` picks.
    pub(super) fn release(&mut self, ticket: Ticket, which: impl Fn(&Quota) -> bool) {
        self.overdue.take_if(|overdue| *overdue == ticket);
        for same in by_quota(&self.waiters[&ticket].wants.clone()) {
            let name = &same[0].name;
            while let Some(book) = self.books.get_mut(name)
                && let Some(index) =
                    book.holds.iter().position(|hold| hold.ticket == ticket && which(&hold.want))
            {
                let hold = book.remove_hold(index);
                if let (Backing::Leased(lease), Some(remote)) = (hold.backing, &mut book.remote) {
                    remote.give_back(lease);
                }
                if hold.is_granted() {
                    for gate in Gate::around(&hold.want) {
                        self.line.open_if(&gate, |closure| closure.on_release);
                    }
                }
                self.update_full(name);
            }
        }
    }

    pub(super) fn update_full(&mut self, name: &SmolStr) {
        match self.books.get(name).and_then(|book| book.is_full()) {
            Some(true) => self.line.close(&Gate::Full(name.clone()), Closure::new(Instant::MIN, None)),
            Some(false) => self.line.open(&Gate::Full(name.clone())),
            None => {}
        }
    }
}
