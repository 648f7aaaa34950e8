//! The memos of one scope, by key or by group, swept a page at a time.

use smol_str::SmolStr;

use super::{MEMO_PARTS, Memo};
use crate::model::Instant;
use crate::table::{Named, PAGE, Table};

type Entry = (SmolStr, Memo);

impl Named for Entry {
    fn name(&self) -> &str {
        &self.0
    }
}

#[derive(Default)]
pub(in crate::policy) struct Shelf {
    entries: Table<Entry>,
    /// For each page of `entries`, a time before which none of its memos expires.
    expiries: Vec<Instant>,
}

impl Shelf {
    /// The first of two steps that bring a memo into the cache.
    #[inline]
    pub fn prefetch_search(&self, text: &str) {
        self.entries.prefetch_search(text);
    }

    /// The second step.
    #[inline]
    pub fn prefetch(&self, text: &str) {
        self.entries.prefetch_named(text);
    }

    #[inline]
    pub(super) fn get(&self, text: &str) -> Option<&Memo> {
        self.entries.find(text).map(|id| &self.entries[id].1)
    }

    /// Gives the memo that it replaces.
    #[inline]
    pub(super) fn set(&mut self, text: &SmolStr, memo: Memo) -> Option<Memo> {
        let until = memo.until();
        let (id, old) = match self.entries.search(text) {
            Ok(id) => (id, Some(std::mem::replace(&mut self.entries[id].1, memo))),
            Err(vacancy) => (self.entries.insert(vacancy, (text.clone(), memo)), None),
        };
        match self.expiries.get_mut(id as usize / PAGE) {
            Some(expiry) => *expiry = until.min(*expiry),
            None => self.expiries.push(until),
        }
        old
    }

    pub(super) fn remove(&mut self, text: &str) -> Option<Memo> {
        self.entries.find(text).map(|id| self.entries.remove(id).1)
    }

    /// No memo expires before this.
    pub(super) fn expiry(&self) -> Instant {
        self.expiries.iter().copied().min().unwrap_or(Instant::MAX)
    }

    /// Takes out all that has expired by `now`, from at most so many `pages` of those that were due `by` then.
    pub(super) fn sweep(&mut self, by: Instant, now: Instant, pages: usize, mut take: impl FnMut(Memo)) {
        let due = self.expiries.iter_mut().enumerate().filter(|(_, expiry)| **expiry <= by);
        for (page, expiry) in due.take(pages) {
            let mut expired = Vec::new();
            *expiry = Instant::MAX;
            for (id, (text, memo)) in self.entries.page(page) {
                if memo.until() > now {
                    *expiry = memo.until().min(*expiry);
                } else {
                    self.entries.prefetch_search(text);
                    expired.push(id);
                }
            }
            expired.into_iter().for_each(|id| take(self.entries.remove(id).1));
        }
        self.expiries.truncate(self.entries.id_bound() / PAGE);
    }

    pub(super) fn in_part(&self, part: usize) -> impl Iterator<Item = &Entry> {
        let pages = (part..self.expiries.len()).step_by(MEMO_PARTS);
        pages.flat_map(|page| self.entries.page(page)).map(|(_, entry)| entry)
    }
}
