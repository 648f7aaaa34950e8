//! A pool's logic, with no lock, no I/O and no clock.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::availability::{Availability, keeps_sessions};
use super::call::KeyDigest;
use super::change::{Change, Setup};
use super::diversions::Diversions;
use super::latency::Latency;
use super::roster::Entry;
use super::seats::{Seat, SeatId, Seats};
use super::shadow::Shadow;
use super::status::{Counts, PoolStatus, Snapshot};
use super::{Call, Member, PickError};
use crate::model::{Instant, Outcome, Printable};
use crate::policy::{Guest, PolicyError, PoolView};
use crate::status::PolicyStatus;

/// A call in flight. Give it back to the balancer that issued it; updates and swaps do not spoil it.
#[derive(Debug)]
#[must_use = "the call counts as in flight until it is finished"]
pub struct Ticket {
    seat: SeatId,
    key: Option<KeyDigest>,
    pub(super) entry: Arc<Entry>,
    pub(super) started: Instant,
}

impl Ticket {
    /// Where the call goes.
    pub fn member(&self) -> &Member {
        &self.entry.member
    }
}

/// Why a call passes over a usable member. A call with nowhere else to go gives these up, the least first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum PassOver {
    SlowStart,
    Diversion,
    Rest,
}

/// Picks members and learns from how their calls end. It sets no timers: time is passed in.
pub struct Balancer {
    pub(super) name: SmolStr,
    pub(super) setup: Arc<Setup>,
    pub(super) counts: Counts,
    guest: Guest,
    shadow: Option<Shadow>,
    seats: Seats,
    availability: Availability,
    diversions: Diversions,
    /// Between picks, `loads` mirrors the listed seats and `excluded` is what `availability` found.
    view: PoolView,
    /// Room for the exclusions of one pick.
    scratch: Vec<u32>,
    /// Of every member's successful calls.
    latency: Latency,
    in_flight: u32,
    /// The member that the native fallback chose last.
    fallback: u32,
    /// The latest instant seen. Threads read the clock before they take the lock, so they come out of order.
    now: Instant,
}

impl Balancer {
    pub(super) fn start(name: SmolStr, now: Instant, setup: Setup) -> Result<Self, PolicyError> {
        let guest = setup.start(&setup.policy)?;
        let shadow = setup.start_shadow();
        let setup = Arc::new(setup);
        let mut balancer = Self {
            name,
            setup: Arc::clone(&setup),
            counts: Counts::default(),
            guest,
            shadow: None,
            seats: Seats::default(),
            availability: Availability::default(),
            diversions: Diversions::default(),
            view: PoolView::default(),
            scratch: Vec::new(),
            latency: Latency::default(),
            in_flight: 0,
            fallback: 0,
            now,
        };
        balancer.commit(now, Change { setup, guest: None, shadow });
        Ok(balancer)
    }

    /// Cuts over. Returns what was replaced, which takes long enough to free that a lock should not wait.
    pub(super) fn commit(&mut self, now: Instant, change: Change) -> impl Sized + use<> {
        self.now = self.now.max(now);
        let old_setup = mem::replace(&mut self.setup, change.setup);
        // The new settings may turn ejection off, and diversions with it.
        if old_setup.health != self.setup.health {
            self.diversions = Diversions::default();
        }
        let old_guest = change.guest.map(|mut guest| {
            guest.inherit(&mut self.guest);
            mem::replace(&mut self.guest, guest)
        });
        let mut old_shadow = self.shadow.take();
        self.shadow = self.setup.shadow.as_ref().and_then(|policy| match change.shadow {
            Some(started) => Some(Shadow::new(policy, started, old_shadow.as_mut())),
            None => old_shadow.take(),
        });
        self.seats.reseat(self.now, &self.setup.roster);
        self.view.loads = self.seats.listed().map(Seat::load).collect();
        self.review();
        (old_setup, old_guest, old_shadow)
    }

    fn review(&mut self) {
        let found =
            Availability::review(self.now, &self.setup.health, &mut self.seats, &mut self.view.excluded);
        if found.panic && !self.availability.panic {
            tracing::warn!(pool = %Printable(&self.name), "too few members are healthy; using the ejected ones too");
        }
        self.availability = found;
    }

    fn advance(&mut self, now: Instant) {
        self.now = self.now.max(now);
        if self.availability.expires.is_some_and(|expires| expires <= self.now) {
            self.review();
        }
    }

    /// Chooses a member that `call` has not tried, and counts the call as in flight.
    pub fn pick(&mut self, now: Instant, call: &mut Call<'_>) -> Result<Ticket, PickError> {
        self.advance(now);
        let (index, key) = self.choose(call).inspect_err(|_| self.counts.unserved += 1)?;
        let index = index as usize;
        self.counts.picks += 1;
        self.in_flight += 1;
        let id = self.seats.ids()[index];
        let seat = &mut self.seats[id];
        seat.picks += 1;
        seat.in_flight += 1;
        self.view.loads[index].in_flight = seat.in_flight;
        if self.availability.any_warming()
            && let Some(warmth) = seat.standing.warmth(self.now, &self.setup.health)
        {
            seat.skipped_until_pick =
                self.counts.picks + self.availability.picks_to_sit_out(seat.member().weight, warmth);
        }
        call.tried.add(&seat.member().name);
        Ok(Ticket { seat: id, key, entry: Arc::clone(&seat.entry), started: self.now })
    }

    fn choose(&mut self, call: &Call<'_>) -> Result<(u32, Option<KeyDigest>), PickError> {
        let bytes = call.hash_key.map_or(0, <[u8]>::len);
        if bytes > Call::MAX_KEY_BYTES {
            return Err(PickError::KeyTooLong { bytes, limit: Call::MAX_KEY_BYTES });
        }
        if self.availability.usable == 0 {
            return Err(if self.seats.ids().is_empty() { PickError::Empty } else { PickError::Unavailable });
        }
        let affinity = call.affinity.and_then(|token| self.setup.roster.index_of_token(token));
        let draining = affinity.filter(|&index| {
            keeps_sessions(&self.seats[self.seats.ids()[index as usize]], &self.setup.health)
        });
        let key = KeyDigest::of(call);
        let is_diverted = !self.diversions.members(self.now, key).is_empty();
        if call.tried.is_empty() && !self.availability.any_passed_over() && !is_diverted && draining.is_none()
        {
            return Ok((self.ask(call.hash_key, affinity)?, key));
        }
        self.exclude_for(call, key, affinity, draining)?;
        mem::swap(&mut self.view.excluded, &mut self.scratch);
        let chosen = self.ask(call.hash_key, affinity);
        mem::swap(&mut self.view.excluded, &mut self.scratch);
        Ok((chosen?, key))
    }

    /// Fills `scratch` with the members that this call may not have. It may have the `draining` one.
    fn exclude_for(
        &mut self,
        call: &Call<'_>,
        key: Option<KeyDigest>,
        affinity: Option<u32>,
        draining: Option<u32>,
    ) -> Result<(), PickError> {
        for least in [Some(PassOver::SlowStart), Some(PassOver::Diversion), Some(PassOver::Rest), None] {
            let heeds = |reason| least.is_some_and(|least| reason >= least);
            // A session stays on its member through a slow start or a rest, but not once it keeps failing there.
            let has_no_session = |index: &u32| Some(*index) != affinity;
            self.scratch.clone_from(&self.view.excluded);
            self.scratch.retain(|&index| Some(index) != draining);
            self.scratch.extend(call.tried.iter().filter_map(|name| self.setup.roster.index_of_name(name)));
            if heeds(PassOver::SlowStart) {
                let sitting_out = self.availability.sitting_out(&self.seats, self.counts.picks);
                self.scratch.extend(sitting_out.filter(has_no_session));
            }
            if heeds(PassOver::Diversion) {
                let names = self.diversions.members(self.now, key).iter();
                self.scratch.extend(names.filter_map(|name| self.setup.roster.index_of_name(name)));
            }
            if heeds(PassOver::Rest) {
                self.scratch.extend(self.availability.resting().filter(has_no_session));
            }
            self.scratch.sort_unstable();
            self.scratch.dedup();
            if self.scratch.len() < self.seats.ids().len() {
                if let Some(key) = key.filter(|_| !heeds(PassOver::Diversion)) {
                    self.diversions.start_over(key);
                }
                return Ok(());
            }
        }
        Err(PickError::Exhausted)
    }

    /// At least one member must be left to choose.
    fn ask(&mut self, hash_key: Option<&[u8]>, affinity: Option<u32>) -> Result<u32, PickError> {
        let answer = self.guest.pick(self.now, hash_key, affinity, &mut self.view);
        let chosen = answer.unwrap_or_else(|_| self.next_in_turn());
        if let Some(shadow) = &mut self.shadow {
            let answer = shadow.pick(self.now, hash_key, affinity, &mut self.view);
            shadow.compare(hash_key, chosen, answer, &self.setup.roster);
        }
        chosen.ok_or(PickError::Declined)
    }

    fn next_in_turn(&mut self) -> Option<u32> {
        let count = self.view.loads.len() as u32;
        let mut turns = (1..=count).map(|step| (self.fallback + step) % count);
        self.fallback = turns.find(|index| self.view.excluded.binary_search(index).is_err())?;
        Some(self.fallback)
    }

    /// Ends a call whose answer came after `took`. With no outcome, the caller gave up on it.
    pub(super) fn end(&mut self, now: Instant, ticket: &Ticket, outcome: Option<Outcome>, took: Duration) {
        self.advance(now);
        self.in_flight -= 1;
        self.seats[ticket.seat].in_flight -= 1;
        self.record_latency(ticket.seat, outcome, took);
        self.record_health(ticket, outcome);
        let seat = &self.seats[ticket.seat];
        match seat.index {
            Some(index) => self.view.loads[index as usize] = seat.load(),
            None => self.seats.free_if_drained(ticket.seat),
        }
    }

    /// Rests a member that refused or failed a call with a `Retry-After` of `wait`. With any other outcome, the
    /// wait is about that call alone, as when a 202 says how soon to poll.
    pub fn rest(&mut self, now: Instant, ticket: &Ticket, outcome: Outcome, wait: Duration) {
        if wait.is_zero() || !matches!(outcome, Outcome::Throttled | Outcome::Failed) {
            return;
        }
        self.advance(now);
        // A key that fails everywhere must not rest one member after another.
        if let Some(key) = ticket.key.filter(|_| outcome == Outcome::Failed) {
            if self.diversions.is_suspect(key) {
                return;
            }
            self.diversions.divert(self.now, key, &ticket.member().name);
        }
        let length = wait.min(self.setup.max_rest);
        let standing = &mut self.seats[ticket.seat].standing;
        let was_resting = standing.rest_end(self.now).is_some();
        standing.rests_until = standing.rests_until.max(Some(self.now + length));
        // A rest that only grew is found by the review at its old end.
        if !was_resting {
            let (pool, member) = (Printable(&self.name), Printable(ticket.member().name()));
            tracing::debug!(%pool, %member, "resting for {}", humantime::format_duration(length));
            self.review();
        }
    }

    fn record_latency(&mut self, id: SeatId, outcome: Option<Outcome>, took: Duration) {
        let latency = &mut self.seats[id].latency;
        match outcome {
            Some(Outcome::Succeeded | Outcome::Waiting | Outcome::Terminal) => {
                latency.observe(self.now, took);
                self.latency.observe(self.now, took);
            }
            Some(Outcome::Failed | Outcome::Throttled) => {
                let busy = self.in_flight.div_ceil(self.availability.usable.max(1) as u32);
                latency.observe(self.now, took.max(self.latency.penalty(busy)));
            }
            Some(Outcome::Deferred | Outcome::Cancelled) | None => latency.observe_at_least(self.now, took),
        }
    }

    fn record_health(&mut self, ticket: &Ticket, outcome: Option<Outcome>) {
        match outcome {
            Some(Outcome::Succeeded | Outcome::Waiting | Outcome::Terminal) => {
                self.seats[ticket.seat].standing.succeed(self.now);
                if let Some(key) = ticket.key {
                    self.diversions.succeed(self.now, key, self.now + self.setup.health.eject_for);
                }
            }
            Some(Outcome::Failed) => self.record_failure(ticket),
            Some(Outcome::Throttled | Outcome::Deferred | Outcome::Cancelled) | None => {}
        }
    }

    /// Ejects the member if several keys keep failing on it, and diverts the key if it alone does.
    fn record_failure(&mut self, ticket: &Ticket) {
        let (seat, health) = (&mut self.seats[ticket.seat], &self.setup.health);
        seat.failed_calls += 1;
        if let Some(suspect) = ticket.key.filter(|&key| self.diversions.is_suspect(key)) {
            self.diversions.divert(self.now, suspect, &seat.member().name);
            return;
        }
        seat.standing.fail(ticket.key);
        if let Some(key) = seat.standing.failing_key(health) {
            // Where nobody may be ejected, no key is moved either. Sessions leave a draining member regardless.
            if health.max_ejected > 0.0 || !seat.is_up() {
                self.diversions.divert(self.now, key, &seat.member().name);
            }
        } else if seat.standing.is_failing(health) && seat.is_up() && self.availability.may_eject {
            self.eject(ticket.seat);
        }
    }

    fn eject(&mut self, id: SeatId) {
        let seat = &mut self.seats[id];
        let length = seat.standing.eject(self.now, &self.setup.health);
        seat.ejections += 1;
        self.counts.ejections += 1;
        let (pool, member) = (Printable(&self.name), Printable(seat.member().name()));
        tracing::warn!(%pool, %member, "ejected for {}", humantime::format_duration(length));
        self.review();
    }

    pub(super) fn snapshot(&mut self, now: Instant) -> Snapshot {
        self.advance(now);
        let seats = self.seats.listed().chain(self.seats.removed()).cloned().collect();
        let status = PoolStatus {
            name: self.name.to_string(),
            policy: PolicyStatus::of(&self.guest),
            shadow: self.shadow.as_ref().map(Shadow::status),
            members: Vec::new(),
            usable: self.availability.pickable(),
            panic: self.availability.panic,
            in_flight: self.in_flight,
            picks: self.counts.picks,
            unserved: self.counts.unserved,
            ejections: self.counts.ejections,
            changes: self.counts.changes,
            rejections: self.counts.rejections,
            members_error: self.counts.members_error.clone(),
            settings_error: self.counts.settings_error.clone(),
        };
        Snapshot { status, seats, health: self.setup.health.clone(), now: self.now }
    }
}
