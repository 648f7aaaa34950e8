//! A take: from all of its quotas, or from none.

use std::time::Duration;

use super::serve::Obstacle;
use super::{Caller, Ledger, Pass, Stage};
use crate::model::{Admission, Instant, truncated};
use crate::quota::book::{Hold, Mode};
use crate::quota::history::Granted;
use crate::quota::line::{Gate, Ticket};
use crate::quota::request::{self, by_quota};
use crate::quota::{Quota, TakeError};

/// The longest that a grant is set aside, for a caller that has been late before.
const MOST_PATIENCE: Duration = Duration::from_secs(600);

impl Ledger {
    /// Charges all of `quotas`, or none. A refused caller gets a ticket, with which
    /// [`settle`](Self::settle) puts it in line.
    pub fn take(
        &mut self,
        now: Instant,
        caller: Option<&Caller>,
        quotas: impl IntoIterator<Item = Quota>,
    ) -> Result<Pass, TakeError> {
        self.handle_timeout(now);
        let ticket = caller.and_then(|caller| self.tickets.get(caller)).copied();
        if let Some(ticket) = ticket {
            self.waiter(ticket).refused = None;
        }
        let mut wants = request::wants(quotas)?;
        if let Some(unknown) = wants.iter().find(|want| !self.books.contains_key(&want.name)) {
            let known = self.books.keys().map(ToString::to_string).collect();
            return Err(TakeError::Unknown { quota: truncated(&unknown.name, 200).into(), known });
        }
        for want in &mut wants {
            let book = self.books.get_mut(&want.name).expect("none is unknown");
            book.last_wanted = Some(now);
            want.settle_group(book.rules.groups_by_tenant());
        }
        let obstacle = self.check(now, ticket, &wants).or_else(|| self.charge(now, &wants));
        let taken = match obstacle {
            None => Ok(self.issue(now, caller, wants)),
            Some(obstacle) => {
                let error = self.refuse(now, caller, &wants, obstacle);
                let waits = caller.filter(|_| error.is_refusal());
                let error =
                    waits.and_then(|caller| self.note_refusal(now, caller, &wants).err()).unwrap_or(error);
                if caller.is_none() || !error.is_refusal() {
                    self.give_up(&wants);
                }
                Err(error)
            }
        };
        self.handle_timeout(now);
        taken
    }

    /// Notes what the caller will wait for if its run ends here, unless that could never be granted.
    fn note_refusal(&mut self, now: Instant, caller: &Caller, wants: &[Quota]) -> Result<(), TakeError> {
        let tab = self.tabs.get(caller).filter(|tab| tab.repeats_a_quota(wants));
        let sums = tab.map(|tab| tab.with_earlier(wants));
        if let Some(sums) = &sums {
            if sums.len() > Quota::MAX_PER_TAKE {
                return Err(TakeError::TooMany { limit: Quota::MAX_PER_TAKE });
            }
            if let Some((want, reason)) = self.vet(now, sums) {
                let advice =
                    "a deferred run needs its earlier takes again, so use wait_for for the later ones";
                return Err(never(&want, format!("{reason}; {advice}")));
            }
        }
        let ticket = self.enrol(now, caller);
        self.waiter(ticket).refused = Some(sums.unwrap_or_else(|| wants.to_vec()));
        Ok(())
    }

    fn vet(&mut self, now: Instant, wants: &[Quota]) -> Option<(Quota, String)> {
        by_quota(wants).find_map(|same| self.books.get_mut(&same[0].name)?.vet(now, same))
    }

    /// Finds what, other than the policies' own last word, stands in the way.
    fn check(&mut self, now: Instant, ticket: Option<Ticket>, wants: &[Quota]) -> Option<Obstacle> {
        let mut waited_for = None;
        if let Some(ticket) = ticket
            && let waiter = self.waiter(ticket)
            && let Stage::Granted(at) | Stage::Late(at) = waiter.stage
        {
            waiter.patience = waiter.patience.max((now - at).saturating_mul(2)).min(MOST_PATIENCE);
            if let Some(never) =
                waiter.never.take().filter(|never| waiter.several_takes || wants.contains(&never.0))
            {
                return Some(Obstacle::Never(never.0, never.1));
            }
            waited_for = Some(waiter.wants.clone());
            if !waiter.keeps_rest_after(wants) {
                // It has changed its mind about these, and they must not stand in its own way.
                self.release(ticket, |held| {
                    wants.iter().any(|want| want.name == held.name)
                        && !wants.iter().any(|want| held.covers(want))
                });
            }
        }
        let waited_for = waited_for.as_deref().unwrap_or_default();
        let (mut newcomers, mut to_ask, mut to_fetch) = (Vec::new(), Vec::new(), None);
        for same in by_quota(wants) {
            let book = &self.books[&same[0].name];
            let its_turn = waited_for.iter().any(|old| old.name == same[0].name);
            let granted = same.iter().all(|want| waited_for.iter().any(|old| old.covers(want)));
            let leased = |want: &Quota| {
                let holds =
                    book.holds.iter().filter(|hold| Some(hold.ticket) == ticket && hold.want.covers(want));
                holds
                    .filter_map(Hold::lease)
                    .any(|lease| book.remote.iter().any(|remote| remote.honours(now, lease)))
            };
            match book.mode() {
                Mode::Store if granted && same.iter().all(leased) => continue,
                Mode::Store | Mode::Shut => to_fetch = Some(Gate::Full(same[0].name.clone())),
                Mode::Local | Mode::Share if granted => continue,
                Mode::Local | Mode::Share if book.holds.is_empty() => {}
                Mode::Local | Mode::Share => to_ask.extend_from_slice(same),
            }
            if !its_turn {
                newcomers.extend_from_slice(same);
            }
        }
        self.closed_gate(&newcomers).or(to_fetch).map(Obstacle::Gate).or_else(|| self.ask(now, None, &to_ask))
    }

    /// Charges the quotas that decide in this process, or none of them.
    fn charge(&mut self, now: Instant, wants: &[Quota]) -> Option<Obstacle> {
        let mut refusal = None;
        'quotas: for same in by_quota(wants) {
            let Some(book) = self.books.get_mut(&same[0].name).filter(|book| book.mode() != Mode::Store)
            else {
                continue;
            };
            book.local_judge().roll_back();
            for (index, want) in same.iter().enumerate() {
                let running = book.out.with(want, same[..index].iter());
                let answer = match wants.len() {
                    1 => book.local_judge().charge(now, want, running),
                    _ => book.local_judge().charge_on_trial(now, want, running),
                };
                if answer != Admission::Go {
                    refusal = Some((want.clone(), book.softened(now, answer)));
                    break 'quotas;
                }
            }
        }
        for same in by_quota(wants) {
            let Some(book) = self.books.get_mut(&same[0].name) else { continue };
            if refusal.is_some() { book.local_judge().roll_back() } else { book.local_judge().keep() }
        }
        refusal.map(|(want, answer)| self.obey(now, want, answer))
    }

    fn issue(&mut self, now: Instant, caller: Option<&Caller>, wants: Vec<Quota>) -> Pass {
        let ticket = caller.and_then(|caller| self.tickets.get(caller)).copied();
        if let Some(key @ Caller::Key(..)) = caller {
            let tab = self.tabs.entry(key.clone()).or_default();
            tab.add(&wants);
            let waiter = ticket.map(|ticket| &self.waiters[&ticket]).filter(|waiter| waiter.is_woken());
            tab.woken_for = tab.woken_for.take().or_else(|| waiter.map(|waiter| waiter.wants.clone()));
        }
        let waited = ticket.map_or(Duration::ZERO, |ticket| self.use_turn(now, ticket, &wants));
        let drawn = wants.into_iter().filter_map(|want| {
            let book = self.books.get_mut(&want.name)?;
            book.compare(now, &want, true);
            book.out.add(&want);
            book.last_grant = now;
            if want.cost > 0 {
                let is_leased = book.mode() == Mode::Store;
                let grant = book.history.record(now, Some(want.subject.clone()), want.cost.into(), is_leased);
                if let Some(granted) = &mut self.granted {
                    granted.push(Granted { quota: want.name.clone(), grant });
                }
            }
            book.counts.granted += 1;
            book.counts.cost += u64::from(want.cost);
            book.counts.waited_seconds += waited.as_secs_f64();
            Some((want, book.id, book.mode()))
        });
        Pass { at: now, drawn: drawn.collect() }
    }

    /// Uses up the waiter's holds and its turn at the quotas of `wants`, and says how long it waited.
    fn use_turn(&mut self, now: Instant, ticket: Ticket, wants: &[Quota]) -> Duration {
        let waiter = &self.waiters[&ticket];
        let is_named = |old: &Quota| wants.iter().any(|want| want.name == old.name);
        if !waiter.wants.iter().any(is_named) {
            return Duration::ZERO;
        }
        let (woken, keeps_rest) = (waiter.is_woken(), waiter.keeps_rest_after(wants));
        let left =
            waiter.wants.iter().filter_map(|old| match wants.iter().find(|want| want.same_budget(old)) {
                Some(want) => old.after(want).filter(|_| keeps_rest),
                None => (keeps_rest || !is_named(old)).then(|| old.clone()),
            });
        let left: Vec<_> = left.collect();
        let waited = now - waiter.since;
        for want in wants.iter().filter(|_| woken) {
            let Some(book) = self.books.get_mut(&want.name) else { continue };
            let Some(index) =
                book.holds.iter().position(|hold| hold.ticket == ticket && hold.want.covers(want))
            else {
                continue;
            };
            let held = &book.holds[index].want;
            let less_than_held = held.takes == 1 && want.cost < held.cost;
            book.spend_hold(now, index, want);
            for gate in Gate::around(want) {
                self.line.open_if(&gate, |closure| closure.on_use || (less_than_held && closure.on_release));
            }
            self.update_full(&want.name);
        }
        if woken && !left.is_empty() {
            self.release(ticket, |held| !left.contains(held));
            self.set_wants(ticket, left.into());
        } else {
            self.dismiss(ticket);
        }
        waited
    }

    fn refuse(
        &mut self,
        now: Instant,
        caller: Option<&Caller>,
        wants: &[Quota],
        obstacle: Obstacle,
    ) -> TakeError {
        let gate = match obstacle {
            Obstacle::Gate(gate) => gate,
            Obstacle::Never(want, reason) => return never(&want, reason),
        };
        if let Some((want, reason)) = self.vet(now, wants) {
            return never(&want, reason);
        }
        let stored = wants.iter().find(|want| self.books[&want.name].mode() == Mode::Store);
        if let (None, Some(want)) = (caller, stored) {
            return TakeError::NeedsWait { quota: want.name.to_string() };
        }
        let stopped =
            |want: &&Quota| Gate::around(want).contains(&gate) || Gate::Full(want.name.clone()) == gate;
        let want = wants.iter().find(stopped).unwrap_or(&wants[0]);
        if let Some(book) = self.books.get_mut(&want.name) {
            book.counts.refused += 1;
            // Any other refusal is the host's, and no policy's.
            if matches!(gate, Gate::Paused(..)) {
                book.compare(now, want, false);
            }
        }
        let retry_after = self.line.closure(&gate).and_then(|closure| closure.until).map(|until| until - now);
        TakeError::Refused { quota: want.name.to_string(), subject: want.subject.to_string(), retry_after }
    }
}

fn never(want: &Quota, reason: String) -> TakeError {
    TakeError::Never {
        quota: want.name.to_string(),
        subject: want.subject.to_string(),
        cost: want.cost,
        reason,
    }
}
