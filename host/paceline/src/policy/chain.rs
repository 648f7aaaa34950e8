//! Limit or quota policies that must all say go.

use super::bindings::context::GroupUse;
use super::error::PolicyError;
use super::fault::Fault;
use super::guest::Guest;
use super::host::Host;
use super::memos::SavedMemos;
use super::slot::Slot;
use super::source::Policy;
use crate::model::{About, Admission, FinishedRun, Instant, Start};

/// Limit or quota policies that must all say go, or none is charged. An empty chain admits everything.
pub struct Chain {
    links: Vec<Guest>,
}

impl Chain {
    /// Starts each policy, as [`Guest::start`] does.
    pub fn start(policies: &[Policy], slot: Slot, host: &Host) -> Result<Self, PolicyError> {
        let start = |(policy, place): (_, u64)| {
            Guest::start(policy, slot, &Host { seed: host.seed ^ (place << 32), ..host.clone() })
        };
        Ok(Self { links: policies.iter().zip(0..).map(start).collect::<Result<_, _>>()? })
    }

    /// Whether starting `policies` on `host` would give the same chain.
    pub fn runs(&self, policies: &[Policy], host: &Host) -> bool {
        self.links.len() == policies.len()
            && self.links.iter().zip(policies).all(|(link, policy)| link.runs(policy, host))
    }

    /// Its guests, in order.
    pub fn links(&self) -> &[Guest] {
        &self.links
    }

    /// Its guests, in order.
    pub fn links_mut(&mut self) -> &mut [Guest] {
        &mut self.links
    }

    /// Whether a link tells tenants apart by their groups.
    pub(crate) fn has_tenants(&self) -> bool {
        self.links.iter().any(|link| link.group_use() == Some(GroupUse::Tenants))
    }

    /// Whether no link can have a budget for each group of subjects, which other groups would split.
    pub(crate) fn allows_tenants(&self) -> bool {
        self.links.iter().all(|link| link.group_use().is_some())
    }

    /// Each link takes over from an old one: with the same policy if there is one, else with the same name.
    pub fn inherit(&mut self, old: &mut Self) {
        let mut heirs: Vec<_> = self.links.iter_mut().collect();
        let mut unclaimed: Vec<_> = old.links.iter_mut().collect();
        let same_policy: fn(&Guest, &Guest) -> bool = |new, old| new.policy() == old.policy();
        for matches in [same_policy, Guest::shares_memos_with] {
            heirs.retain_mut(|heir| {
                let found = unclaimed.iter().position(|old| matches(heir, old));
                found.map(|index| heir.inherit(unclaimed.remove(index))).is_none()
            });
        }
    }

    /// Asks each link until one refuses.
    ///
    /// [`Admission::Go`] leaves the memo writes staged: follow with [`Chain::commit`] or [`Chain::discard`].
    /// Otherwise only the refusing link's writes are kept.
    #[inline]
    pub fn admit(&mut self, about: About<'_>, start: &Start) -> Result<Admission, Fault> {
        for link in &mut self.links {
            let answer = link.admit(about, start);
            match answer {
                Ok(Admission::Go) => continue,
                Ok(_) => link.commit(),
                Err(_) => {}
            }
            self.discard();
            return answer;
        }
        Ok(Admission::Go)
    }

    /// Asks the link at `index` alone, and keeps its writes only if it says go.
    pub(crate) fn charge_link(
        &mut self,
        index: usize,
        about: About<'_>,
        start: &Start,
    ) -> Result<Admission, Fault> {
        let link = &mut self.links[index];
        let answer = link.admit(about, start);
        if matches!(answer, Ok(Admission::Go)) {
            link.commit()
        } else {
            link.discard()
        }
        answer
    }

    /// Keeps the staged writes.
    #[inline]
    pub fn commit(&mut self) {
        self.links.iter_mut().for_each(Guest::commit);
    }

    /// Drops the staged writes.
    #[inline]
    pub fn discard(&mut self) {
        self.links.iter_mut().for_each(Guest::discard);
    }

    /// Whether [`Chain::on_finish`] would tell any link.
    #[inline]
    pub fn wants_feedback(&self) -> bool {
        self.links.iter().any(Guest::wants_feedback)
    }

    /// Tells the links that want to know how a run or a call went.
    #[inline]
    pub fn on_finish(&mut self, about: About<'_>, run: &FinishedRun) {
        for index in 0..self.links.len() {
            self.tell_link(index, about, run);
        }
    }

    /// The same for the link at `index` alone.
    #[inline]
    pub(crate) fn tell_link(&mut self, index: usize, about: About<'_>, run: &FinishedRun) {
        let link = &mut self.links[index];
        if link.wants_feedback() {
            // There is no answer to fall back from.
            let _ = link.on_finish(about, run);
        }
    }

    /// The earliest of its links' [`Guest::next_sweep`].
    #[inline]
    pub fn next_sweep(&self) -> Option<Instant> {
        self.links.iter().filter_map(Guest::next_sweep).min()
    }

    /// [`Guest::sweep`] for each link.
    pub fn sweep(&mut self, now: Instant) {
        self.links.iter_mut().for_each(|link| link.sweep(now));
    }

    /// [`Guest::save_memos`] for each link.
    pub fn save_memos(&self, now: Instant, part: usize) -> SavedMemos {
        let mut saved = SavedMemos::default();
        for (index, link) in self.links.iter().enumerate() {
            link.save_as(self.namesakes(index), &mut saved, now, part);
        }
        saved
    }

    /// [`Guest::restore_memos`] for each link. Links with one name are matched in order.
    pub fn restore_memos(&mut self, saved: &SavedMemos) {
        for index in 0..self.links.len() {
            let namesakes = self.namesakes(index);
            self.links[index].restore_as(namesakes, saved);
        }
    }

    /// How many links before the one at `index` have its name. Memos go to the link with the same name and count.
    pub fn namesakes(&self, index: usize) -> usize {
        self.links[..index].iter().filter(|link| link.info().name == self.links[index].info().name).count()
    }
}
