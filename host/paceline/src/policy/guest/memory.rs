//! What outlives a guest: its memos, and a balancer's places.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Guest;
use crate::model::{About, Instant};
use crate::policy::memos::{Memos, SavedMemos, ScopedMemos};
use crate::table::Id;

impl Guest {
    /// Takes over from `old`: its memos and a balancer's places, if the name and the memo format match.
    pub fn inherit(&mut self, old: &mut Self) {
        self.latest = old.latest;
        self.active.frame_mut().random = old.active.frame().random.clone();
        if !self.shares_memos_with(old) {
            return;
        }
        let places = self.places_from(old);
        self.memos_mut().trade(old.memos_mut());
        // A pool starts its policy anew at each change of members.
        if self.policy() == old.policy() {
            self.stats = old.stats.clone();
            self.reported = old.reported.clone();
        }
        if let Some(places) = places {
            let now = self.latest;
            if self.call(None, now, |instance| instance.resume(now, places)).is_ok() {
                self.commit();
            }
        }
    }

    pub(in crate::policy) fn shares_memos_with(&self, other: &Self) -> bool {
        self.info.shares_memos_with(&other.info.name, other.info.memo_format)
    }

    fn places_from(&self, old: &mut Self) -> Option<Vec<Option<i64>>> {
        if self.recipe.members.is_empty() || old.recipe.members.is_empty() {
            return None;
        }
        let now = old.latest;
        let places =
            old.call(None, now, |instance| instance.places(now)).ok().filter(|places| !places.is_empty())?;
        let by_name: HashMap<_, _> =
            old.recipe.members.iter().map(|member| &member.name).zip(places).collect();
        Some(self.recipe.members.iter().map(|member| by_name.get(&member.name).copied()).collect())
    }

    /// A question about the key in this seat is likely to come soon.
    #[inline]
    pub fn foresee(&self, seat: Id) {
        self.memos().prefetch(seat);
    }

    /// Makes the key's memo one that its name finds, and not its [`About::seat`].
    pub fn vacate(&mut self, seat: Id, key: &str) {
        self.memos_mut().vacate(seat, key);
    }

    /// Drops the memo of scope `key` of the key in this seat.
    #[inline]
    pub(crate) fn forget_key(&mut self, seat: Id, key: &SmolStr) {
        self.memos_mut().forget_key(seat, key);
    }

    /// When [`Guest::sweep`] next has work.
    #[inline]
    pub fn next_sweep(&self) -> Option<Instant> {
        self.memos().next_sweep()
    }

    /// Frees some expired memos. Call it again while [`Guest::next_sweep`] has come.
    pub fn sweep(&mut self, now: Instant) {
        self.memos_mut().sweep(now);
    }

    /// One of [`MEMO_PARTS`](crate::policy::memos::MEMO_PARTS) parts of the unexpired memos.
    pub fn save_memos(&self, now: Instant, part: usize) -> SavedMemos {
        let mut saved = SavedMemos::default();
        self.save_as(0, &mut saved, now, part);
        saved
    }

    /// Adds the memos that a policy with the same name and memo format saved.
    pub fn restore_memos(&mut self, saved: &SavedMemos) {
        self.restore_as(0, saved);
    }

    /// `namesakes` counts the earlier links of its chain that have its name.
    pub(in crate::policy) fn save_as(
        &self,
        namesakes: usize,
        into: &mut SavedMemos,
        now: Instant,
        part: usize,
    ) {
        self.memos().save(into, (&self.info, namesakes), now, part);
    }

    pub(in crate::policy) fn restore_as(&mut self, namesakes: usize, saved: &SavedMemos) {
        self.active.frame_mut().memos.restore(saved, (&self.info, namesakes));
    }

    /// The committed memos that a decision about `about` would see.
    pub fn memos_of(&self, about: About<'_>, now: Instant) -> ScopedMemos {
        self.memos().of(about, now)
    }

    /// Replaces or removes each of those memos.
    pub fn set_memos_of(&mut self, about: About<'_>, memos: &ScopedMemos) {
        self.memos_mut().replace(about, memos);
    }

    #[inline]
    fn memos(&self) -> &Memos {
        &self.active.frame().memos
    }

    fn memos_mut(&mut self) -> &mut Memos {
        &mut self.active.frame_mut().memos
    }
}
