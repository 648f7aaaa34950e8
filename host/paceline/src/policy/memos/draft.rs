//! The memos that a call has written, until its answer is accepted.

use smol_str::SmolStr;

use super::shelf::Owner;
use super::table::Memos;
use super::{Memo, ScopedMemos};
use crate::model::{About, Instant, Scope};
use crate::table::Id;

const SCOPES: [Scope; 3] = [Scope::Key, Scope::Group, Scope::All];

pub(in crate::policy) struct Draft {
    pub now: Instant,
    /// False in setup and for a balancer, where only scope `all` has memos.
    keyed: bool,
    /// By scope. The last is always empty.
    texts: [SmolStr; 3],
    seat: Option<Id>,
    writes: ScopedMemos,
    dirty: bool,
}

impl Default for Draft {
    fn default() -> Self {
        let (texts, writes) = Default::default();
        Self { now: Instant::MIN, keyed: false, texts, seat: None, writes, dirty: false }
    }
}

impl Draft {
    #[inline]
    pub fn begin(&mut self, about: Option<About<'_>>, now: Instant) {
        self.discard();
        self.now = now;
        if let Some(about) = about {
            self.texts[0].clone_from(about.key);
            self.texts[1].clone_from(about.group);
        } else if self.keyed {
            self.texts = Default::default();
        }
        self.keyed = about.is_some();
        self.seat = about.and_then(|about| about.seat);
    }

    pub fn key(&self) -> &str {
        &self.texts[Scope::Key as usize]
    }

    pub fn group(&self) -> &str {
        &self.texts[Scope::Group as usize]
    }

    #[inline]
    pub fn recall<'a>(&'a self, scope: Scope, memos: &'a Memos) -> Option<&'a Memo> {
        let now = self.now;
        let memo = match self.writes[scope as usize] {
            Some(_) => self.writes[scope as usize].as_ref(),
            None if self.has_memos(scope) => memos.get(scope, self.owner(scope)),
            None => None,
        };
        memo.filter(|memo| memo.until() > now)
    }

    #[inline]
    pub fn remember(&mut self, scope: Scope, memo: Memo) {
        if self.has_memos(scope) {
            self.writes[scope as usize] = Some(memo);
            self.dirty = true;
        }
    }

    /// Whether `memos` has room for the writes.
    #[inline]
    pub fn fits(&self, memos: &Memos) -> bool {
        if !self.dirty {
            return true;
        }
        let mut size = memos.size;
        self.writes[..2]
            .iter()
            .flatten()
            .filter(|memo| memo.until() > self.now)
            .for_each(|memo| size.add(memo));
        if size.fits(memos.room) {
            return true;
        }
        for scope in SCOPES.into_iter().take(2).filter(|&scope| self.writes[scope as usize].is_some()) {
            if let Some(replaced) = memos.get(scope, self.owner(scope)) {
                size.remove(replaced);
            }
        }
        // Memos inherited from under a higher limit may stay as large as they are.
        let (room, held) = (memos.room, memos.size);
        size.memos <= room.memos.max(held.memos) && size.bytes <= room.bytes.max(held.bytes)
    }

    #[inline]
    pub fn commit(&mut self, memos: &mut Memos) {
        if !std::mem::take(&mut self.dirty) {
            return;
        }
        let now = self.now;
        for scope in SCOPES {
            match self.writes[scope as usize].take() {
                Some(memo) if memo.until() > now => memos.set(scope, self.owner(scope), memo),
                Some(_) => memos.remove(scope, self.owner(scope)),
                None => {}
            }
        }
    }

    #[inline]
    pub fn discard(&mut self) {
        if std::mem::take(&mut self.dirty) {
            self.writes = Default::default();
        }
    }

    #[inline]
    fn owner(&self, scope: Scope) -> Owner<'_> {
        Owner { name: &self.texts[scope as usize], seat: self.seat.filter(|_| scope == Scope::Key) }
    }

    fn has_memos(&self, scope: Scope) -> bool {
        self.keyed || scope == Scope::All
    }
}
