//! The ledger's side of an exchange with a store.

use smol_str::SmolStr;

use super::serve::Obstacle;
use super::{Ledger, Stage};
use crate::config::StoreUrl;
use crate::model::{Admission, Instant};
use crate::quota::Quota;
use crate::quota::book::{Backing, Book, Hold};
use crate::quota::line::Ticket;
use crate::quota::store::{Answer, Batch, Decided, RemoteId};

impl Ledger {
    /// The quotas that have a store.
    pub(in crate::quota) fn stores(&self) -> impl Iterator<Item = (RemoteId, &SmolStr, &StoreUrl)> {
        self.books
            .iter()
            .filter_map(|(name, book)| Some((book.remote.as_ref()?.id, name, book.rules.store.as_ref()?)))
    }

    /// The quota `name`, unless it has gone or has another store by now.
    pub(in crate::quota) fn stored_book(&mut self, name: &str, id: RemoteId) -> Option<&mut Book> {
        self.books.get_mut(name).filter(|book| book.remote.as_ref().is_some_and(|remote| remote.id == id))
    }

    /// Takes in what a committed exchange decided, or why there was none.
    pub(in crate::quota) fn end_exchange(
        &mut self,
        now: Instant,
        (name, id): (&SmolStr, RemoteId),
        batch: Batch,
        result: Result<Decided, String>,
    ) {
        let Some(book) = self.stored_book(name, id) else { return };
        let (mode, mut has_seen_grants) = (book.mode(), false);
        let Some(remote) = &mut book.remote else { return };
        let (answers, overruled) = match result {
            Ok(decided) => {
                remote.succeeded(name, &decided);
                if book.history.seen.as_ref().is_none_or(|seen| !seen.is_of_same_commit(&decided.seen)) {
                    has_seen_grants =
                        book.history.seen.as_ref().is_none_or(|seen| !seen.has_same_grants(&decided.seen));
                    book.history.seen = Some(decided.seen);
                }
                for hold in &mut book.holds {
                    if let Backing::Leased(lease) = &mut hold.backing
                        && let Some(renewed) = decided.renewed.iter().find(|renewed| renewed.id == lease.id)
                    {
                        *lease = *renewed;
                    }
                }
                (decided.answers, decided.overruled)
            }
            Err(problem) => {
                remote.failed(now, name, batch, problem);
                Default::default()
            }
        };
        if !answers.is_empty() {
            book.note_leased(
                answers.iter().filter(|(.., answer)| matches!(answer, Answer::Leased(_))).count(),
            );
        }
        let is_overruled = |hold: &&Hold| hold.lease().is_some_and(|lease| overruled.contains(&lease.id));
        let losers: Vec<_> = book.holds.iter().filter(is_overruled).map(|hold| hold.ticket).collect();
        if book.mode() != mode {
            self.drop_holds(name);
            self.line.open_quota(name);
        }
        losers.into_iter().for_each(|ticket| self.take_back(ticket));
        for (ticket, want, answer) in answers {
            self.accept(now, ticket, want, answer);
        }
        self.has_seen_grants |= has_seen_grants;
        self.update_full(name);
        self.handle_timeout(now);
    }

    fn accept(&mut self, now: Instant, ticket: Ticket, want: Quota, answer: Answer) {
        let Some(book) = self.books.get_mut(&want.name) else { return };
        let mut holds = book.holds.iter_mut();
        let asked =
            holds.find(|hold| hold.ticket == ticket && hold.want == want && hold.backing == Backing::Asked);
        let refusal = match (asked, answer) {
            (Some(hold), Answer::Leased(lease)) => {
                hold.backing = Backing::Leased(lease);
                return self.fetch_next(now, ticket);
            }
            // The waiter left while the store was asked.
            (None, Answer::Leased(lease)) => {
                return book.remote.iter_mut().for_each(|remote| remote.give_back(lease));
            }
            (None, _) => return,
            (Some(_), Answer::Wait(pause)) => Admission::Wait(pause),
            (Some(_), Answer::Never(reason)) => Admission::Never(reason),
        };
        self.release(ticket, |_| true);
        if self.drop_if_stuck(ticket, &want, &refusal) {
            return self.join_line(ticket);
        }
        match self.obey(now, want, refusal) {
            Obstacle::Gate(gate) => {
                self.set_stage(ticket, Stage::InLine);
                self.park(ticket, &gate);
            }
            Obstacle::Never(want, reason) => self.wake_with_error(now, ticket, want, reason),
        }
    }
}
