//! What one exchange does with a store's leases and its line: settles, renews and grants.

use std::time::Duration;

use super::charges::Charges;
use super::clock::Timing;
use super::record::Entry;
use super::{Answer, Batch, LEASE, Lease, unique};
use crate::model::{Admission, Instant, Pause, Scope};
use crate::quota::Quota;
use crate::quota::history::Origin;
use crate::quota::line::Ticket;
use crate::quota::out::{Out, Running};
use crate::quota::request::Tenant;

/// How long after its pause a process keeps its place in the fleet's line.
const GRACE: Duration = Duration::from_millis(500);
/// The most places that one process has in that line. It keeps those that come up first.
const MOST_CLAIMS: usize = 16;
/// No process hears of another's finished calls, so a pause that they would end lasts no longer than this.
const FINISH_POLL: Duration = Duration::from_secs(1);

/// Instants are on the store's timeline unless they are said to be local.
pub(super) struct Exchange<'a> {
    pub charges: Charges<'a>,
    pub out: &'a Out,
    pub max_delay: Duration,
    pub timing: Timing,
    /// What each of this process's leases is for. The store keeps the subject, but not a tenant's group.
    pub own_leases: Vec<(u64, Quota)>,
}

impl Exchange<'_> {
    /// Ends the leases that were spent or have run out, and passes the reports on. Those that were spent are charged
    /// to `origin`, and without one have been charged already.
    pub fn settle(&mut self, batch: &Batch, origin: Option<Origin>) {
        let (mut time, now, timing) =
            (self.charges.header.now.unwrap_or(Instant::MIN), self.charges.now, self.timing);
        let mut no_earlier_than = |local: Instant| {
            time = time.max(now - (timing.sent - local));
            time
        };
        for spent in &batch.spent {
            self.charges.header.leases.retain_mut(|lease| {
                if lease.id == spent.lease {
                    let Some(left) = spent.left else { return false };
                    lease.cost = lease.cost.min(left);
                }
                true
            });
            if let Some(origin) = origin {
                self.charges.charge(origin, no_earlier_than(spent.at), &spent.want);
            }
        }
        self.charges.header.leases.retain(|lease| !batch.given_back.contains(&lease.id));
        for reported in &batch.reports {
            let ended = no_earlier_than(reported.at);
            // Too long rather than too short, so that a policy finds the charge at or after the start.
            let took = ended - (now - (timing.received - reported.taken));
            self.charges.with_memos(&reported.want, |judge| {
                judge.hear(ended, &reported.want, took, &reported.report)
            });
        }
        for lease in self.charges.header.leases.extract_if(.., |lease| lease.until <= now).collect::<Vec<_>>()
        {
            self.charges.charge(self.charges.me, now, &lease.want());
        }
        self.charges.header.claims.retain(|(_, claim)| claim.until > now);
    }

    pub fn renew(&mut self, held: &[(u64, Quota)]) -> Vec<Lease> {
        let own =
            self.charges.header.leases.iter_mut().filter(|lease| held.iter().any(|(id, _)| *id == lease.id));
        let renewed = own.map(|lease| {
            lease.until = self.charges.now + LEASE;
            Lease { id: lease.id, until: self.timing.sent + LEASE }
        });
        renewed.collect()
    }

    /// The leases that the policies would refuse now, even with nothing ahead of them. They stay in the
    /// header until they are given back, since they may have been spent while the store was read.
    pub fn overruled(&mut self, held: &[(u64, Quota)]) -> Vec<u64> {
        let now = self.charges.now;
        let refused = held.iter().filter(|(_, want)| {
            self.charges.with_memos(want, |judge| judge.ask(now, want, Running::default())).0 != Admission::Go
        });
        refused.map(|(id, _)| *id).collect()
    }

    /// A pause holds for the later questions in its scope, or small takes would go before a large one.
    pub fn ask_in_order(&mut self, asks: &[(Ticket, Quota)]) -> Vec<(Ticket, Quota, Answer)> {
        let mut answers: Vec<(Ticket, Quota, Answer)> = Vec::new();
        let closure = self.charges.header.closed_until.map(|until| Pause::new(Scope::All, self.local(until)));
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
        let (now, out, me) = (self.charges.now, self.out, self.charges.me);
        let in_scope = |(scope, claim): &(Scope, Entry)| claim.want().shares(*scope, want);
        let own = self.charges.header.claims.iter().position(|claim| claim.1.id == me && in_scope(claim));
        let older = self.charges.header.claims[..own.unwrap_or(self.charges.header.claims.len())]
            .iter()
            .filter(|claim| in_scope(claim));
        let older: Vec<_> = older.map(|(_, claim)| claim).collect();
        let leases = self.charges.header.leases.iter().map(|lease| self.want_of(lease));
        let ahead: Vec<_> = leases.chain(older.iter().map(|claim| claim.want())).collect();
        let leased = self.charges.header.leases.len();
        // What is ahead may go away unused, and no word of that would come.
        let leases = self.charges.header.leases.iter();
        let soonest: Vec<_> = leases.chain(older).map(|entry| (self.want_of(entry), entry.until)).collect();

        // The memos of other subjects have not been read. Without them their takes pass more easily, and
        // so draw no less on what they share with this one.
        let (answer, _) = self.charges.with_memos(want, |judge| {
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
            self.charges.header.claims.remove(index);
        }
        match answer {
            Admission::Go => {
                let id = unique();
                self.own_leases.push((id, want.clone()));
                self.charges.header.leases.push(Entry::new(id, want, now + LEASE));
                Answer::Leased(Lease { id, until: self.timing.sent + LEASE })
            }
            Admission::Never(reason) => Answer::Never(reason),
            Admission::Wait(pause) => {
                let in_the_way = soonest.iter().filter(|(other, _)| other.shares(pause.scope, want));
                let poll = now + if pause.wake_on_finish { FINISH_POLL } else { self.max_delay };
                let until = in_the_way.map(|(_, until)| *until).fold(pause.until.min(poll), Instant::min);
                let place = own.unwrap_or(self.charges.header.claims.len());
                self.claim(place, pause.scope, Entry::new(me, want, until + GRACE));
                Answer::Wait(Pause { until: self.local(until), ..pause })
            }
        }
    }

    fn want_of(&self, entry: &Entry) -> Quota {
        let own = self.own_leases.iter().find(|(id, _)| *id == entry.id);
        Quota { tenant: own.map_or(Tenant::None, |(_, want)| want.tenant.clone()), ..entry.want() }
    }

    fn claim(&mut self, place: usize, scope: Scope, entry: Entry) {
        self.charges.header.claims.insert(place, (scope, entry));
        let own = || {
            self.charges
                .header
                .claims
                .iter()
                .enumerate()
                .filter(|(_, (_, claim))| claim.id == self.charges.me)
        };
        if own().count() > MOST_CLAIMS
            && let Some((last, _)) = own().max_by_key(|(_, (_, claim))| claim.until)
        {
            self.charges.header.claims.remove(last);
        }
    }

    /// No earlier than `at`, on this process's clock.
    fn local(&self, at: Instant) -> Instant {
        self.timing.received + (at - self.charges.now)
    }
}
