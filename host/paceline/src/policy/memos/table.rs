//! One policy's memos in all scopes, and how much room they take.

use std::time::Duration;

use smol_str::SmolStr;

use super::Memo;
use super::shelf::{Owner, Shelf};
use crate::model::{Instant, Scope};
use crate::policy::Limits;
use crate::table::Id;

/// The least time from the end of one round of sweeps to the next.
const REST: Duration = Duration::from_secs(2);
/// The most pages of each shelf in one sweep.
const SWEEP_BATCH: usize = 2;

/// A number of memos and their [`Memo::extra_bytes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub memos: usize,
    pub bytes: usize,
}

impl Size {
    pub fn add(&mut self, memo: &Memo) {
        self.memos += 1;
        self.bytes += memo.extra_bytes();
    }

    pub fn remove(&mut self, memo: &Memo) {
        self.memos -= 1;
        self.bytes -= memo.extra_bytes();
    }

    pub fn fits(self, room: Self) -> bool {
        self.memos <= room.memos && self.bytes <= room.bytes
    }
}

pub(in crate::policy) struct Memos {
    /// Scope `all` has one memo, which is neither counted nor swept.
    all: Option<Memo>,
    /// For the scopes `key` and `group`.
    shelves: Box<[Shelf; 2]>,
    pub(super) size: Size,
    pub(super) room: Size,
    /// No memo on the shelves expires before this.
    expiry: Instant,
    rests_until: Instant,
}

impl Memos {
    pub fn new(limits: &Limits) -> Self {
        Self {
            all: None,
            shelves: Box::default(),
            size: Size::default(),
            room: Size { memos: limits.memos.get() as usize, bytes: limits.all_memo_bytes() },
            expiry: Instant::MAX,
            rests_until: Instant::MIN,
        }
    }

    /// Exchanges the memos, and leaves each side its limits.
    pub fn trade(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        std::mem::swap(&mut self.room, &mut other.room);
    }

    #[inline]
    pub fn prefetch(&self, seat: Id) {
        self.shelves[Scope::Key as usize].prefetch(seat);
    }

    pub fn vacate(&mut self, seat: Id, key: &str) {
        self.shelves[Scope::Key as usize].vacate(seat, key);
    }

    #[inline]
    pub fn forget_key(&mut self, seat: Id, name: &SmolStr) {
        // A restore can leave an older memo under the name, beside the one that the seat finds.
        while self.size.memos > 0
            && let Some(old) = self.shelves[Scope::Key as usize].remove(Owner { name, seat: Some(seat) })
        {
            self.size.remove(&old);
        }
    }

    /// It may have expired. Scope `all` ignores the owner, here and below.
    #[inline]
    pub(super) fn get(&self, scope: Scope, owner: Owner<'_>) -> Option<&Memo> {
        match self.shelves.get(scope as usize) {
            Some(shelf) => shelf.get(owner),
            None => self.all.as_ref(),
        }
    }

    /// The caller has checked that there is room.
    #[inline]
    pub(super) fn set(&mut self, scope: Scope, owner: Owner<'_>, memo: Memo) {
        let Some(shelf) = self.shelves.get_mut(scope as usize) else { return self.all = Some(memo) };
        self.size.add(&memo);
        self.expiry = self.expiry.min(memo.until());
        shelf.set(owner, memo).inspect(|old| self.size.remove(old));
    }

    pub(super) fn remove(&mut self, scope: Scope, owner: Owner<'_>) {
        let Some(shelf) = self.shelves.get_mut(scope as usize) else { return self.all = None };
        shelf.remove(owner).inspect(|old| self.size.remove(old));
    }

    #[inline]
    pub fn next_sweep(&self) -> Option<Instant> {
        (self.size.memos > 0 && self.expiry != Instant::MAX).then_some(self.expiry.max(self.rests_until))
    }

    pub fn sweep(&mut self, now: Instant) {
        if self.next_sweep().is_none_or(|due| due > now) {
            return;
        }
        // A round takes only what had expired when it began, or under steady load it would never end.
        if self.shelves.iter().all(|shelf| shelf.expiry() > self.rests_until) {
            self.rests_until = now;
        }
        for shelf in self.shelves.iter_mut() {
            shelf.sweep(self.rests_until, now, SWEEP_BATCH, |old| self.size.remove(&old));
        }
        self.expiry = self.shelves.iter().map(Shelf::expiry).min().unwrap_or(Instant::MAX);
        if self.expiry > self.rests_until {
            self.rests_until = now + REST;
        }
    }

    /// A memo stays in one part for as long as it is kept, expired or not.
    pub(super) fn in_part(&self, part: usize) -> impl Iterator<Item = (Scope, SmolStr, &Memo)> {
        let all =
            self.all.iter().filter(move |_| part == 0).map(|memo| (Scope::All, SmolStr::default(), memo));
        let shelves = [Scope::Key, Scope::Group].into_iter().zip(self.shelves.iter());
        all.chain(shelves.flat_map(move |(scope, shelf)| {
            shelf.in_part(part).map(move |(text, memo)| (scope, text.clone(), memo))
        }))
    }
}
