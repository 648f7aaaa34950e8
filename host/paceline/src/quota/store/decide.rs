//! The middle of an exchange: from what was read to what is to be written. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use super::messages::Seen;
use super::record::{self, Entry, Epoch, Header, Owner, Place, Record, Snapshot, Writes, places};
use super::{Answer, Batch, Decided, LEASE, Lease, RemoteId, unique};
use crate::model::{About, Admission, Instant, Pause, Scope};
use crate::policy::ScopedMemos;
use crate::quota::Quota;
use crate::quota::book::Book;
use crate::quota::judge::Judge;
use crate::quota::line::Ticket;
use crate::quota::out::{Out, Running};

/// How long after its pause a process keeps its place in the fleet's line.
const GRACE: Duration = Duration::from_millis(500);
/// The most places that one process has in that line. It keeps those that come up first.
const MOST_CLAIMS: usize = 16;
/// No process hears of another's finished calls, so a pause that they would end lasts no longer than this.
const FINISH_POLL: Duration = Duration::from_secs(1);

pub(super) enum Decision {
    /// Read again, with these too.
    Needs(Vec<Place>),
    Commit(Writes, Decided),
}

/// This process's clock just before and just after the server read its own.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub sent: Instant,
    pub received: Instant,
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
    let fresh = || Header::new(snapshot.time);
    let header = record::decode(snapshot.header.as_deref())?.unwrap_or_else(fresh);
    let now = header.now.unwrap_or(Instant::MIN).max(snapshot.time);
    let expired =
        header.leases.iter().filter(|lease| lease.until <= now).flat_map(|lease| places(&lease.want()));
    let unread: Vec<_> = expired.filter(|place| !snapshot.records.contains_key(place)).collect();
    if !unread.is_empty() {
        return Ok(Decision::Needs(unread));
    }
    let mut read = BTreeMap::new();
    for (place, bytes) in &snapshot.records {
        read.insert(place.clone(), record::decode::<Record>(bytes.as_deref())?.unwrap_or_default());
    }
    let judge = &mut book.rules.judge;
    judge.set_time(now, now);
    let mut exchange = Exchange {
        me: remote.id,
        owners: record::owners(judge.chain()),
        judge,
        out: &book.out,
        max_delay: book.rules.max_delay,
        header,
        records: read.clone(),
        now,
        timing,
    };
    exchange.notice_loss(remote.seen, batch.ends_quarantine);
    exchange.settle(batch);
    let renewed = exchange.renew(&batch.held);
    let overruled = exchange.overruled(&batch.held);
    let answers = exchange.ask_in_order(&batch.asks);

    let closed_until = exchange.header.closed_until.map(|until| exchange.local(until));
    let Exchange { mut header, records, .. } = exchange;
    header.serial += 1;
    header.now = Some(now);
    header.memos.retain(|_, memo| memo.until() > now);
    let changed =
        records.into_iter().filter(|(place, record)| read[place] != *record).map(|(place, record)| {
            let until = record.values().map(|memo| memo.until()).max().filter(|until| *until > now);
            let bytes = until.map(|_| record::encode(&record)).unwrap_or_default();
            (place, bytes, until.unwrap_or(now) - snapshot.time)
        });
    let writes = Writes { header: record::encode(&header), records: changed.collect() };
    let seen = Seen { epoch: header.epoch, serial: header.serial, reach: header.reach };
    Ok(Decision::Commit(writes, Decided { answers, renewed, overruled, seen, closed_until }))
}

struct Exchange<'a> {
    me: RemoteId,
    judge: &'a mut Judge,
    owners: Vec<Owner>,
    out: &'a Out,
    max_delay: Duration,
    header: Header,
    records: BTreeMap<Place, Record>,
    /// On the server's clock, as are all instants here that are not said to be local.
    now: Instant,
    timing: Timing,
}

impl Exchange<'_> {
    /// What a store has forgotten cannot be known, so it is closed until all of it would have expired.
    fn notice_loss(&mut self, seen: Option<Seen>, ends_quarantine: bool) {
        let header = &mut self.header;
        header.closed_until.take_if(|until| *until <= self.now);
        if ends_quarantine && header.closed_until.take().is_some() {
            header.epoch.reopened = true;
        }
        let Some(seen) = seen.filter(|seen| !seen.reach.is_zero()) else { return };
        let same_epoch = seen.epoch.id == header.epoch.id;
        let from_backup =
            if same_epoch { header.serial < seen.serial } else { header.epoch.began < seen.epoch.began };
        if from_backup {
            header.epoch = Epoch::new(self.now);
        } else if same_epoch {
            return;
        }
        header.reach = header.reach.max(seen.reach);
        let until = header.epoch.began + seen.reach.saturating_add(LEASE).min(self.max_delay);
        if until > self.now && !header.epoch.reopened {
            header.closed_until = header.closed_until.max(Some(until));
        }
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
        let is_open = self.header.closed_until.is_none();
        for (ticket, want) in asks.iter().filter(|_| is_open) {
            let paused = answers.iter().find_map(|(_, older, answer)| match answer {
                Answer::Wait(pause) if older.shares(pause.scope, want) => Some(Answer::Wait(*pause)),
                _ => None,
            });
            answers.push((*ticket, want.clone(), paused.unwrap_or_else(|| self.ask(want))));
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

    /// Lends the judge the memos that `want` can see. Also says when the last of them expires afterwards.
    fn with_memos<Result>(
        &mut self,
        want: &Quota,
        work: impl FnOnce(&mut Judge) -> Result,
    ) -> (Result, Instant) {
        let [key, group] = places(want);
        let about = About::new(&key.1, &group.1);
        let mut own = [&key, &group].map(|place| self.records.remove(place).unwrap_or_default());
        let [key_record, group_record] = &mut own;
        let mut scoped = [key_record, group_record, &mut self.header.memos];
        for (link, owner) in self.judge.chain_mut().links_mut().iter_mut().zip(&self.owners) {
            link.set_memos_of(about, &scoped.each_mut().map(|record| record.remove(owner)));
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
