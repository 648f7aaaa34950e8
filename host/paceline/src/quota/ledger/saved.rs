//! Takes quotas out of the ledger and puts them back: over a restart, and while no policy file names them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use smol_str::SmolStr;

use super::Ledger;
use crate::model::{Instant, Scope};
use crate::policy::{MEMO_PARTS, SavedMemos};
use crate::quota::book::Book;
use crate::quota::history::History;
use crate::quota::out::Running;
use crate::quota::replay::subject_in;
use crate::quota::saved::{SavedJudge, SavedQuota, SavedQuotas};

/// How long a quota that no policy file names is remembered, and how many such there may be.
const KEEP_UNDEFINED: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_UNDEFINED: usize = 1024;

/// Whose saved quotas are restored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// This process's forerunner's, whose calls add to its own.
    OwnPast,
    /// Another replica's, which had a budget of its own. Of the two, the more spent holds.
    Replica,
}

/// A save under way, in steps that are short enough to hold the lock for.
#[derive(Default)]
pub struct Saving {
    quotas: BTreeMap<SmolStr, SavedQuota>,
    /// The quota in hand, and its next part.
    current: Option<(SmolStr, usize)>,
    undefined: BTreeMap<SmolStr, Arc<SavedQuota>>,
}

impl Saving {
    /// False when there is no more to do.
    pub fn step(&mut self, ledger: &mut Ledger, now: Instant) -> bool {
        if let Some((name, part @ ..MEMO_PARTS)) = &mut self.current
            && let (Some(book), Some(saved)) = (ledger.books.get_mut(name), self.quotas.get_mut(name))
        {
            book.save_memos(saved, now, *part);
            *part += 1;
            return true;
        }
        let after = self.current.take().map_or(Unbounded, |(name, _)| Excluded(name));
        let next = ledger.books.range_mut((after.clone(), Unbounded)).next();
        // At both ends, so that a quota which is dropped or defined meanwhile is found in one place or the other.
        if after == Unbounded || next.is_none() {
            let unexpired = ledger.undefined.iter().filter(|(_, saved)| saved.forget_at > Some(now));
            self.undefined.extend(unexpired.map(|(name, saved)| (name.clone(), saved.clone())));
        }
        let Some((name, book)) = next else { return false };
        self.undefined.remove(name);
        self.quotas.insert(name.clone(), book.begin_save());
        self.current = Some((name.clone(), 0));
        true
    }

    pub fn finish(mut self, now: Instant, wall: SystemTime) -> SavedQuotas {
        self.quotas
            .extend(self.undefined.into_iter().map(|(name, saved)| (name, Arc::unwrap_or_clone(saved))));
        self.quotas.retain(|_, saved| !saved.is_empty());
        SavedQuotas::new(now, wall, self.quotas)
    }
}

impl Ledger {
    /// Saves in one go.
    pub fn save(&mut self, now: Instant, wall: SystemTime) -> SavedQuotas {
        let mut saving = Saving::default();
        while saving.step(self, now) {}
        saving.finish(now, wall)
    }

    /// Adds what was saved to what it has. A quota that has not been used resumes at the saved instant plus the
    /// wall time that has passed, if positive. One that does not exist is remembered until it does.
    pub fn restore(&mut self, now: Instant, wall: SystemTime, saved: &SavedQuotas) {
        self.restore_from(Source::OwnPast, now, wall, saved);
    }

    pub(crate) fn restore_from(
        &mut self,
        source: Source,
        now: Instant,
        wall: SystemTime,
        saved: &SavedQuotas,
    ) {
        for (name, saved) in saved.on_timeline(now, wall) {
            match self.books.get_mut(&name) {
                Some(book) => book.restore(source, now, &saved),
                None => self.remember(now, name, saved),
            }
        }
    }

    /// Keeps what a quota has used, now that no policy file names it.
    pub(super) fn retire(&mut self, now: Instant, name: SmolStr, mut book: Book) {
        let mut saved = book.begin_save();
        for part in 0..MEMO_PARTS {
            book.save_memos(&mut saved, now, part);
        }
        self.remember(now, name, saved);
    }

    fn remember(&mut self, now: Instant, name: SmolStr, mut saved: SavedQuota) {
        self.undefined.retain(|_, saved| saved.forget_at > Some(now));
        let is_stale =
            self.undefined.get(&name).is_some_and(|held| held.history.last() > saved.history.last());
        if saved.is_empty() || is_stale {
            return;
        }
        saved.forget_at.get_or_insert(now + KEEP_UNDEFINED);
        self.undefined.insert(name, Arc::new(saved));
        if self.undefined.len() > MAX_UNDEFINED {
            let oldest = self.undefined.iter().min_by_key(|(_, saved)| saved.forget_at);
            let oldest = oldest.map(|(name, _)| name.clone()).unwrap_or_default();
            self.undefined.remove(&oldest);
        }
    }
}

impl Book {
    /// The history comes before the memos, so that a grant between the two is counted twice rather than never.
    fn begin_save(&mut self) -> SavedQuota {
        let mut judges = self.rules.judges().map(|judge| {
            judge.map(|judge| SavedJudge {
                anchor: judge.anchor(),
                links: judge.link_ids().into(),
                parts: Vec::new(),
            })
        });
        judges[0].take_if(|_| self.remote.is_some());
        SavedQuota { judges, history: self.history.clone(), uncharged: 0, forget_at: None }
    }

    fn save_memos(&mut self, saved: &mut SavedQuota, now: Instant, part: usize) {
        for (judge, saved) in self.rules.judges().into_iter().zip(&mut saved.judges) {
            let (Some(judge), Some(saved)) = (judge, saved) else { continue };
            let now = judge.time(now);
            saved
                .parts
                .extend(Some(judge.chain_mut().save_memos(now, part)).filter(|memos| !memos.is_empty()));
        }
    }

    /// Of two memos for one place, the longer-lived stays. `saved` is on this ledger's timeline.
    pub(super) fn restore(&mut self, source: Source, now: Instant, saved: &SavedQuota) {
        let is_untouched = !std::mem::replace(&mut self.restored, true) && self.counts.granted == 0;
        // Then neither the memos here nor those that were saved count all the calls.
        let has_diverged = self.counts.granted > 0 && self.history.lacks_some_of(&saved.history);
        let since = self.history.last().filter(|_| source == Source::Replica);
        let adopted = self.history.adopt(&saved.history, since);
        let stored = usize::from(self.remote.is_some());
        for (judge, saved) in self.rules.judges().into_iter().zip(&saved.judges).skip(stored) {
            let (Some(judge), Some(saved)) = (judge, saved) else { continue };
            if is_untouched {
                judge.set_time(saved.anchor.0, saved.anchor.1);
            }
            saved.parts.iter().for_each(|part| judge.chain_mut().restore_memos(part));
        }

        let grants = saved.history.grants();
        let uncharged = &grants[grants.len() - saved.uncharged.min(adopted)..];
        let has_local_memos = self.remote.is_none() || self.rules.fallback.is_some();
        for grant in uncharged.iter().filter(|grant| has_local_memos && !grant.is_leased) {
            if let Some(want) = grant.want() {
                self.local_judge().impose(grant.at, &want, Running::default());
            }
        }
        let [known, known_to_share, _] =
            saved.judges.each_ref().map(|judge| judge.as_ref().map(|judge| &judge.links[..]));
        self.catch_up(now, known.unwrap_or_default(), known_to_share.unwrap_or_default());
        if has_diverged && self.remote.is_none() {
            let links = self.rules.judge.links_other_than(&[]);
            for history in [&self.history, &saved.history] {
                self.rules.judge.replay(now, &links, &history.usage());
            }
        }
        if let Some(judge) = saved.judges[0].as_ref().filter(|judge| judge.links.is_empty() && is_untouched) {
            self.infer_history(now, &judge.parts);
        }
    }

    /// Format 1 has memos but no history. The units that they hold against each place are recorded as granted now.
    fn infer_history(&mut self, now: Instant, parts: &[SavedMemos]) {
        let judge = &mut self.rules.judge;
        if self.remote.is_some() {
            parts.iter().for_each(|part| judge.chain_mut().restore_memos(part));
        }
        // Narrowest first, since a subject's units count for the whole quota too.
        let (places, mut recorded) = (BTreeSet::from_iter(parts.iter().flat_map(SavedMemos::places)), 0);
        for (scope, name) in places {
            let used = judge.units_used(now, scope, name);
            let (subject, units) = match scope {
                Scope::All => (None, used.saturating_sub(recorded)),
                _ => (Some(subject_in(scope, name)), used),
            };
            if units > 0 {
                self.history.record(now, subject, units, false);
                recorded += units;
            }
        }
    }

    /// Charges the history to the links in this process that are new, being neither `known` nor `known_to_share`.
    /// Those of a store are charged place by place, as each is next read.
    pub(super) fn catch_up(&mut self, now: Instant, known: &[u64], known_to_share: &[u64]) {
        let (judge, known, usage): (_, _, fn(&History) -> _) = match (&self.remote, &mut self.rules.fallback)
        {
            (None, _) => (&mut self.rules.judge, known, History::usage),
            (Some(_), Some(share)) => (share, known_to_share, History::unleased_usage),
            (Some(_), None) => return,
        };
        let links = judge.links_other_than(known);
        if !links.is_empty() {
            judge.replay(now, &links, &usage(&self.history));
        }
    }
}
