//! All the quotas of a process, and the one line in which their callers wait.

mod define;
mod explain;
mod saved;
mod serve;
mod stored;
mod tab;
mod take;
mod waiter;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arcstr::ArcStr;
use foldhash::HashMap;
use smol_str::SmolStr;

pub use self::explain::Holdup;
pub use self::saved::{Saving, Source};
use self::tab::Tab;
use self::waiter::{Controller, Stage, Waiter};
use super::book::{Book, Mode};
use super::history::Granted;
use super::line::{Gate, Line, Ticket, shrink};
use super::order::GroupId;
use super::request::{Tenant, by_quota, sort};
use super::saved::SavedQuota;
use super::{Quota, QuotaStatus};
use crate::model::{Instant, Outcome, Priority, Scope};

/// One controller, or whatever else applies a policy file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId(pub u64);

/// Somebody who can wait in line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// A controller's key.
    Key(AccountId, SmolStr),
    /// A future that waits in place.
    Task(u64),
}

/// What orders a caller in line. The default is for a caller that is no run.
#[derive(Clone, Debug, Default)]
pub struct Rank {
    /// Higher goes first, but every tenth turn is for the lower levels.
    pub priority: Priority,
    /// Groups take turns. A caller with none is in the group of its subject.
    pub group: SmolStr,
}

impl Rank {
    /// Marks `quota` as the take of a run of this rank.
    pub fn claim(&self, quota: Quota) -> Quota {
        Quota { tenant: Tenant::RunGroup(self.group.clone()), ..quota }
    }
}

/// An admitted take. Give it back with [`Ledger::report`].
#[derive(Debug)]
#[must_use]
pub struct Pass {
    at: Instant,
    /// With the id of the book that each was drawn from, and who decided.
    drawn: Vec<(Quota, u64, Mode)>,
}

/// How a call went.
#[derive(Clone, Debug)]
pub struct Report {
    /// No policy hears of one that is not [conclusive](Outcome::is_conclusive).
    pub outcome: Outcome,
    /// The other side's Retry-After.
    pub hint: Option<Duration>,
    /// The error's text.
    pub error: Option<ArcStr>,
}

/// Named quotas, with no I/O and no clock.
///
/// [`apply`](Self::apply) a policy file. A run may [`take`](Self::take), and after a refusal
/// [`set_rank`](Self::set_rank). At its end, [`report`](Self::report) each pass, then
/// [`settle`](Self::settle). After any call, drain [`poll_wake`](Self::poll_wake), and call
/// [`handle_timeout`](Self::handle_timeout) when [`poll_timeout`](Self::poll_timeout) says.
#[derive(Default)]
pub struct Ledger {
    books: BTreeMap<SmolStr, Book>,
    line: Line,
    waiters: HashMap<Ticket, Waiter>,
    tickets: HashMap<Caller, Ticket>,
    /// Of the keys whose current run has taken something.
    tabs: HashMap<Caller, Tab>,
    /// Also orders the waiters of a group: see [`Position::joined`](super::order::Position::joined).
    next_ticket: Ticket,
    /// Waiters by the name of each quota that they want.
    waiting: HashMap<SmolStr, usize>,
    lapses: BTreeSet<(Instant, Ticket)>,
    /// The one waiter that may hold some of its quotas while it waits for others. Two could deadlock.
    overdue: Option<Ticket>,
    controllers: HashMap<AccountId, Controller>,
    woken: VecDeque<Caller>,
    /// What is remembered of the quotas that no policy file names now.
    undefined: BTreeMap<SmolStr, Arc<SavedQuota>>,
    /// The grants that have yet to be announced. None if nobody asks for them.
    granted: Option<Vec<Granted>>,
    /// Whether a store has shown new grants since that was last asked.
    has_seen_grants: bool,
}

impl Ledger {
    /// No quotas.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a pass back. Without a report, the policies hear nothing.
    pub fn report(&mut self, now: Instant, pass: Pass, report: Option<&Report>) {
        for (want, book_id, mode) in &pass.drawn {
            let Some(book) = self.books.get_mut(&want.name) else { continue };
            if book.id == *book_id {
                book.out.remove(want);
            }
            if let Some(report) = report.filter(|report| report.outcome.is_conclusive()) {
                let hint = report.hint.map(|hint| hint.min(book.rules.max_delay));
                book.hear(now, want, (pass.at, *mode), &Report { hint, ..report.clone() });
            }
            // After a swap, a policy that knows no tenants may be counting this permit in its subject's group.
            let of_subject = want.has_tenant().then(|| Gate::of(&want.without_tenant(), Scope::Group));
            for gate in Gate::around(want).into_iter().chain(of_subject) {
                self.line.open_if(&gate, |closure| closure.on_finish);
            }
        }
        self.handle_timeout(now);
    }

    /// Says where a caller that was refused is to stand, once [`settle`](Self::settle) puts it in line.
    pub fn set_rank(&mut self, caller: &Caller, rank: &Rank) {
        if let Some(&ticket) = self.tickets.get(caller) {
            let waiter = self.waiter(ticket);
            waiter.priority = rank.priority;
            waiter.group = (!rank.group.is_empty()).then(|| GroupId::of(&rank.group));
        }
    }

    /// The caller's run has ended. If it was `deferred` it joins the line; any grant that it left passes on.
    pub fn settle(&mut self, now: Instant, caller: &Caller, deferred: bool) {
        if !deferred {
            return self.forget(now, caller);
        }
        let tab = self.close_tab(caller);
        let ticket = self.tickets.get(caller).copied();
        let refused = ticket.and_then(|ticket| self.waiter(ticket).refused.take());
        let (Some(ticket), Some(mut wants)) = (ticket, refused) else {
            // Nothing is known to be in its way.
            self.forget(now, caller);
            return self.woken.push_back(caller.clone());
        };
        let waiter = &self.waiters[&ticket];
        let before = tab.woken_for.clone().or_else(|| waiter.is_woken().then(|| waiter.wants.clone()));
        let before = before.as_deref().unwrap_or_default();
        // It still needs what it was woken for, or each try would win one take and lose another.
        let was_expected =
            |want: &Quota| before.iter().any(|old| old.covers(want) && old.takes >= want.takes);
        if waiter.several_takes && wants.iter().all(was_expected) {
            wants.clear();
        }
        let others = before
            .iter()
            .filter(|old| self.books.contains_key(&old.name) && wants.iter().all(|new| new.name != old.name));
        let others: Vec<_> = others.take(Quota::MAX_PER_TAKE - wants.len()).cloned().collect();
        self.waiter(ticket).several_takes = !others.is_empty() || tab.repeats_a_quota(&wants);
        wants.extend(others);
        sort(&mut wants);
        // Leaving the line and joining it again could cost the caller's group its turn.
        if !self.waiters[&ticket].is_in_line_for(&wants) {
            self.release(ticket, |_| true);
            self.set_wants(ticket, wants.into());
            self.join_line(ticket);
        }
        self.handle_timeout(now);
    }

    /// Takes the caller out of the line. Its grants pass on.
    pub fn forget(&mut self, now: Instant, caller: &Caller) {
        self.close_tab(caller);
        if let Some(&ticket) = self.tickets.get(caller) {
            let waiter = self.waiter(ticket);
            let (wants, refused) = (waiter.wants.clone(), waiter.refused.take());
            self.give_up(&wants);
            self.give_up(&refused.unwrap_or_default());
            self.dismiss(ticket);
            self.handle_timeout(now);
        }
    }

    /// Says whether all of a controller's workers are taken. While they are, and keys that it was sent
    /// have not come for their grants, it is sent no more.
    pub fn set_busy(&mut self, now: Instant, account: AccountId, busy: bool) {
        let was_busy = std::mem::replace(&mut self.controllers.entry(account).or_default().busy, busy);
        if was_busy && !busy && self.line.closure(&Gate::Busy(account)).is_some() {
            self.line.open(&Gate::Busy(account));
            self.handle_timeout(now);
        }
    }

    /// A caller whose turn has come. It should take again.
    pub fn poll_wake(&mut self) -> Option<Caller> {
        self.woken.pop_front()
    }

    /// The grants since the last call. They are gathered from the first call on.
    pub(super) fn poll_grants(&mut self) -> Vec<Granted> {
        self.granted.replace(Vec::new()).unwrap_or_default()
    }

    /// Whether a store has shown grants that it had not before the last call.
    pub(super) fn poll_seen_grants(&mut self) -> bool {
        std::mem::take(&mut self.has_seen_grants)
    }

    /// When [`Ledger::handle_timeout`] has something to do.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let sweeps = self.books.values().filter_map(Book::next_sweep);
        sweeps.chain(self.line.next_opening()).chain(self.lapses.first().map(|(at, _)| *at)).min()
    }

    /// Whether the caller was woken, and has not yet taken what it waited for.
    pub fn was_woken(&self, caller: &Caller) -> bool {
        self.tickets.get(caller).is_some_and(|ticket| self.waiters[ticket].is_woken())
    }

    /// Every quota, in order of name.
    pub fn status(&self) -> Vec<QuotaStatus> {
        self.books
            .iter()
            .map(|(name, book)| book.status(self.waiting.get(name).copied().unwrap_or(0)))
            .collect()
    }

    fn close_tab(&mut self, caller: &Caller) -> Tab {
        let tab = self.tabs.remove(caller);
        shrink(&mut self.tabs);
        tab.unwrap_or_default()
    }

    /// A take of several units is no longer wanted. Its pauses may be longer than smaller takes need.
    fn give_up(&mut self, wants: &[Quota]) {
        for want in
            by_quota(wants).filter(|same| same.len() > 1 || same[0].cost > 1 || same[0].takes > 1).flatten()
        {
            Gate::around(want).iter().for_each(|gate| self.line.open(gate));
        }
    }
}
