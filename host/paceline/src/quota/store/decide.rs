//! The middle of an exchange: from what was read to what is to be written. No I/O.

use super::charges::{Charges, read_records};
use super::clock::{self, Timing};
use super::exchange::Exchange;
use super::logs::{self, FleetLog};
use super::record::{self, Entry, Header, Place, Snapshot, Writes, places};
use super::recovery::{self, Seen};
use super::{Batch, Decided};
use crate::quota::Quota;
use crate::quota::book::Book;
use crate::quota::history::Grant;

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
    let (is_new, mut log) = (log.is_none(), log.unwrap_or_else(FleetLog::new));
    if header.serial != log.serial {
        log.unlogged_until = log.unlogged_until.max(header.now.map(|last| last + header.reach));
    }

    let offset = log.clock_offset;
    let clock = clock::read(&mut log, snapshot.time, timing, header.now, remote.clock);
    let now = (timing.sent, clock.time);
    header.closed_until.take_if(|until| *until <= clock.time);
    log.unlogged_until.take_if(|until| *until <= clock.time);
    let has_evicted = snapshot.evicted_keys.is_some_and(|count| log.note_evictions(count));
    let has_lost = book.history.seen.as_ref().is_some_and(|seen| seen.restore(&mut header, &mut log, now));
    let warnings = warnings(log.clock_offset != offset, has_evicted, has_lost);

    // Most often the store lacks just the leases that were spent, which are charged one by one. Otherwise they are
    // among the grants that are claimed.
    let (own, _) = book.history.own();
    let spent: u64 = batch.spent.iter().map(|spent| u64::from(spent.want.cost)).sum();
    let counted = log.origins.get(&own).copied().unwrap_or_default();
    let lacks_only_spent =
        counted.in_all == counted.by_subject && counted.by_subject + spent == batch.own_units;
    let totals = book.history.totals().filter(|(origin, ..)| *origin != own || !lacks_only_spent);
    let totals = totals
        .map(|(origin, units, last)| (origin, if origin == own { batch.own_units } else { units }, last));
    let claimed = recovery::claim(&mut log, &book.history, totals, now);

    // The whole quota's memos are seen through any subject.
    let anybody = (is_new && log.unlogged_until.is_some()).then(|| Quota::named(""));
    let expired = header.leases.iter().filter(|lease| lease.until <= clock.time).map(Entry::want);
    let wants = expired.chain(claimed.iter().filter_map(Grant::want)).chain(anybody.clone());
    let unread: Vec<_> =
        wants.flat_map(|want| places(&want)).filter(|place| !snapshot.records.contains_key(place)).collect();
    if !unread.is_empty() {
        return Ok(Decision::Needs(unread));
    }
    let has_changes = is_new
        || !warnings.is_empty()
        || !batch.is_empty()
        || !claimed.is_empty()
        || !snapshot.records.is_empty();

    let judge = &mut book.rules.judge;
    judge.set_time(clock.time, clock.time);
    let (owners, records) = (record::owners(judge.chain()), read_records(snapshot, &log)?);
    let mut charges = Charges { me: remote.id, judge, owners, header, log, records, now: clock.time };
    if let Some(anybody) = anybody {
        charges.with_memos(&anybody, |_| {});
    }
    charges.add_to_subjects(&claimed);
    let mut exchange = Exchange {
        charges,
        out: &book.out,
        max_delay: book.rules.max_delay,
        timing,
        own_leases: batch.held.clone(),
    };
    exchange.settle(batch, lacks_only_spent.then_some(own));
    let renewed = exchange.renew(&batch.held);
    let overruled = exchange.overruled(&batch.held);
    let answers = exchange.ask_in_order(&batch.asks);

    let mut charges = exchange.charges;
    charges.log.committed_at = Some(timing.sent);
    let writes = has_changes.then(|| charges.writes(snapshot));
    let seen = Seen::new(&charges.header, &charges.log, (clock.time, timing.received));
    let decided = Decided { answers, renewed, overruled, seen, clock, warnings };
    Ok(match writes {
        Some(writes) => Decision::Commit(writes, decided),
        None => Decision::Unchanged(decided),
    })
}

fn warnings(was_stepped: bool, has_evicted: bool, has_lost: bool) -> Vec<&'static str> {
    let warnings = [
        (was_stepped, "the store's clock was stepped, which the quota ignores"),
        (has_lost, "the store lacks data that this process has seen, so that is put back"),
        (
            has_evicted,
            "the store evicts keys, so a subject without a record is charged with all earlier calls; \
             set its maxmemory-policy to noeviction",
        ),
    ];
    warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}
