//! The memos of one scope, by key or by group, swept a page at a time.
//!
//! A search by name is a wait for main memory. So a memo that is written for a key with a seat is found
//! through the seat, and its name is indexed only if it outlives that.

use smol_str::SmolStr;

use super::{MEMO_PARTS, Memo};
use crate::model::Instant;
use crate::table::{Id, Named, PAGE, Table};

const NO_ENTRY: Id = Id::MAX;

type Entry = (SmolStr, Memo);

impl Named for Entry {
    fn name(&self) -> &str {
        &self.0
    }
}

/// The key or the group that a memo belongs to.
#[derive(Clone, Copy)]
pub(super) struct Owner<'a> {
    pub name: &'a SmolStr,
    pub seat: Option<Id>,
}

impl<'a> From<&'a SmolStr> for Owner<'a> {
    fn from(name: &'a SmolStr) -> Self {
        Self { name, seat: None }
    }
}

#[derive(Default)]
pub(super) struct Shelf {
    entries: Table<Entry>,
    /// The entry that was written for each seat. It may since have gone, and its id be another's. In pages,
    /// so that the first memo of the millionth seat fills one and not a thousand.
    by_seat: Vec<Option<Box<[Id; PAGE]>>>,
    /// For each page of `entries`, a time before which none of its memos expires.
    expiries: Vec<Instant>,
}

impl Shelf {
    #[inline]
    pub fn prefetch(&self, seat: Id) {
        self.written_for(seat).inspect(|&id| self.entries.prefetch(id));
    }

    #[inline]
    pub fn get(&self, owner: Owner<'_>) -> Option<&Memo> {
        self.find(owner).map(|id| &self.entries[id].1)
    }

    /// Gives the memo that it replaces.
    #[inline]
    pub fn set(&mut self, owner: Owner<'_>, memo: Memo) -> Option<Memo> {
        let until = memo.until();
        let (id, old) = match self.find(owner) {
            Some(id) => (id, Some(std::mem::replace(&mut self.entries[id].1, memo))),
            None => (self.add(owner, memo), None),
        };
        match self.expiries.get_mut(id as usize / PAGE) {
            Some(expiry) => *expiry = until.min(*expiry),
            None => self.expiries.push(until),
        }
        old
    }

    pub fn remove(&mut self, owner: Owner<'_>) -> Option<Memo> {
        self.find(owner).map(|id| self.take(id))
    }

    pub fn vacate(&mut self, seat: Id, name: &str) {
        if let Some(id) = self.seated(seat, name) {
            self.note(seat, NO_ENTRY);
            self.entries.index_name(id);
        }
    }

    /// No memo expires before this.
    pub fn expiry(&self) -> Instant {
        self.expiries.iter().copied().min().unwrap_or(Instant::MAX)
    }

    /// Takes out all that has expired by `now`, from at most so many `pages` of those that were due `by` then.
    pub fn sweep(&mut self, by: Instant, now: Instant, pages: usize, mut drop_memo: impl FnMut(Memo)) {
        let due: Vec<_> =
            (0..self.expiries.len()).filter(|&page| self.expiries[page] <= by).take(pages).collect();
        for page in due {
            let (mut expired, expiry) = (Vec::new(), &mut self.expiries[page]);
            *expiry = Instant::MAX;
            for (id, (text, memo)) in self.entries.page(page) {
                if memo.until() > now {
                    *expiry = memo.until().min(*expiry);
                } else {
                    self.entries.prefetch_search(text);
                    expired.push(id);
                }
            }
            expired.into_iter().for_each(|id| drop_memo(self.take(id)));
        }
        self.expiries.truncate(self.entries.id_bound() / PAGE);
    }

    pub fn in_part(&self, part: usize) -> impl Iterator<Item = &Entry> {
        let pages = (part..self.expiries.len()).step_by(MEMO_PARTS);
        pages.flat_map(|page| self.entries.page(page)).map(|(_, entry)| entry)
    }

    #[inline]
    fn find(&self, Owner { name, seat }: Owner<'_>) -> Option<Id> {
        seat.and_then(|seat| self.seated(seat, name)).or_else(|| self.entries.find(name))
    }

    #[inline]
    fn seated(&self, seat: Id, name: &str) -> Option<Id> {
        let id = self.written_for(seat)?;
        self.entries.get(id).is_some_and(|entry| entry.0 == name).then_some(id)
    }

    #[inline]
    fn add(&mut self, Owner { name, seat }: Owner<'_>, memo: Memo) -> Id {
        let id = self.entries.insert_unindexed((name.clone(), memo));
        match seat {
            Some(seat) => self.note(seat, id),
            None => self.entries.index_name(id),
        }
        id
    }

    #[inline]
    fn written_for(&self, seat: Id) -> Option<Id> {
        Some(self.by_seat.get(seat as usize / PAGE)?.as_ref()?[seat as usize % PAGE])
    }

    #[inline]
    fn note(&mut self, seat: Id, id: Id) {
        let page = seat as usize / PAGE;
        self.by_seat.resize(self.by_seat.len().max(page + 1), None);
        self.by_seat[page].get_or_insert_with(|| Box::new([NO_ENTRY; PAGE]))[seat as usize % PAGE] = id;
    }

    fn take(&mut self, id: Id) -> Memo {
        let (_, memo) = self.entries.remove(id);
        if self.entries.len() == 0 {
            self.by_seat = Vec::new();
        }
        memo
    }
}
