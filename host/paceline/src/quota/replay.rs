//! Charges past grants to a policy that did not make them, so that a change gives no fresh budget.
//!
//! Memos are opaque, so the policy is shown the grants as takes, at their own times, and writes the memo that it
//! would have had. Each place is done alone, with the other scopes' memos hidden, so that a limit on one scope
//! keeps no grant from being counted in another. If the policy also inherited a memo for the place, the one that
//! admits less stays.

use std::cmp::Reverse;
use std::time::Duration;

use smol_str::SmolStr;

use super::history::UsageByPlace;
use super::judge::Judge;
use super::ledger::Report;
use super::usage::Usage;
use crate::model::{About, Admission, Instant, Outcome, Printable, Scope};
use crate::policy::{Memo, ScopedMemos};

/// What one replay may burn. It holds the quotas' lock, and this takes about a second.
const MAX_FUEL: u64 = 2_000_000_000;
/// A memo that admits this many takes in a row counts as admitting any number.
const MAX_PROBES: usize = 4096;
const UNLIMITED: u64 = u64::MAX;

/// The policy faulted, or ran out of [`MAX_FUEL`].
pub(super) struct Abandoned;

/// One link of a chain, being brought up to date.
pub(super) struct Replay<'a> {
    judge: &'a mut Judge,
    link: usize,
    /// On the caller's timeline, as are the times of the usage.
    now: Instant,
    fuel_limit: u64,
}

/// The memo that is being worked out.
#[derive(Clone, Copy)]
struct Place<'a> {
    scope: Scope,
    about: About<'a>,
}

impl Judge {
    /// How many units the memos of one place hold against it now, by the link that counts the most.
    pub fn units_used(&mut self, now: Instant, scope: Scope, name: &SmolStr) -> u64 {
        let links = self.link_ids().len();
        let used = |link| Replay::new(self, link, now).units_used(scope, name).ok();
        (0..links).filter_map(used).max().unwrap_or(0)
    }

    /// Charges `usage` to each of these links.
    pub fn replay(&mut self, now: Instant, links: &[usize], usage: &UsageByPlace) {
        for &link in links {
            let mut replay = Replay::new(self, link, now);
            // The whole quota first, since that matters most if the replay is cut short.
            let mut places = usage.iter().rev();
            if places
                .try_for_each(|((scope, name), usage)| replay.place(*scope, name, usage).map(drop))
                .is_err()
            {
                let policy = Printable(self.chain().links()[link].policy().origin());
                tracing::warn!(%policy, "a quota's new policy could not be charged with all the earlier calls");
            }
        }
    }
}

impl<'a> Replay<'a> {
    pub fn new(judge: &'a mut Judge, link: usize, now: Instant) -> Self {
        let fuel_limit = judge.chain().links()[link].stats().fuel + MAX_FUEL;
        Self { judge, link, now, fuel_limit }
    }

    /// Charges `usage` to the memo of one subject, one group or all. Gives when, on the memos' timeline, the
    /// policy will have forgotten it.
    pub fn place(
        &mut self,
        scope: Scope,
        name: &SmolStr,
        usage: &Usage,
    ) -> Result<Option<Instant>, Abandoned> {
        self.at_place(scope, name, |replay, place, memo| {
            let Some((merged, until)) = replay.merge(place, memo.clone(), usage)? else { return Ok(None) };
            *memo = Some(merged);
            Ok(Some(until))
        })
    }

    /// How many fewer units the memo of one place admits now than none would. The memo is then kept for as long as
    /// the policy would remember them.
    fn units_used(&mut self, scope: Scope, name: &SmolStr) -> Result<u64, Abandoned> {
        self.at_place(scope, name, |replay, place, memo| {
            if memo.is_none() {
                return Ok(0);
            }
            let (Reverse(left), _) = replay.strictness(place, memo.as_ref(), replay.now)?;
            let (Reverse(all), _) = replay.strictness(place, None, replay.now)?;
            let used = if all == UNLIMITED { 0 } else { all.saturating_sub(left) };
            // Other settings may have set its expiry.
            let mut usage = Usage::default();
            usage.add(replay.now, used);
            if let Some(replayed) = replay.replay(place, &usage)? {
                *memo = memo.take().map(|memo| memo.lasting_until(replayed.until()));
            }
            Ok(used)
        })
    }

    /// Lets `work` try memos out. Only what it leaves in the place's own memo stays.
    fn at_place<Value>(
        &mut self,
        scope: Scope,
        name: &SmolStr,
        work: impl FnOnce(&mut Self, Place<'_>, &mut Option<Memo>) -> Value,
    ) -> Value {
        let key = subject_in(scope, name);
        let group = super::Quota::named("").subject(&key).group();
        let place = Place { scope, about: About::new(&key, &group) };
        let mut memos = self.judge.chain_mut().links()[self.link].memos_of(place.about, Instant::MIN);
        let value = work(self, place, &mut memos[scope as usize]);
        self.judge.chain_mut().links_mut()[self.link].set_memos_of(place.about, &memos);
        value
    }

    /// The memo to keep, and when the replayed one expires. None if the usage no longer matters to the policy.
    fn merge(
        &mut self,
        place: Place<'_>,
        inherited: Option<Memo>,
        usage: &Usage,
    ) -> Result<Option<(Memo, Instant)>, Abandoned> {
        let now = self.judge.time(self.now);
        let Some(replayed) = self.replay(place, usage)?.filter(|memo| memo.until() > now) else {
            return Ok(None);
        };
        let until = replayed.until();
        let Some(inherited) = inherited.filter(|memo| memo.until() > now && *memo != replayed) else {
            return Ok(Some((replayed, until)));
        };
        // It may know more than the history does, but its expiry is that of the old settings.
        let inherited = inherited.lasting_until(until);
        let strictness = self.strictness(place, Some(&inherited), self.now)?;
        if strictness < self.strictness(place, Some(&replayed), self.now)? {
            return Ok(Some((replayed, until)));
        }
        // The inherited memo may hold only a Retry-After, and the replayed one the charges that outlast it.
        if let (Reverse(0), pause_ends) = strictness
            && let then = self.now + (pause_ends - now)
            && self.strictness(place, Some(&inherited), then)?
                < self.strictness(place, Some(&replayed), then)?
            && let Some(both) = self.throttled(place, replayed, pause_ends - now)
            && self.strictness(place, Some(&both), self.now)? >= strictness
        {
            return Ok(Some((both, until)));
        }
        Ok(Some((inherited, until)))
    }

    /// What `memo` becomes when the policy hears of a throttled call with this hint.
    fn throttled(&mut self, place: Place<'_>, memo: Memo, hint: Duration) -> Option<Memo> {
        let report = Report { outcome: Outcome::Throttled, hint: Some(hint), error: None };
        let call = self.judge.finished_call(self.now, 0, Duration::ZERO, &report);
        self.lend(place, Some(memo));
        self.judge.chain_mut().tell_link(self.link, place.about, &call);
        self.memo(place)
    }

    /// The memo after the most units that the policy admits, counting back from the latest. It cannot be made to
    /// count more than it would have allowed, and the latest are those that hold it back the longest.
    fn replay(&mut self, place: Place<'_>, usage: &Usage) -> Result<Option<Memo>, Abandoned> {
        let (mut fitting, mut too_many, mut memo) = (0, usage.total() + 1, None);
        let mut units = usage.total();
        while units > fitting {
            let mut trial = None;
            if self.charge_all(place, &mut trial, usage.latest(units))? {
                (fitting, memo) = (units, trial);
            } else {
                too_many = units;
            }
            units = fitting.midpoint(too_many);
        }
        Ok(memo)
    }

    /// False if the policy refuses some.
    fn charge_all(
        &mut self,
        place: Place<'_>,
        memo: &mut Option<Memo>,
        grants: impl Iterator<Item = (Instant, u64)>,
    ) -> Result<bool, Abandoned> {
        // A grant that is too large for one take, as a merged one may be, is charged in parts.
        let mut largest = u32::MAX;
        for (at, mut units) in grants {
            while units > 0 {
                let cost = units.min(largest.into()) as u32;
                match self.charge(place, memo, at.min(self.now), cost)? {
                    Admission::Go => units -= u64::from(cost),
                    Admission::Never(_) if cost > 1 => largest = cost / 2,
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    /// Greater if `memo` admits fewer units at `at`, or as many and then makes a longer pause.
    fn strictness(
        &mut self,
        place: Place<'_>,
        memo: Option<&Memo>,
        at: Instant,
    ) -> Result<(Reverse<u64>, Instant), Abandoned> {
        let (mut memo, mut admitted, mut cost) = (memo.cloned(), 0, 1_u32);
        for _ in 0..MAX_PROBES {
            match self.charge(place, &mut memo, at, cost)? {
                Admission::Go if cost == u32::MAX => break,
                Admission::Go => (admitted, cost) = (admitted + u64::from(cost), cost.saturating_mul(2)),
                _ if cost > 1 => cost /= 2,
                Admission::Wait(pause) => return Ok((Reverse(admitted), pause.until)),
                Admission::Never(_) => return Ok((Reverse(admitted), Instant::MAX)),
            }
        }
        Ok((Reverse(UNLIMITED), Instant::MIN))
    }

    /// Asks about one take with no memo but `memo`, which is updated if the answer is go.
    fn charge(
        &mut self,
        place: Place<'_>,
        memo: &mut Option<Memo>,
        at: Instant,
        cost: u32,
    ) -> Result<Admission, Abandoned> {
        let start = self.judge.start_alone(at, cost);
        self.lend(place, memo.take());
        let answer =
            self.judge.chain_mut().charge_link(self.link, place.about, &start).map_err(|_| Abandoned)?;
        *memo = self.memo(place);
        if self.judge.chain().links()[self.link].stats().fuel > self.fuel_limit {
            Err(Abandoned)
        } else {
            Ok(answer)
        }
    }

    /// Makes `memo` the only one that the policy sees.
    fn lend(&mut self, place: Place<'_>, memo: Option<Memo>) {
        let mut memos = ScopedMemos::default();
        memos[place.scope as usize] = memo;
        self.judge.chain_mut().links_mut()[self.link].set_memos_of(place.about, &memos);
    }

    fn memo(&self, place: Place<'_>) -> Option<Memo> {
        self.judge.chain().links()[self.link].memos_of(place.about, Instant::MIN)[place.scope as usize].take()
    }
}

/// A subject that belongs to the place of this scope and name.
pub(super) fn subject_in(scope: Scope, name: &SmolStr) -> SmolStr {
    if scope == Scope::Group && !name.is_empty() { format!("{name}/").into() } else { name.clone() }
}
