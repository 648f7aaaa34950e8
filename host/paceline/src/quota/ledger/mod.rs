//! All the quotas of a process, and the one line in which their callers wait.

mod define;
mod saved;
mod serve;
mod stored;
mod take;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use arcstr::ArcStr;
use foldhash::HashMap;
use smol_str::SmolStr;

use super::book::{Book, Mode};
use super::line::{Gate, Line, Ticket, shrink};
use super::request::{by_quota, sort};
use super::{Quota, QuotaStatus};
use crate::model::{Instant, Outcome, Printable};

/// How long a grant is set aside for a caller that has not been late before.
const PATIENCE: Duration = Duration::from_secs(5);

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
    /// No policy hears of [`Outcome::Deferred`].
    pub outcome: Outcome,
    /// The other side's Retry-After.
    pub hint: Option<Duration>,
    /// The error's text.
    pub error: Option<ArcStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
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

struct Waiter {
    caller: Caller,
    wants: Arc<[Quota]>,
    since: Instant,
    stage: Stage,
    /// When its holds lapse. Mirrored in `Ledger::lapses`.
    deadline: Option<Instant>,
    patience: Duration,
    /// How often its turn came at one quota and another refused.
    bounces: u32,
    /// The last take of its current run, if that was refused.
    refused: Option<Vec<Quota>>,
    /// What it was woken to be told.
    never: Option<Box<(Quota, String)>>,
}

#[derive(Default)]
struct Controller {
    busy: bool,
    /// Its keys at [`Stage::Late`].
    late: usize,
}

/// Named quotas, with no I/O and no clock.
///
/// [`apply`](Self::apply) a policy file. A run may [`take`](Self::take); at its end, [`report`](Self::report)
/// each pass, then [`settle`](Self::settle). After any call, drain [`poll_wake`](Self::poll_wake), and call
/// [`handle_timeout`](Self::handle_timeout) when [`poll_timeout`](Self::poll_timeout) says.
#[derive(Default)]
pub struct Ledger {
    books: BTreeMap<SmolStr, Book>,
    line: Line,
    waiters: HashMap<Ticket, Waiter>,
    tickets: HashMap<Caller, Ticket>,
    next_ticket: Ticket,
    /// Waiters by the name of each quota that they want.
    waiting: HashMap<SmolStr, usize>,
    lapses: BTreeSet<(Instant, Ticket)>,
    /// The one waiter that may hold some of its quotas while it waits for others. Two could deadlock.
    overdue: Option<Ticket>,
    controllers: HashMap<AccountId, Controller>,
    woken: VecDeque<Caller>,
    last_save: Option<saved::Stamp>,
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
            if let Some(report) = report.filter(|report| report.outcome != Outcome::Deferred) {
                let hint = report.hint.map(|hint| hint.min(book.rules.max_delay));
                book.hear(now, want, (pass.at, *mode), &Report { hint, ..report.clone() });
            }
            for gate in Gate::around(want) {
                self.line.open_if(&gate, |closure| closure.on_finish);
            }
        }
        self.handle_timeout(now);
    }

    /// The caller's run has ended. If it was `deferred` it joins the line; any grant that it left passes on.
    pub fn settle(&mut self, now: Instant, caller: &Caller, deferred: bool) {
        if !deferred {
            return self.forget(now, caller);
        }
        let ticket = self.tickets.get(caller).copied();
        let refused = ticket.and_then(|ticket| self.waiter(ticket).refused.take());
        let (Some(ticket), Some(mut wants)) = (ticket, refused) else {
            // Nothing is known to be in its way.
            self.forget(now, caller);
            return self.woken.push_back(caller.clone());
        };
        let waiter = &self.waiters[&ticket];
        if matches!(waiter.stage, Stage::Granted(_) | Stage::Late(_)) {
            // It was refused before it got to its grant. It needs both, or the two would take turns for ever.
            let unused = waiter.wants.iter().filter(|old| wants.iter().all(|new| new.name != old.name));
            let unused: Vec<_> = unused.take(Quota::MAX_PER_TAKE - wants.len()).cloned().collect();
            wants.extend(unused);
            sort(&mut wants);
        }
        self.release(ticket, |_| true);
        self.set_wants(ticket, wants.into());
        self.join_line(ticket);
        self.handle_timeout(now);
    }

    /// Takes the caller out of the line. Its grants pass on.
    pub fn forget(&mut self, now: Instant, caller: &Caller) {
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

    /// When [`Ledger::handle_timeout`] has something to do.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let sweeps = self.books.values().filter_map(Book::next_sweep);
        sweeps.chain(self.line.next_opening()).chain(self.lapses.first().map(|(at, _)| *at)).min()
    }

    /// Whether the caller was woken, and has not yet taken what it waited for.
    pub fn was_woken(&self, caller: &Caller) -> bool {
        let stage = self.tickets.get(caller).map(|ticket| self.waiters[ticket].stage);
        matches!(stage, Some(Stage::Granted(_) | Stage::Late(_)))
    }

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

    /// Every quota, in order of name.
    pub fn status(&self) -> Vec<QuotaStatus> {
        self.books
            .iter()
            .map(|(name, book)| book.status(self.waiting.get(name).copied().unwrap_or(0)))
            .collect()
    }

    fn waiter(&mut self, ticket: Ticket) -> &mut Waiter {
        self.waiters.get_mut(&ticket).expect("a ticket in use has a waiter")
    }

    fn enrol(&mut self, now: Instant, caller: &Caller) -> Ticket {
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
                refused: None,
                never: None,
            };
            self.waiters.insert(self.next_ticket, waiter);
            self.next_ticket
        })
    }

    /// A take of several units is no longer wanted. Its pauses may be longer than smaller takes need.
    fn give_up(&mut self, wants: &[Quota]) {
        for want in by_quota(wants).filter(|same| same.len() > 1 || same[0].cost > 1).flatten() {
            Gate::around(want).iter().for_each(|gate| self.line.open(gate));
        }
    }

    fn join_line(&mut self, ticket: Ticket) {
        self.set_stage(ticket, Stage::InLine);
        self.line.park(ticket, &Gate::Entrance);
    }

    fn dismiss(&mut self, ticket: Ticket) {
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
    fn set_stage(&mut self, ticket: Ticket, stage: Stage) {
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

    fn set_deadline(&mut self, ticket: Ticket, deadline: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.waiter(ticket).deadline, deadline) {
            self.lapses.remove(&(old, ticket));
        }
        self.lapses.extend(deadline.map(|at| (at, ticket)));
    }

    fn set_wants(&mut self, ticket: Ticket, wants: Arc<[Quota]>) {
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
