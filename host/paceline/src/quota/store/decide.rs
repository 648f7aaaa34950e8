//! The middle of an exchange: from what was read to what is to be written. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::SmolStr;

use super::logs::{self, FleetLog, KEEP_ALL, KEEP_PLACE, PlaceLog};
use super::messages::Timing;
use super::record::{self, Entry, Header, Owner, Place, Record, Snapshot, Writes, places};
use super::recovery::{self, ClockReading, Lost, Seen};
use super::{Answer, Batch, Decided, LEASE, Lease, RemoteId, unique};
use crate::model::{About, Admission, Instant, Pause, Scope};
use crate::policy::ScopedMemos;
use crate::quota::Quota;
use crate::quota::book::Book;
use crate::quota::history::Grant;
use crate::quota::judge::Judge;
use crate::quota::line::Ticket;
use crate::quota::out::{Out, Running};
use crate::quota::replay::Replay;

/// How long after its pause a process keeps its place in the fleet's line.
const GRACE: Duration = Duration::from_millis(500);
/// The most places that one process has in that line. It keeps those that come up first.
const MOST_CLAIMS: usize = 16;
/// No process hears of another's finished calls, so a pause that they would end lasts no longer than this.
const FINISH_POLL: Duration = Duration::from_secs(1);

pub(super) enum Decision {
    /// Read again, with these too.
    Needs(Vec<Place>),
    /// There is nothing to write.
    Unchanged(Decided),
    Commit(Writes, Decided),
}

impl Batch {
    pub(super) fn places(&self) -> Vec<Place> {
        let spent = self.spent.iter().map(|spent| &spent.want);
        let reported = self.reports.iter().map(|reported| &reported.want);
        let held = self.held.iter().map(|(_, want)| want);
        spent
            .chain(reported)
            .chain(held)
            .chain(self.asks.iter().map(|(_, want)| want))
            .flat_map(places)
            .collect()
    }
}

pub(super) fn decide(
    book: &mut Book,
    batch: &Batch,
    snapshot: &Snapshot,
    timing: Timing,
) -> Result<Decision, String> {
    let Some(remote) = &book.remote else { return Err("the quota has no store".into()) };
    let mut header =
        record::decode(snapshot.header.as_deref())?.unwrap_or_else(|| Header::new(snapshot.time));
    let log = logs::take(&mut header.memos)?;
    let is_new = log.is_none();
    let unlogged_until = header.now.filter(|_| !header.reach.is_zero()).map(|last| last + header.reach);
    let mut log = log.unwrap_or_else(|| FleetLog::new(unlogged_until));

    let mut warnings = Vec::new();
    let offset = log.clock_offset;
    let now = recovery::read_clock(snapshot.time, &header, &mut log, (remote.clock, timing));
    if log.clock_offset != offset {
        warnings.push("the store's clock was stepped, which the quota ignores");
    }
    if snapshot.evicted_keys.is_some_and(|count| recovery::note_evictions(&mut log, count)) {
        warnings.push(
            "the store evicts keys, so a subject without a record is charged with all earlier calls; \
             set its maxmemory-policy to noeviction",
        );
    }
    header.closed_until.take_if(|until| *until <= now);
    let to_store = |local: Instant| now - (timing.sent - local);
    let lost = recovery::recover(&mut header, &mut log, &book.history, (now, batch.began()), to_store);
    if lost.is_some() {
        warnings.push("the store lacks grants that this process has seen, so they are charged again");
        put_back_leases(&mut header, batch, now);
    }
    let Lost { attributed, unconfirmed: mut untold } = lost.unwrap_or_default();
    let unstored = book.history.unstored(batch.began());
    untold.extend(unstored.map(|grant| Grant { at: to_store(grant.at), ..grant.clone() }));

    let expired = header.leases.iter().filter(|lease| lease.until <= now).map(Entry::want);
    let wants = expired.chain(attributed.iter().chain(&untold).filter_map(Grant::want));
    let unread: Vec<_> =
        wants.flat_map(|want| places(&want)).filter(|place| !snapshot.records.contains_key(place)).collect();
    if !unread.is_empty() {
        return Ok(Decision::Needs(unread));
    }
    let is_unchanged = !is_new
        && warnings.is_empty()
        && batch.is_empty()
        && untold.is_empty()
        && snapshot.records.is_empty();
    let judge = &mut book.rules.judge;
    judge.set_time(now, now);
    let mut exchange = Exchange {
        me: remote.id,
        owners: record::owners(judge.chain()),
        judge,
        out: &book.out,
        max_delay: book.rules.max_delay,
        records: read_records(snapshot, &log)?,
        header,
        log,
        now,
        timing,
    };
    exchange.add_grants(&attributed, &untold);
    exchange.settle(batch);
    let renewed = exchange.renew(&batch.held);
    let overruled = exchange.overruled(&batch.held);
    let answers = exchange.ask_in_order(&batch.asks);

    let writes = (!is_unchanged).then(|| exchange.writes(snapshot));
    let seen = Seen::new(&exchange.header, &exchange.log, (now, timing.received), batch.began());
    let clock = ClockReading { log_id: exchange.log.id, time: now, sent: timing.sent };
    let decided = Decided { answers, renewed, overruled, seen, clock, warnings };
    Ok(match writes {
        Some(writes) => Decision::Commit(writes, decided),
        None => Decision::Unchanged(decided),
    })
}

fn read_records(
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

/// After a loss, makes the header hold this process's leases as they are. Those that were spent are charged from
/// the history instead, since the header may or may not have them.
fn put_back_leases(header: &mut Header, batch: &Batch, now: Instant) {
    let own =
        |id| batch.spent.iter().any(|spent| spent.lease == id) || batch.held.iter().any(|held| held.0 == id);
    header.leases.retain(|lease| !own(lease.id));
    header.leases.extend(batch.held.iter().map(|(id, want)| Entry::new(*id, want, now + LEASE)));
}

struct Exchange<'a> {
    me: RemoteId,
    judge: &'a mut Judge,
    owners: Vec<Owner>,
    out: &'a Out,
    max_delay: Duration,
    header: Header,
    log: FleetLog,
    records: BTreeMap<Place, (Record, PlaceLog)>,
    /// On the server's clock, as are all instants here that are not said to be local.
    now: Instant,
    timing: Timing,
}

impl Exchange<'_> {
    /// Adds grants that no lease stands for. The whole quota's log has the `attributed` ones already.
    fn add_grants(&mut self, attributed: &[Grant], untold: &[Grant]) {
        for grant in untold {
            self.log.all.add_uncharged([(grant.at, grant.units)]);
            self.log.units += grant.units;
        }
        let grants = || attributed.iter().chain(untold).filter_map(|grant| Some((grant, grant.want()?)));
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

    fn for_each_log(&mut self, want: &Quota, mut change: impl FnMut(&mut PlaceLog)) {
        for place in places(want) {
            change(&mut self.records.entry(place).or_default().1);
        }
        change(&mut self.log.all);
    }

    /// The next header, and the records that differ from those that were read.
    fn writes(&mut self, read: &Snapshot) -> Writes {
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
        self.log.unlogged_until.take_if(|until| *until <= now);
        self.header.serial += 1;
        self.header.now = Some(now);
        self.header.memos.retain(|_, memo| memo.until() > now);
        logs::put(&mut self.header.memos, &self.log, Instant::MAX);
        Writes { header: record::encode(&self.header), records }
    }

    /// Charges the leases that were spent or have run out, and passes the reports on.
    fn settle(&mut self, batch: &Batch) {
        let (mut time, now, timing) = (self.header.now.unwrap_or(Instant::MIN), self.now, self.timing);
        let mut no_earlier_than = |local: Instant| {
            time = time.max(now - (timing.sent - local));
            time
        };
        for spent in &batch.spent {
            let leases = &mut self.header.leases;
            let Some(index) = leases.iter().position(|lease| lease.id == spent.lease) else { continue };
            match spent.left {
                None => drop(leases.remove(index)),
                Some(left) if left < leases[index].cost => leases[index].cost = left,
                // It was sent again, after an exchange that was committed but not confirmed.
                Some(_) => continue,
            }
            self.charge(no_earlier_than(spent.at), &spent.want);
        }
        self.header.leases.retain(|lease| !batch.given_back.contains(&lease.id));
        for reported in &batch.reports {
            let ended = no_earlier_than(reported.at);
            // Too long rather than too short, so that a policy finds the charge at or after the start.
            let took = ended - (now - (timing.received - reported.taken));
            self.with_memos(&reported.want, |judge| {
                judge.hear(ended, &reported.want, took, &reported.report)
            });
        }
        for lease in self.header.leases.extract_if(.., |lease| lease.until <= now).collect::<Vec<_>>() {
            self.charge(now, &lease.want());
        }
        self.header.claims.retain(|(_, claim)| claim.until > now);
    }

    fn charge(&mut self, at: Instant, want: &Quota) {
        let (admitted, kept_until) =
            self.with_memos(want, |judge| judge.impose(at, want, Running::default()));
        // After a refusal, the longest-lived memo may be a pause and no charge.
        if admitted {
            self.header.reach = self.header.reach.max(kept_until - at);
        }
        let ids = self.judge.link_ids().to_vec();
        self.for_each_log(want, |log| {
            log.usage.add(at, want.cost.into());
            log.charged_to.clone_from(&ids);
        });
        self.log.units += u64::from(want.cost);
    }

    fn renew(&mut self, held: &[(u64, Quota)]) -> Vec<Lease> {
        let own = self.header.leases.iter_mut().filter(|lease| held.iter().any(|(id, _)| *id == lease.id));
        let renewed = own.map(|lease| {
            lease.until = self.now + LEASE;
            Lease { id: lease.id, until: self.timing.sent + LEASE }
        });
        renewed.collect()
    }

    /// The leases that the policies would refuse now, even with nothing ahead of them. They stay in the
    /// header until they are given back, since they may have been spent while the store was read.
    fn overruled(&mut self, held: &[(u64, Quota)]) -> Vec<u64> {
        let now = self.now;
        let refused = held.iter().filter(|(_, want)| {
            self.with_memos(want, |judge| judge.ask(now, want, Running::default())).0 != Admission::Go
        });
        refused.map(|(id, _)| *id).collect()
    }

    /// A pause holds for the later questions in its scope, or small takes would go before a large one.
    fn ask_in_order(&mut self, asks: &[(Ticket, Quota)]) -> Vec<(Ticket, Quota, Answer)> {
        let mut answers: Vec<(Ticket, Quota, Answer)> = Vec::new();
        let closure = self.header.closed_until.map(|until| Pause::new(Scope::All, self.local(until)));
        for (ticket, want) in asks {
            let paused = answers.iter().find_map(|(_, older, answer)| match answer {
                Answer::Wait(pause) if older.shares(pause.scope, want) => Some(Answer::Wait(*pause)),
                _ => None,
            });
            let answer = closure.map(Answer::Wait).or(paused).unwrap_or_else(|| self.ask(want));
            answers.push((*ticket, want.clone(), answer));
        }
        answers
    }

    fn ask(&mut self, want: &Quota) -> Answer {
        let (now, out, me) = (self.now, self.out, self.me);
        let in_scope = |(scope, claim): &(Scope, Entry)| claim.want().shares(*scope, want);
        let own = self.header.claims.iter().position(|claim| claim.1.id == me && in_scope(claim));
        let older = self.header.claims[..own.unwrap_or(self.header.claims.len())]
            .iter()
            .filter(|claim| in_scope(claim));
        let older: Vec<_> = older.map(|(_, claim)| claim).collect();
        let ahead: Vec<_> = self.header.leases.iter().chain(older.iter().copied()).map(Entry::want).collect();
        let leased = self.header.leases.len();
        // What is ahead may go away unused, and no word of that would come.
        let leases = self.header.leases.iter();
        let soonest: Vec<_> = leases.chain(older).map(|entry| (entry.want(), entry.until)).collect();

        // The memos of other subjects have not been read. Without them their takes pass more easily, and
        // so draw no less on what they share with this one.
        let (answer, _) = self.with_memos(want, |judge| {
            for (index, other) in ahead.iter().enumerate() {
                let running = out.with(other, ahead[..index].iter());
                if index < leased {
                    judge.impose_on_trial(now, other, running);
                } else if let answer @ Admission::Wait(pause) = judge.charge_on_trial(now, other, running)
                    && other.shares(pause.scope, want)
                {
                    return answer;
                }
            }
            judge.ask(now, want, out.with(want, ahead.iter()))
        });
        if let Some(index) = own {
            self.header.claims.remove(index);
        }
        match answer {
            Admission::Go => {
                let id = unique();
                self.header.leases.push(Entry::new(id, want, now + LEASE));
                Answer::Leased(Lease { id, until: self.timing.sent + LEASE })
            }
            Admission::Never(reason) => Answer::Never(reason),
            Admission::Wait(pause) => {
                let in_the_way = soonest.iter().filter(|(other, _)| other.shares(pause.scope, want));
                let poll = now + if pause.wake_on_finish { FINISH_POLL } else { self.max_delay };
                let until = in_the_way.map(|(_, until)| *until).fold(pause.until.min(poll), Instant::min);
                let place = own.unwrap_or(self.header.claims.len());
                self.claim(place, pause.scope, Entry::new(me, want, until + GRACE));
                Answer::Wait(Pause { until: self.local(until), ..pause })
            }
        }
    }

    fn claim(&mut self, place: usize, scope: Scope, entry: Entry) {
        self.header.claims.insert(place, (scope, entry));
        let own = || self.header.claims.iter().enumerate().filter(|(_, (_, claim))| claim.id == self.me);
        if own().count() > MOST_CLAIMS
            && let Some((last, _)) = own().max_by_key(|(_, (_, claim))| claim.until)
        {
            self.header.claims.remove(last);
        }
    }

    /// No earlier than `at`, on this process's clock.
    fn local(&self, at: Instant) -> Instant {
        self.timing.received + (at - self.now)
    }

    /// Lends the judge the memos that `want` can see, once they count all that the logs hold. Also says when the last of them expires afterwards.
    fn with_memos<Result>(
        &mut self,
        want: &Quota,
        work: impl FnOnce(&mut Judge) -> Result,
    ) -> (Result, Instant) {
        let [key, group] = places(want);
        let about = About::new(&key.1, &group.1);
        let mut own = [&key, &group].map(|place| self.records.remove(place).unwrap_or_default());
        // During the closure, other processes may still claim some of what is unattributed.
        for (_, log) in own.iter_mut().filter(|(_, log)| log.loss != self.log.loss) {
            if self.header.closed_until.is_none() {
                log.add_uncharged(self.log.unattributed.iter());
                log.loss = self.log.loss;
            }
        }
        let [(key_record, key_log), (group_record, group_log)] = &mut own;
        let mut scoped = [key_record, group_record, &mut self.header.memos];
        for (link, owner) in self.judge.chain_mut().links_mut().iter_mut().zip(&self.owners) {
            link.set_memos_of(about, &scoped.each_mut().map(|record| record.remove(owner)));
        }
        for (scope, name, log) in [
            (Scope::All, &key.1, &mut self.log.all),
            (Scope::Group, &group.1, group_log),
            (Scope::Key, &key.1, key_log),
        ] {
            let reach = catch_up(self.judge, self.now, (scope, name), log);
            self.header.reach = self.header.reach.max(reach);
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
