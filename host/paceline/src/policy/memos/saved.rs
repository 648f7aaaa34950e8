//! Memos on their way to and from a state file or a shared store.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::shelf::Owner;
use super::table::Memos;
use super::{Memo, ScopedMemos};
use crate::model::{About, Instant, Scope};
use crate::policy::Info;

/// One part of the memos of a guest, or of a chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedMemos(Vec<OfPolicy>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct OfPolicy {
    name: String,
    memo_format: u32,
    /// How many links before it in its chain have the same name.
    namesakes: usize,
    memos: Vec<(Scope, SmolStr, Memo)>,
}

impl SavedMemos {
    /// Drops the memos of scope `key` whose key is not wanted.
    pub fn retain_keys(&mut self, mut wanted: impl FnMut(&str) -> bool) {
        for policy in &mut self.0 {
            policy.memos.retain(|(scope, text, _)| *scope != Scope::Key || wanted(text));
        }
    }

    /// Those that have a memo of scope `key`.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.places().filter(|(scope, _)| *scope == Scope::Key).map(|(_, key)| key.as_str())
    }

    /// The scope of each memo, with the key or the group that it belongs to.
    pub(crate) fn places(&self) -> impl Iterator<Item = (Scope, &SmolStr)> {
        self.0.iter().flat_map(|policy| &policy.memos).map(|(scope, name, _)| (*scope, name))
    }

    /// Whether it holds no memo.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|policy| policy.memos.is_empty())
    }
}

impl Memos {
    pub fn save(&self, into: &mut SavedMemos, owner: (&Info, usize), now: Instant, part: usize) {
        let unexpired = self.in_part(part).filter(|(_, _, memo)| memo.until() > now);
        let memos: Vec<_> = unexpired.map(|(scope, text, memo)| (scope, text, memo.clone())).collect();
        if !memos.is_empty() {
            let (info, namesakes) = owner;
            into.0.push(OfPolicy {
                name: info.name.clone(),
                memo_format: info.memo_format,
                namesakes,
                memos,
            });
        }
    }

    /// Of two memos for one place, the one that lasts longer stays. It cannot see those that only a seat finds.
    pub fn restore(&mut self, saved: &SavedMemos, (info, namesakes): (&Info, usize)) {
        let own =
            |of: &&OfPolicy| of.namesakes == namesakes && info.shares_memos_with(&of.name, of.memo_format);
        for (scope, text, memo) in saved.0.iter().filter(own).flat_map(|of| &of.memos) {
            let mut size = self.size;
            size.add(memo);
            if size.fits(self.room)
                && self.get(*scope, text.into()).is_none_or(|held| held.until() <= memo.until())
            {
                self.set(*scope, text.into(), memo.clone());
            }
        }
    }

    pub fn of(&self, about: About<'_>, now: Instant) -> ScopedMemos {
        scoped(about).map(|(scope, owner)| self.get(scope, owner).filter(|memo| memo.until() > now).cloned())
    }

    pub fn replace(&mut self, about: About<'_>, memos: &ScopedMemos) {
        for ((scope, owner), memo) in scoped(about).into_iter().zip(memos) {
            match memo {
                Some(memo) => self.set(scope, owner, memo.clone()),
                None => self.remove(scope, owner),
            }
        }
    }
}

fn scoped(about: About<'_>) -> [(Scope, Owner<'_>); 3] {
    let key = Owner { name: about.key, seat: about.seat };
    [(Scope::Key, key), (Scope::Group, about.group.into()), (Scope::All, about.group.into())]
}
