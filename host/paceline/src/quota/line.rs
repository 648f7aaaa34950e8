//! Who waits behind which pause, arranged so that finding the next to serve scans past nobody.
//!
//! A *gate* is something that can be paused: a subject, a group or all of one quota. Waiters whom the same
//! gates have lately stopped share a *lane*, and a lane is parked at one of its gates. When a gate opens,
//! only its oldest waiter is looked at, and the next only if the gate is still open. When two quotas take
//! turns at refusing, a whole lane moves between them in one step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Quota;
use super::ledger::AccountId;
use crate::model::{Instant, Scope};

/// A place in line. Lower is older.
pub(super) type Ticket = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Gate {
    /// A quota's name, a scope, and the subject or group in it.
    Paused(SmolStr, Scope, SmolStr),
    /// This quota can set no more aside for now.
    Full(SmolStr),
    /// This controller has no worker for the keys that it was sent.
    Busy(AccountId),
    /// Never closed. Waiters start here.
    Entrance,
}

impl Gate {
    pub fn of(want: &Quota, scope: Scope) -> Self {
        let within = match scope {
            Scope::Key => want.subject.clone(),
            Scope::Group => want.group(),
            Scope::All => SmolStr::default(),
        };
        Self::Paused(want.name.clone(), scope, within)
    }

    /// The gates whose scope holds `want`.
    pub fn around(want: &Quota) -> [Self; 3] {
        [Scope::All, Scope::Group, Scope::Key].map(|scope| Self::of(want, scope))
    }

    pub fn quota(&self) -> Option<&SmolStr> {
        match self {
            Self::Paused(quota, ..) | Self::Full(quota) => Some(quota),
            Self::Busy(_) | Self::Entrance => None,
        }
    }
}

/// Why a gate is closed, and what opens it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Closure {
    pub since: Instant,
    /// None leaves it to [`Line::open`].
    pub until: Option<Instant>,
    /// A permit in its scope comes back.
    pub on_finish: bool,
    /// A grant in its scope is given up.
    pub on_release: bool,
    /// A grant in its scope is used.
    pub on_use: bool,
}

impl Closure {
    pub fn new(since: Instant, until: Option<Instant>) -> Self {
        Self { since, until, on_finish: false, on_release: false, on_use: false }
    }
}

/// The gates that a lane's waiters have in common, sorted.
type LaneName = Arc<[Gate]>;

struct Lane {
    waiters: BTreeSet<Ticket>,
    parked_at: Gate,
}

#[derive(Default)]
struct GateState {
    closure: Option<Closure>,
    last_pause: Duration,
    /// The oldest waiter of each lane that is parked here.
    heads: BTreeSet<Ticket>,
}

struct Place {
    lane: LaneName,
    /// The gates of `lane`, in the order in which they stopped this waiter.
    stopped_by: Vec<Gate>,
    moves: usize,
}

/// A gate has an entry only while it is closed or has waiters.
#[derive(Default)]
pub(super) struct Line {
    gates: HashMap<Gate, GateState>,
    lanes: HashMap<LaneName, Lane>,
    places: HashMap<Ticket, Place>,
    /// The oldest waiter at each open gate.
    ready: BTreeSet<Ticket>,
    timers: BTreeSet<(Instant, Gate)>,
    #[cfg(test)]
    steps: usize,
}

impl Line {
    /// The oldest waiter whose gate is open.
    pub fn first(&self) -> Option<Ticket> {
        self.ready.first().copied()
    }

    /// The gate at which `ticket` waits, and how long its last pause was.
    pub fn gate_of(&self, ticket: Ticket) -> Option<(&Gate, Duration)> {
        let gate = &self.lanes[&self.places.get(&ticket)?.lane].parked_at;
        Some((gate, self.gates[gate].last_pause))
    }

    pub fn closure(&self, gate: &Gate) -> Option<&Closure> {
        self.gates.get(gate)?.closure.as_ref()
    }

    pub fn next_opening(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn close(&mut self, gate: &Gate, closure: Closure) {
        self.set_closure(gate, Some(closure));
    }

    pub fn open(&mut self, gate: &Gate) {
        self.open_if(gate, |_| true);
    }

    pub fn open_if(&mut self, gate: &Gate, applies: impl Fn(&Closure) -> bool) {
        if self.closure(gate).is_some_and(applies) {
            self.set_closure(gate, None);
        }
    }

    pub fn open_due(&mut self, now: Instant) {
        while let Some((_, gate)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.set_closure(&gate, None);
        }
    }

    /// Ends every pause of one quota.
    pub fn open_quota(&mut self, name: &SmolStr) {
        let gates: Vec<_> = self.gates.keys().filter(|gate| gate.quota() == Some(name)).cloned().collect();
        for gate in &gates {
            self.open(gate);
        }
    }

    /// Puts `ticket`, in line or not, behind `gate`.
    pub fn park(&mut self, ticket: Ticket, gate: &Gate) {
        if let Some(place) = self.places.get(&ticket).filter(|place| place.lane.contains(gate)) {
            let lane = place.lane.clone();
            return self.change_lane(&lane, |lane| lane.parked_at = gate.clone());
        }
        let (mut stopped_by, moves) =
            self.take_out(ticket).map_or_else(Default::default, |old| (old.stopped_by, old.moves + 1));
        stopped_by.push(gate.clone());
        // Forgetting old gates lets waiters with different subjects meet in one lane. Remembering more as
        // the moves add up bounds the moves of each.
        stopped_by.drain(..stopped_by.len().saturating_sub(2 + moves / 4));
        let mut gates = stopped_by.clone();
        gates.sort();
        let name = LaneName::from(gates);
        let name = self.lanes.get_key_value(&name).map_or(name, |(shared, _)| shared.clone());
        let empty = || Lane { waiters: BTreeSet::new(), parked_at: gate.clone() };
        self.lanes.entry(name.clone()).or_insert_with(empty);
        self.change_lane(&name, |lane| {
            lane.waiters.insert(ticket);
            lane.parked_at = gate.clone();
        });
        self.places.insert(ticket, Place { lane: name, stopped_by, moves });
    }

    pub fn remove(&mut self, ticket: Ticket) {
        if self.take_out(ticket).is_some() {
            shrink(&mut self.places);
            shrink(&mut self.lanes);
        }
    }

    fn take_out(&mut self, ticket: Ticket) -> Option<Place> {
        let place = self.places.remove(&ticket)?;
        self.change_lane(&place.lane, |lane| {
            lane.waiters.remove(&ticket);
        });
        Some(place)
    }

    fn change_lane(&mut self, name: &LaneName, change: impl FnOnce(&mut Lane)) {
        let Some(lane) = self.lanes.get_mut(name) else { return };
        let (old_head, old_gate) = (lane.waiters.first().copied(), lane.parked_at.clone());
        change(lane);
        let (head, gate) = (lane.waiters.first().copied(), lane.parked_at.clone());
        if head.is_none() {
            self.lanes.remove(name);
        }
        // In this order, so that a gate which keeps its lane is never empty, and forgotten, in between.
        if let Some(head) = head {
            self.change_gate(&gate, |state| {
                state.heads.insert(head);
            });
        }
        if let Some(old_head) = old_head.filter(|_| head != old_head || gate != old_gate) {
            self.change_gate(&old_gate, |state| {
                state.heads.remove(&old_head);
            });
            // That took the head out of `ready`, where its new gate may want it.
            self.change_gate(&gate, |_| {});
        }
    }

    fn set_closure(&mut self, gate: &Gate, closure: Option<Closure>) {
        if let Some(until) = self.closure(gate).and_then(|old| old.until) {
            self.timers.remove(&(until, gate.clone()));
        }
        if let Some(until) = closure.and_then(|new| new.until) {
            self.timers.insert((until, gate.clone()));
        }
        self.change_gate(gate, |state| {
            state.closure = closure;
            if let Some(Closure { since, until: Some(until), .. }) = closure {
                state.last_pause = until - since;
            }
        });
    }

    fn change_gate(&mut self, gate: &Gate, change: impl FnOnce(&mut GateState)) {
        #[cfg(test)]
        {
            self.steps += 1;
        }
        let state = self.gates.entry(gate.clone()).or_default();
        let ready = |state: &GateState| state.heads.first().copied().filter(|_| state.closure.is_none());
        if let Some(head) = ready(state) {
            self.ready.remove(&head);
        }
        change(state);
        self.ready.extend(ready(state));
        if state.closure.is_none() && state.heads.is_empty() {
            self.gates.remove(gate);
            shrink(&mut self.gates);
        }
    }
}

/// Gives back the room of a table that has mostly emptied.
pub(super) fn shrink<Key: Eq + std::hash::Hash, Value>(table: &mut HashMap<Key, Value>) {
    if table.capacity() > 64.max(table.len() * 8) {
        table.shrink_to(table.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(number: u64) -> Gate {
        Gate::Busy(AccountId(number))
    }

    fn close(line: &mut Line, gate: &Gate) {
        line.close(gate, Closure::new(Instant::MIN, None));
    }

    /// What the ledger does: the oldest waiter that no closed gate stops.
    fn next(line: &mut Line, gates_of: impl Fn(Ticket) -> Vec<Gate>) -> Option<Ticket> {
        loop {
            let ticket = line.first()?;
            match gates_of(ticket).iter().find(|gate| line.closure(gate).is_some()) {
                Some(gate) => line.park(ticket, gate),
                None => return Some(ticket),
            }
        }
    }

    #[test]
    fn the_next_waiter_is_the_oldest_that_no_gate_stops() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut line = Line::default();
        let mut waiters = std::collections::BTreeMap::new();
        for ticket in 0..20_000 {
            match random.u8(..5) {
                0 => close(&mut line, &gate(random.u64(..8))),
                1 => line.open(&gate(random.u64(..8))),
                2 if waiters.len() < 40 => {
                    let gates: Vec<_> = (0..random.u8(1..5)).map(|_| gate(random.u64(..8))).collect();
                    waiters.insert(ticket, gates);
                    line.park(ticket, &Gate::Entrance);
                }
                _ => {
                    let found = next(&mut line, |ticket| waiters[&ticket].clone());
                    let free = |gates: &Vec<Gate>| gates.iter().all(|gate| line.closure(gate).is_none());
                    assert_eq!(
                        found,
                        waiters.iter().find(|(_, gates)| free(gates)).map(|(ticket, _)| *ticket)
                    );
                    if let Some(ticket) = found.filter(|_| random.u8(..3) == 0) {
                        waiters.remove(&ticket);
                        line.remove(ticket);
                    }
                }
            }
        }
        waiters.keys().for_each(|ticket| line.remove(*ticket));
        (0..8).for_each(|number| line.open(&gate(number)));
        assert!(line.gates.is_empty() && line.lanes.is_empty() && line.ready.is_empty());
    }

    #[test]
    fn gates_that_take_turns_at_refusing_cost_each_waiter_a_few_steps() {
        const WAITERS: u64 = 2000;
        for shared in 1..=3 {
            let mut line = Line::default();
            let gates_of = |ticket| (0..shared).chain([100 + ticket]).map(gate).collect::<Vec<_>>();
            (0..WAITERS).for_each(|ticket| line.park(ticket, &gate(100 + ticket)));
            for ticket in 0..WAITERS {
                for refusing in (0..shared).map(gate) {
                    close(&mut line, &refusing);
                    assert_eq!(next(&mut line, gates_of), None);
                    line.open(&refusing);
                }
                assert_eq!(next(&mut line, gates_of), Some(ticket));
                line.remove(ticket);
            }
            assert!(line.steps < 50 * WAITERS as usize, "{} steps with {shared} gates", line.steps);
        }
    }
}
