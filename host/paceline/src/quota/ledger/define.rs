//! Which policy file's word holds for each name.

use std::time::Duration;

use smol_str::SmolStr;

use super::{AccountId, Caller, Ledger, Source};
use crate::model::{Instant, Printable};
use crate::quota::book::Book;
use crate::quota::judge::Judge;
use crate::quota::rules::{Prepared, Rules};
use crate::quota::store::Remote;
use crate::status::Comparison;

/// A quota counts as in use for this long after a take has named it.
const IN_USE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl Ledger {
    /// Makes `prepared` what `account`'s policy file says.
    ///
    /// A quota lasts while any file names it. If files differ, the one whose table changed last holds.
    pub fn apply(&mut self, now: Instant, account: AccountId, prepared: Prepared) {
        let dropped = self.books.keys().filter(|name| !prepared.quotas.contains_key(*name));
        for name in dropped.cloned().collect::<Vec<_>>() {
            self.withdraw(now, &name, account);
        }
        for (name, rules) in prepared.quotas {
            self.define(now, &name, account, rules);
        }
        self.handle_timeout(now);
    }

    /// The quotas that would be gone if `account` ceased to name them, and that takes have named lately.
    pub(in crate::quota) fn quotas_in_use(&self, now: Instant, account: AccountId) -> Vec<SmolStr> {
        let is_in_use = |book: &Book| {
            let is_sole_owner = book.owner == Some(account) && book.standby.is_empty();
            is_sole_owner && book.last_wanted.is_some_and(|at| now - at < IN_USE)
        };
        self.books.iter().filter(|(_, book)| is_in_use(book)).map(|(name, _)| name.clone()).collect()
    }

    /// The controller is gone. A quota that only it named stays, so that its successor gets no fresh budget.
    pub fn close_account(&mut self, now: Instant, account: AccountId) {
        let own =
            self.tickets.iter().filter(|(caller, _)| matches!(caller, Caller::Key(of, _) if *of == account));
        for ticket in own.map(|(_, ticket)| *ticket).collect::<Vec<_>>() {
            self.dismiss(ticket);
        }
        self.tabs.retain(|caller, _| !matches!(caller, Caller::Key(of, _) if *of == account));
        self.controllers.remove(&account);
        for name in self.books.keys().cloned().collect::<Vec<_>>() {
            match self.books.get_mut(&name) {
                Some(book) if book.owner == Some(account) && book.standby.is_empty() => book.owner = None,
                _ => self.withdraw(now, &name, account),
            }
        }
        self.handle_timeout(now);
    }

    fn withdraw(&mut self, now: Instant, name: &SmolStr, account: AccountId) {
        let Some(book) = self.books.get_mut(name) else { return };
        book.standby.retain(|(owner, _)| *owner != account);
        if book.owner != Some(account) {
            return;
        }
        if let Some((owner, rules)) = book.standby.pop() {
            book.owner = Some(owner);
            self.swap(now, name, rules);
        } else {
            self.drop_holds(name);
            if let Some(book) = self.books.remove(name) {
                self.retire(now, name.clone(), book);
            }
            self.line.open_quota(name);
        }
    }

    fn define(&mut self, now: Instant, name: &SmolStr, account: AccountId, rules: Rules) {
        let Some(book) = self.books.get_mut(name) else {
            let mut book = Book::new(name, account, rules);
            if let Some(saved) = self.undefined.remove(name) {
                book.restore(Source::OwnPast, now, &saved);
            }
            self.books.insert(name.clone(), book);
            return self.update_full(name);
        };
        let alike = |other: &Rules| !rules.forced && rules.decide_like(other) && rules.same_shadow(other);
        if book.standby.iter().any(|(owner, before)| *owner == account && alike(before)) {
            return;
        }
        book.standby.retain(|(owner, _)| *owner != account);
        let Some(other) = book.owner.replace(account).filter(|owner| *owner != account) else {
            self.swap(now, name, rules);
            return;
        };
        if !alike(&book.rules) {
            tracing::warn!(quota = %Printable(name), "policy files differ on this quota; the latest change holds");
        }
        let replaced = self.swap(now, name, rules);
        if let (Some(book), Some(replaced)) = (self.books.get_mut(name), replaced) {
            book.standby.push((other, replaced));
        }
    }

    /// Puts `rules` in force, and returns rules that say what the old ones did.
    fn swap(&mut self, now: Instant, name: &SmolStr, mut rules: Rules) -> Option<Rules> {
        let forced = std::mem::take(&mut rules.forced);
        if !rules.same_store(&self.books.get(name)?.rules) {
            self.drop_holds(name);
        }
        let book = self.books.get_mut(name)?;
        let unchanged = !forced && rules.decide_like(&book.rules);
        if !rules.same_shadow(&book.rules) {
            if let (Some(new), Some(old)) = (&mut rules.shadow, &mut book.rules.shadow) {
                new.inherit(old);
            }
            std::mem::swap(&mut rules.shadow, &mut book.rules.shadow);
            book.comparison = Comparison::default();
        }
        if unchanged {
            return Some(rules);
        }
        // The shadow that is to be in force is the book's by now, and stays so.
        std::mem::swap(&mut rules.shadow, &mut book.rules.shadow);
        rules.judge.inherit(&mut book.rules.judge);
        if let (Some(new), Some(old)) = (&mut rules.fallback, &mut book.rules.fallback) {
            new.inherit(old);
        }
        let mode = book.mode();
        if !rules.same_store(&book.rules) {
            book.remote = rules.store.as_ref().map(Remote::new);
        }
        let old = std::mem::replace(&mut book.rules, rules);
        let known = if old.store.is_none() { old.judge.link_ids() } else { &[] };
        book.catch_up(now, known, old.fallback.as_ref().map_or(&[], Judge::link_ids));
        book.vetted_cost = 1;
        if old.groups_by_tenant() && !book.rules.groups_by_tenant() {
            self.regroup_waiters(name);
        } else if book.mode() != mode {
            self.drop_holds(name);
        }
        self.line.open_quota(name);
        self.update_full(name);
        Some(old)
    }

    /// Takes back all that one quota has set aside, since somebody else decides from now on.
    pub(super) fn drop_holds(&mut self, name: &SmolStr) {
        while let Some(ticket) =
            self.books.get(name).and_then(|book| book.holds.first()).map(|hold| hold.ticket)
        {
            self.take_back(ticket);
        }
    }
}
