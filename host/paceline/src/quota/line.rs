//! Who waits behind which pause, arranged so that finding the next to serve scans past nobody.
//!
//! A *gate* is something that can be paused: a subject, a group or all of one quota. Waiters whom the same
//! gates have lately stopped share a *lane*, and a lane is parked at one of its gates. When a gate opens,
//! only its first waiter is looked at, and the next only if the gate is still open. When two quotas take
//! turns at refusing, a whole lane moves between them in one step.
//!
//! Each lane keeps its waiters in an [`Order`], and each gate keeps the heads of its lanes in another. So turns
//! are counted among those who wait for the same thing, and a busy quota or subject uses up no other's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Quota;
use super::ledger::AccountId;
pub(super) use super::order::Ticket;
use super::order::{Order, Position, Turn};
use crate::model::{Instant, Scope};

/// In how many of its gate's other lanes a group that is served goes to the back. It bounds the cost of a turn.
/// In any further lane, the groups behind that one wait until its waiter there is its oldest at the gate.
const MAX_LANES_ROTATED: usize = 8;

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

    /// Greater for a gate that stands in the way of more of a quota's callers.
    fn width(&self) -> u8 {
        match self {
            Self::Entrance | Self::Busy(_) => 0,
            Self::Paused(_, Scope::Key, _) => 1,
            Self::Paused(_, Scope::Group, _) => 2,
            Self::Full(_) => 3,
            Self::Paused(_, Scope::All, _) => 4,
        }
    }

    /// Every gate that can stop `want`.
    pub fn before(want: &Quota) -> impl Iterator<Item = Self> + use<> {
        [Self::Full(want.name.clone())].into_iter().chain(Self::around(want))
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
    /// The cost that was refused. A cheaper take may fit sooner.
    pub cost: u32,
}

impl Closure {
    pub fn new(since: Instant, until: Option<Instant>) -> Self {
        Self { since, until, on_finish: false, on_release: false, on_use: false, cost: 0 }
    }
}

/// The gates that a lane's waiters have in common, sorted.
type LaneName = Arc<[Gate]>;

struct Lane {
    waiters: Order,
    parked_at: Gate,
    /// When it was made, which no other lane shares.
    created: Turn,
    /// Of `waiters`, kept up to date by [`Line::change_lane`].
    summary: Summary,
}

/// What a lane shows the gate at which it is parked.
#[derive(Clone, Copy, Default, PartialEq)]
struct Summary {
    heads: [Option<(Position, Turn)>; 3],
    /// Its key in [`GateState::mixed_lanes`], if it belongs there.
    mixed: Option<(usize, Turn)>,
}

impl Lane {
    fn summarise(&self, name: &LaneName) -> Summary {
        let mixed = self.waiters.has_several_groups().then_some((name.len(), self.created));
        Summary { heads: self.waiters.heads(), mixed }
    }
}

impl Summary {
    fn positions(&self) -> impl Iterator<Item = Position> {
        self.heads.iter().flatten().map(|(head, _)| *head)
    }
}

#[derive(Default)]
struct GateState {
    closure: Option<Closure>,
    last_pause: Duration,
    /// The heads of the lanes that are parked here.
    heads: Order,
    /// Those of the lanes in which one group may hide another. The lanes with the fewest gates come first,
    /// since newcomers join those.
    mixed_lanes: BTreeMap<(usize, Turn), LaneName>,
    /// Its entry in [`Line::ready`].
    ready: Option<Ready>,
}

/// An open gate's width, its highest level and its next waiter. Narrow gates sort first, so that their waiters
/// reach a wider gate before that one is served: see [`Line::wider_gate`].
type Ready = (u8, Reverse<usize>, Ticket);

struct Place {
    position: Position,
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
    /// The next waiter at each open gate.
    ready: BTreeSet<Ready>,
    timers: BTreeSet<(Instant, Gate)>,
    last_turn: Turn,
    #[cfg(test)]
    steps: usize,
}

impl Line {
    /// The next waiter whose gate is open.
    pub fn first(&self) -> Option<Ticket> {
        self.ready.first().map(|(.., ticket)| *ticket)
    }

    /// The waiter that goes first when `gate` is open.
    pub fn first_at(&self, gate: &Gate) -> Option<Ticket> {
        self.gates.get(gate)?.heads.next().map(|next| next.ticket)
    }

    /// The gate at which `ticket` waits, and how long its last pause was.
    pub fn gate_of(&self, ticket: Ticket) -> Option<(&Gate, Duration)> {
        let gate = &self.lanes[&self.places.get(&ticket)?.lane].parked_at;
        Some((gate, self.gates[gate].last_pause))
    }

    /// The widest gate before `wants` that has waiters and is wider than that of `ticket`. When two gates open
    /// at once, the waiter must take its turn there, or it would pass everybody at that gate.
    pub fn wider_gate(&self, ticket: Ticket, wants: &[Quota]) -> Option<Gate> {
        if self.ready.len() < 2 {
            return None;
        }
        let own = self.gate_of(ticket)?.0.width();
        let gates = wants.iter().flat_map(Gate::before);
        gates.filter(|gate| gate.width() > own && self.first_at(gate).is_some()).max_by_key(Gate::width)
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

    /// Puts a waiter, in line or not, behind `gate`. One that is in line must be at `position` already.
    pub fn park(&mut self, position: Position, gate: &Gate) {
        let ticket = position.ticket;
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
        let turn = self.new_turn();
        let empty = || Lane {
            waiters: Order::default(),
            parked_at: gate.clone(),
            created: turn,
            summary: Summary::default(),
        };
        self.lanes.entry(name.clone()).or_insert_with(empty);
        self.change_lane(&name, |lane| {
            lane.waiters.insert(position, turn);
            lane.parked_at = gate.clone();
        });
        self.places.insert(ticket, Place { position, lane: name, stopped_by, moves });
    }

    /// Takes out a waiter whose turn has come, and counts that turn. Gives the highest level at its gate.
    pub fn serve(&mut self, ticket: Ticket) -> Option<usize> {
        let Place { position, lane: name, .. } = self.places.remove(&ticket)?;
        let turn = self.new_turn();
        let lane = &self.lanes[&name];
        let as_head = lane.summary.positions().find(|head| head.ticket == ticket).unwrap_or(position);
        let gate = lane.parked_at.clone();
        let state = &self.gates[&gate];
        let highest = state.heads.highest();
        let others = state.mixed_lanes.values().filter(|other| **other != name);
        let others: Vec<_> = others.take(MAX_LANES_ROTATED).cloned().collect();
        self.change_gate(&gate, |state| {
            state.heads.count_turn(as_head, turn);
            if as_head != position {
                state.heads.send_to_back(position, turn);
            }
        });
        for other in others {
            self.change_lane(&other, |lane| lane.waiters.send_to_back(position, turn));
        }
        self.change_lane(&name, |lane| {
            lane.waiters.count_turn(position, turn);
            lane.waiters.remove(position);
        });
        self.shrink();
        highest
    }

    /// Takes out a waiter that has had no turn.
    pub fn remove(&mut self, ticket: Ticket) {
        if self.take_out(ticket).is_some() {
            self.shrink();
        }
    }

    fn shrink(&mut self) {
        shrink(&mut self.places);
        shrink(&mut self.lanes);
    }

    fn new_turn(&mut self) -> Turn {
        self.last_turn += 1;
        self.last_turn
    }

    fn take_out(&mut self, ticket: Ticket) -> Option<Place> {
        let place = self.places.remove(&ticket)?;
        self.change_lane(&place.lane, |lane| lane.waiters.remove(place.position));
        Some(place)
    }

    /// Changes a lane, and keeps what its gate knows of it in step.
    fn change_lane(&mut self, name: &LaneName, change: impl FnOnce(&mut Lane)) {
        let Some(lane) = self.lanes.get_mut(name) else { return };
        let (mut old, old_gate) = (lane.summary, lane.parked_at.clone());
        change(lane);
        lane.summary = lane.summarise(name);
        let (mut new, gate) = (lane.summary, lane.parked_at.clone());
        if lane.waiters.highest().is_none() {
            self.lanes.remove(name);
        }
        if gate != old_gate {
            self.replace_summary(&old_gate, name, &std::mem::take(&mut old), &Summary::default());
            // As in the queue, a group that was paused joins at the back.
            let turn = self.new_turn();
            new.heads = new.heads.map(|head| head.map(|(position, _)| (position, turn)));
        }
        self.replace_summary(&gate, name, &old, &new);
    }

    fn replace_summary(&mut self, gate: &Gate, lane: &LaneName, old: &Summary, new: &Summary) {
        if old == new {
            return;
        }
        self.change_gate(gate, |state| {
            // The new heads come first, so that a group which stays is never absent, and keeps its turn.
            for &(head, turn) in new.heads.iter().flatten() {
                state.heads.insert(head, turn);
            }
            for gone in old.positions().filter(|old| new.positions().all(|head| head != *old)) {
                state.heads.remove(gone);
            }
            if let Some(key) = old.mixed {
                state.mixed_lanes.remove(&key);
            }
            state.mixed_lanes.extend(new.mixed.map(|key| (key, lane.clone())));
        });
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
        if let Some(old) = state.ready.take() {
            self.ready.remove(&old);
        }
        change(state);
        if state.closure.is_none() {
            let next = state.heads.highest().zip(state.heads.next());
            state.ready = next.map(|(level, next)| (gate.width(), Reverse(level), next.ticket));
        }
        self.ready.extend(state.ready);
        if state.closure.is_none() && state.ready.is_none() {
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
    use crate::levels::NORMAL;
    use crate::quota::order::GroupId;

    fn position(ticket: Ticket, group: u64) -> Position {
        Position { level: NORMAL, group: GroupId::of(&group.to_string()), joined: ticket, ticket }
    }

    fn gate(number: u64) -> Gate {
        Gate::Busy(AccountId(number))
    }

    fn close(line: &mut Line, gate: &Gate) {
        line.close(gate, Closure::new(Instant::MIN, None));
    }

    /// What the ledger does: the first waiter that no closed gate stops.
    fn next(line: &mut Line, gates_of: impl Fn(Ticket) -> Vec<Gate>) -> Option<Ticket> {
        loop {
            let ticket = line.first()?;
            match gates_of(ticket).iter().find(|gate| line.closure(gate).is_some()) {
                Some(gate) => line.park(line.places[&ticket].position, gate),
                None => return Some(ticket),
            }
        }
    }

    #[test]
    fn within_a_group_the_next_waiter_is_the_oldest_that_no_gate_stops() {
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
                    line.park(position(ticket, 0), &Gate::Entrance);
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
                        line.serve(ticket);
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
        for (shared, groups) in (1..=3).flat_map(|shared| [(shared, 1), (shared, WAITERS)]) {
            let mut line = Line::default();
            let gates_of = |ticket| (0..shared).chain([100 + ticket]).map(gate).collect::<Vec<_>>();
            (0..WAITERS).for_each(|ticket| line.park(position(ticket, ticket % groups), &gate(100 + ticket)));
            for ticket in 0..WAITERS {
                for refusing in (0..shared).map(gate) {
                    close(&mut line, &refusing);
                    assert_eq!(next(&mut line, gates_of), None);
                    line.open(&refusing);
                }
                assert_eq!(next(&mut line, gates_of), Some(ticket));
                line.serve(ticket);
            }
            assert!(line.steps < 50 * WAITERS as usize, "{} steps with {shared} gates", line.steps);
        }
    }
}
