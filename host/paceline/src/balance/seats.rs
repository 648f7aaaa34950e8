//! What a pool knows about each member. A seat belongs to a name, so it lasts through updates.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use smol_str::SmolStr;

use super::latency::Latency;
use super::roster::{Entry, Roster};
use super::standing::Standing;
use super::{Member, MemberState};
use crate::model::Instant;
use crate::policy::Load;

/// Good for as long as the member is listed or has a call in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct SeatId(usize);

#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub entry: Arc<Entry>,
    /// Its place in the roster. None for a removed member whose calls have not all ended.
    pub index: Option<u32>,
    pub in_flight: u32,
    pub latency: Latency,
    pub standing: Standing,
    /// During a slow start, it is passed over until the pool has made this many picks.
    pub skipped_until_pick: u64,
    pub picks: u64,
    pub failed_calls: u64,
    pub ejections: u64,
}

impl Seat {
    fn new(entry: Arc<Entry>) -> Self {
        Self {
            entry,
            index: None,
            in_flight: 0,
            latency: Latency::default(),
            standing: Standing::default(),
            skipped_until_pick: 0,
            picks: 0,
            failed_calls: 0,
            ejections: 0,
        }
    }

    pub fn member(&self) -> &Member {
        &self.entry.member
    }

    pub fn is_up(&self) -> bool {
        self.index.is_some() && self.member().state == MemberState::Up
    }

    pub fn load(&self) -> Load {
        Load { in_flight: self.in_flight, latency: self.latency.estimate, measured: self.latency.measured }
    }
}

#[derive(Default)]
pub(super) struct Seats {
    /// Those in `free` hold whoever sat there last.
    all: Vec<Seat>,
    free: Vec<SeatId>,
    by_name: HashMap<SmolStr, SeatId>,
    /// In the roster's order.
    listed: Vec<SeatId>,
}

impl Seats {
    /// Members that stay keep their seats, and so do those that return before their calls have ended.
    pub fn reseat(&mut self, now: Instant, roster: &Roster) {
        // A slow start shields a member behind the others, so there must be others.
        let any_was_up = self.listed().any(Seat::is_up);
        let before = std::mem::take(&mut self.listed);
        for (index, entry) in (0..).zip(&roster.entries) {
            let id = self.by_name.get(&entry.member.name).copied().unwrap_or_else(|| self.add(entry));
            let seat = &mut self[id];
            if any_was_up && !seat.is_up() {
                seat.standing.warming_since = Some(now);
            }
            (seat.entry, seat.index) = (Arc::clone(entry), Some(index));
            self.listed.push(id);
        }
        for id in before {
            let stays = self[id].index.and_then(|index| self.listed.get(index as usize));
            if stays.is_none_or(|other| other.0 != id.0) {
                self[id].index = None;
                self.free_if_drained(id);
            }
        }
    }

    fn add(&mut self, entry: &Arc<Entry>) -> SeatId {
        let seat = Seat::new(Arc::clone(entry));
        let id = self.free.pop().unwrap_or(SeatId(self.all.len()));
        match self.all.get_mut(id.0) {
            Some(vacant) => *vacant = seat,
            None => self.all.push(seat),
        }
        self.by_name.insert(entry.member.name.clone(), id);
        id
    }

    pub fn free_if_drained(&mut self, id: SeatId) {
        let seat = &self.all[id.0];
        if seat.index.is_none() && seat.in_flight == 0 {
            self.by_name.remove(&seat.member().name);
            self.free.push(id);
        }
    }

    pub fn ids(&self) -> &[SeatId] {
        &self.listed
    }

    pub fn listed(&self) -> impl Iterator<Item = &Seat> {
        self.listed.iter().map(|&id| &self[id])
    }

    /// Members that are no longer listed, and still have calls in flight.
    pub fn removed(&self) -> impl Iterator<Item = &Seat> {
        self.all.iter().filter(|seat| seat.index.is_none() && seat.in_flight > 0)
    }
}

impl Index<SeatId> for Seats {
    type Output = Seat;

    fn index(&self, id: SeatId) -> &Seat {
        &self.all[id.0]
    }
}

impl IndexMut<SeatId> for Seats {
    fn index_mut(&mut self, id: SeatId) -> &mut Seat {
        &mut self.all[id.0]
    }
}
