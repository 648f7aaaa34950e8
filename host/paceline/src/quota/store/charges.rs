//! The memos and the logs that one exchange has read, kept in step with each other.

use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::SmolStr;

use super::RemoteId;
use super::logs::{self, FleetLog, KEEP_ALL, KEEP_PLACE, PlaceLog};
use super::record::{self, Header, Owner, Place, Record, Snapshot, Writes, places};
use crate::model::{About, Instant, Scope};
use crate::policy::ScopedMemos;
use crate::quota::Quota;
use crate::quota::history::{Grant, Origin};
use crate::quota::judge::Judge;
use crate::quota::out::Running;
use crate::quota::replay::Replay;

/// Instants are on the store's timeline.
pub(super) struct Charges<'a> {
    /// Also the origin of the units that this process charges on behalf of others.
    pub me: RemoteId,
    pub judge: &'a mut Judge,
    pub owners: Vec<Owner>,
    pub header: Header,
    pub log: FleetLog,
    pub records: BTreeMap<Place, (Record, PlaceLog)>,
    pub now: Instant,
}

pub(super) fn read_records(
    snapshot: &Snapshot,
    fleet: &FleetLog,
) -> Result<BTreeMap<Place, (Record, PlaceLog)>, String> {
    let read = |(place, bytes): (&Place, &Option<Vec<u8>>)| {
        let entry = match record::decode::<Record>(bytes.as_deref())? {
            Some(mut record) => {
                let log = logs::take(&mut record)?.unwrap_or_default();
                (record, log)
            }
            None => (Record::new(), fleet.log_of_missing_record()),
        };
        Ok((place.clone(), entry))
    };
    snapshot.records.iter().map(read).collect()
}

impl Charges<'_> {
    /// Adds grants that the whole quota's log has already to the logs of their subjects and groups.
    pub fn add_to_subjects(&mut self, grants: &[Grant]) {
        let grants = || grants.iter().filter_map(|grant| Some((grant, grant.want()?)));
        for (grant, want) in grants() {
            for place in places(&want) {
                self.records.entry(place).or_default().1.add_uncharged([(grant.at, grant.units)]);
            }
        }
        // Now, because the memos may have to outlast the logs.
        for (_, want) in grants() {
            self.with_memos(&want, |_| {});
        }
    }

    pub fn charge(&mut self, origin: Origin, at: Instant, want: &Quota) {
        let (admitted, kept_until) =
            self.with_memos(want, |judge| judge.impose(at, want, Running::default()));
        // After a refusal, the longest-lived memo may be a pause and no charge.
        if admitted {
            self.header.reach = self.header.reach.max(kept_until - at);
        }
        let units = want.cost.into();
        let add = |log: &mut PlaceLog| {
            log.usage.add(at, units);
            log.charged_to = self.judge.link_ids().into();
        };
        for place in places(want) {
            add(&mut self.records.entry(place).or_default().1);
        }
        add(&mut self.log.all);
        self.log.count(origin, at, units);
    }

    /// Lends the judge the memos that `want` can see, once they count all that the logs hold. Also says when the last of them expires afterwards.
    pub fn with_memos<Result>(
        &mut self,
        want: &Quota,
        work: impl FnOnce(&mut Judge) -> Result,
    ) -> (Result, Instant) {
        let [key, group] = places(want);
        let about = About::new(&key.1, &group.1);
        let mut own = [&key, &group].map(|place| self.records.remove(place).unwrap_or_default());
        // During the closure, other processes may still claim some of what is unattributed.
        for (_, log) in own.iter_mut().filter(|_| self.header.closed_until.is_none()) {
            if let restored @ 1.. = self.log.restored_units.saturating_sub(log.restored_units) {
                log.add_uncharged(self.log.unattributed.latest(restored));
                log.restored_units = self.log.restored_units;
            }
        }
        let [(key_record, key_log), (group_record, group_log)] = &mut own;
        let mut scoped = [key_record, group_record, &mut self.header.memos];
        for (link, owner) in self.judge.chain_mut().links_mut().iter_mut().zip(&self.owners) {
            link.set_memos_of(about, &scoped.each_mut().map(|record| record.remove(owner)));
        }
        let mut inferred = 0;
        for (scope, name, log) in [
            (Scope::All, &key.1, &mut self.log.all),
            (Scope::Group, &group.1, group_log),
            (Scope::Key, &key.1, key_log),
        ] {
            // A release that keeps no log leaves only memos. What they hold is taken as granted now.
            if self.log.unlogged_until.is_some() && log.usage.last().is_none() {
                let units = self.judge.units_used(self.now, scope, name);
                log.usage.add(self.now, units);
                log.charged_to = self.judge.link_ids().into();
                inferred += if scope == Scope::All { units } else { 0 };
            }
            let reach = catch_up(self.judge, self.now, (scope, name), log);
            self.header.reach = self.header.reach.max(reach);
        }
        if inferred > 0 {
            self.log.count(self.me, self.now, inferred);
        }
        let result = work(self.judge);
        let mut last = Instant::MIN;
        for (link, owner) in self.judge.chain_mut().links_mut().iter_mut().zip(&self.owners) {
            for (record, memo) in scoped.iter_mut().zip(link.memos_of(about, Instant::MIN)) {
                last = memo.iter().map(|memo| memo.until()).fold(last, Instant::max);
                record.extend(memo.map(|memo| (owner.clone(), memo)));
            }
            link.set_memos_of(about, &ScopedMemos::default());
        }
        self.records.extend([key.clone(), group.clone()].into_iter().zip(own));
        (result, last)
    }

    /// The next header, and the records that differ from those that were read.
    pub fn writes(&mut self, read: &Snapshot) -> Writes {
        let (now, keep) = (self.now, KEEP_PLACE.max(self.header.reach));
        let mut records = Vec::new();
        for (place, (mut record, mut log)) in std::mem::take(&mut self.records) {
            log.usage.forget_before(now - keep);
            if let Some(last) = log.usage.last() {
                logs::put(&mut record, &log, last + keep);
            }
            let until = record.values().map(|memo| memo.until()).max().filter(|until| *until > now);
            let bytes = until.map(|_| record::encode(&record));
            if read.records.get(&place) != Some(&bytes) {
                records.push((place, bytes.unwrap_or_default(), until.unwrap_or(now) - now));
            }
        }
        self.log.all.usage.forget_before(now - KEEP_ALL.max(keep));
        self.log.unattributed.forget_before(now - keep);
        self.log.drop_oldest_origins();
        self.header.serial += 1;
        self.log.serial = self.header.serial;
        self.header.now = Some(now);
        self.header.memos.retain(|_, memo| memo.until() > now);
        logs::put(&mut self.header.memos, &self.log, Instant::MAX);
        Writes { header: record::encode(&self.header), records }
    }
}

/// Charges a place's log to the links that have not counted it, and gives how long they remember its last grant.
fn catch_up(
    judge: &mut Judge,
    now: Instant,
    (scope, name): (Scope, &SmolStr),
    log: &mut PlaceLog,
) -> Duration {
    let Some(last) = log.usage.last() else { return Duration::ZERO };
    let mut reach = Duration::ZERO;
    for link in judge.links_other_than(&log.charged_to) {
        // A policy that faults here faults on the take too, which is then refused.
        if let Ok(until) = Replay::new(judge, link, now).place(scope, name, &log.usage) {
            reach = reach.max(until.unwrap_or(last) - last);
            log.charged_to.push(judge.link_ids()[link]);
        }
    }
    reach
}
