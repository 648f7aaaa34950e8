//! Who is alive and who holds what, from successive lists of the Leases. No I/O, and no clock.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::Instant;

/// How many shards the writer of a Lease divides the keys into.
pub(super) const SHARDS_ANNOTATION: &str = "paceline/shards";

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(super) struct Roster {
    controller: String,
    seen: BTreeMap<String, Sighting>,
}

struct Sighting {
    lease: Lease,
    /// When this version was first seen. Its own `renewTime` is by another machine's clock.
    since: Instant,
    live: bool,
}

impl Sighting {
    fn at(mut self, now: Instant) -> Self {
        let seconds = self.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        let duration = Duration::from_secs(seconds.unwrap_or(0).try_into().unwrap_or(0));
        self.live = holder(&self.lease).is_some() && now < self.since + duration;
        self
    }
}

impl Roster {
    pub fn new(controller: &str) -> Self {
        Self { controller: controller.into(), seen: BTreeMap::new() }
    }

    pub fn shard_lease(&self, shard: usize) -> String {
        format!("{}-shard-{shard}", self.controller)
    }

    /// The Lease by which a replica says that it is alive, whether or not it holds a shard.
    pub fn replica_lease(&self, suffix: &str) -> String {
        format!("{}-replica-{suffix}", self.controller)
    }

    /// `now` is after the list arrived.
    pub fn update(&mut self, listed: Vec<Lease>, now: Instant) {
        let mut before = std::mem::take(&mut self.seen);
        for lease in listed {
            let name = lease.name_any();
            let same =
                before.remove(&name).filter(|old| old.lease.resource_version() == lease.resource_version());
            self.seen.insert(name, same.unwrap_or(Sighting { lease, since: now, live: true }).at(now));
        }
        // The holder of a Lease that was deleted may not know yet.
        for (name, old) in before {
            let old = old.at(now);
            if old.live && !self.is_replica(&name) {
                self.seen.insert(name, old);
            }
        }
    }

    pub fn is_free(&self, shard: usize) -> bool {
        self.seen.get(&self.shard_lease(shard)).is_none_or(|sighting| !sighting.live)
    }

    pub fn last_seen(&self, name: &str) -> Option<&Lease> {
        self.seen.get(name).map(|sighting| &sighting.lease)
    }

    pub fn dead_replicas(&self) -> impl Iterator<Item = &Lease> {
        let dead = self.seen.iter().filter(|(name, sighting)| !sighting.live && self.is_replica(name));
        dead.map(|(_, sighting)| &sighting.lease)
    }

    /// A live replica whose shards cut across these, and its count of them.
    pub fn other_layout(&self, shards: u32) -> Option<(&str, &str)> {
        self.live().find_map(|(_, holder, lease)| {
            let theirs = lease.annotations().get(SHARDS_ANNOTATION)?;
            (theirs.parse() != Ok(shards)).then_some((holder, theirs.as_str()))
        })
    }

    /// How many shards a replica should hold. The odd ones go to those who hold most, so that as few as
    /// possible move, and a leader stays the leader.
    pub fn fair_share(&self, identity: &str, shards: u32) -> usize {
        let mut held = BTreeMap::from([(identity, 0_usize)]);
        held.extend(self.live().filter(|(name, ..)| self.is_replica(name)).map(|(_, holder, _)| (holder, 0)));
        for (_, holder, _) in self.live().filter(|(name, ..)| !self.is_replica(name)) {
            held.entry(holder).and_modify(|count| *count += 1);
        }
        let own = (Reverse(held[identity]), identity);
        let rank = held.iter().filter(|&(&other, &count)| (Reverse(count), other) < own).count();
        let shards = shards as usize;
        shards / held.len() + usize::from(rank < shards % held.len())
    }

    /// The name and holder of each Lease that has not expired.
    fn live(&self) -> impl Iterator<Item = (&str, &str, &Lease)> {
        let live = self.seen.iter().filter(|(_, sighting)| sighting.live);
        live.filter_map(|(name, Sighting { lease, .. })| Some((name.as_str(), holder(lease)?, lease)))
    }

    fn is_replica(&self, name: &str) -> bool {
        name.strip_prefix(&self.controller).is_some_and(|rest| rest.starts_with("-replica-"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn lease(name: &str, holder: &str, revision: u32) -> Lease {
        let metadata = json!({"name": name, "resourceVersion": revision.to_string()});
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00.000000Z"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn a_lease_expires_a_duration_after_its_last_change_was_seen_whatever_its_own_clock_says() {
        let (mut roster, start) = (Roster::new("c"), Instant::now());
        for (second, revision, free) in [(0, 1, false), (14, 2, false), (28, 2, false), (29, 2, true)] {
            roster.update(vec![lease("c-shard-0", "a", revision)], start + second * SECOND);
            assert_eq!(roster.is_free(0), free, "at {second} s");
        }
    }

    #[test]
    fn a_released_lease_is_free_at_once_but_a_deleted_one_is_waited_out() {
        let (mut roster, start) = (Roster::new("c"), Instant::now());
        roster.update(vec![lease("c-shard-0", "a", 1), lease("c-shard-1", "a", 1)], start);
        roster.update(vec![lease("c-shard-0", "", 2)], start + SECOND);
        assert_eq!((roster.is_free(0), roster.is_free(1)), (true, false));
        roster.update(vec![], start + 15 * SECOND);
        assert!(roster.is_free(1));
    }

    #[test]
    fn shares_add_up_differ_by_at_most_one_and_favour_those_who_hold_most() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let (shards, replicas) =
                (random.u32(1..20), Vec::from_iter((0..random.u8(1..8)).map(|n| n.to_string())));
            let holders = Vec::from_iter((0..shards).map(|_| random.choice(&replicas).unwrap()));
            let alive = replicas.iter().map(|name| lease(&format!("c-replica-{name}"), name, 1));
            let held =
                holders.iter().enumerate().map(|(n, holder)| lease(&format!("c-shard-{n}"), holder, 1));
            let mut roster = Roster::new("c");
            roster.update(alive.chain(held).collect(), Instant::now());

            let holds = |name| holders.iter().filter(|holder| **holder == name).count();
            let shares =
                Vec::from_iter(replicas.iter().map(|name| (holds(name), roster.fair_share(name, shards))));
            assert_eq!(shares.iter().map(|(_, share)| share).sum::<usize>(), shards as usize);
            for (a, b) in shares.iter().flat_map(|a| shares.iter().map(move |b| (a, b))) {
                assert!(a.1.abs_diff(b.1) <= 1 && (a.0 <= b.0 || a.1 >= b.1), "{shares:?}");
            }
        }
    }
}
