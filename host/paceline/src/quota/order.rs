//! The order among a set of waiters, which is the queue's: by priority, then groups in turn, then the oldest.
//!
//! The queue threads lists through its keys. Here waiters join in the middle, as they come back from other
//! gates, so the sets are sorted instead. The rule among priorities is the same code: see [`Levels`].

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::levels::{HIGH, LOW, Level, Levels, NORMAL};

/// Names a waiter. Lower is older.
pub(super) type Ticket = u64;

/// When a group joined the back of its level. The lowest has the next turn.
pub(super) type Turn = u64;

/// A group, by the hash of its name. Two names that collide would only share their turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupId(u64);

impl GroupId {
    /// The waiters whose turn came and brought them no grant. They go before every other group.
    pub const FRONT: Self = Self(0);

    pub fn of(name: &str) -> Self {
        Self(FixedState::default().hash_one(name).max(1))
    }
}

/// Where a waiter stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// A priority, as an index into [`Levels`].
    pub level: usize,
    pub group: GroupId,
    /// When it joined that group at that level. Lower goes first.
    pub joined: u64,
    pub ticket: Ticket,
}

/// The waiters of one priority. A group is in all three collections or in none.
#[derive(Default)]
struct Rotation {
    waiters: BTreeSet<Position>,
    turn_of: BTreeMap<GroupId, Turn>,
    turns: BTreeSet<(Turn, GroupId)>,
}

impl Level for Rotation {
    fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }
}

impl Rotation {
    fn oldest_of(&self, level: usize, group: GroupId) -> Option<Position> {
        let from = Position { level, group, joined: 0, ticket: 0 };
        self.waiters.range(from..).next().filter(|oldest| oldest.group == group).copied()
    }

    fn set_turn(&mut self, group: GroupId, turn: Turn) {
        let turn = if group == GroupId::FRONT { Turn::MIN } else { turn };
        if let Some(old) = self.turn_of.insert(group, turn) {
            self.turns.remove(&(old, group));
        }
        self.turns.insert((turn, group));
    }
}

/// A set of waiters in order. Every operation is O(log n).
#[derive(Default)]
pub(super) struct Order(Levels<Rotation>);

impl Order {
    /// The highest level that has a waiter.
    pub fn highest(&self) -> Option<usize> {
        self.0.highest()
    }

    /// The waiter whose turn it is.
    pub fn next(&self) -> Option<Position> {
        let highest = self.highest()?;
        self.first_at(self.0.owed_before(highest).unwrap_or(highest)).map(|(first, _)| first)
    }

    /// The first waiter of each level, with its group's turn, to stand for this set in a larger one. A level
    /// that is owed the next turn stands in place of the highest, so that the larger set pays what is owed.
    pub fn heads(&self) -> [Option<(Position, Turn)>; 3] {
        let mut heads = [self.first_at(LOW), self.first_at(NORMAL), self.first_at(HIGH)];
        if let Some(level) = self.highest()
            && let Some(next) = self.0.owed_before(level)
        {
            heads[level] = heads[next].take().map(|(head, turn)| (Position { level, ..head }, turn));
        }
        heads
    }

    /// Whether any level has waiters of more than one group.
    pub fn has_several_groups(&self) -> bool {
        self.0.lists.iter().any(|rotation| rotation.turns.len() > 1)
    }

    /// Adds a waiter. Its group gets `turn`, unless the group is waiting at that level already.
    pub fn insert(&mut self, position: Position, turn: Turn) {
        let rotation = &mut self.0.lists[position.level];
        rotation.waiters.insert(position);
        if !rotation.turn_of.contains_key(&position.group) {
            rotation.set_turn(position.group, turn);
        }
    }

    pub fn remove(&mut self, position: Position) {
        let Position { level, group, .. } = position;
        let rotation = &mut self.0.lists[level];
        rotation.waiters.remove(&position);
        if rotation.oldest_of(level, group).is_none()
            && let Some(turn) = rotation.turn_of.remove(&group)
        {
            rotation.turns.remove(&(turn, group));
        }
        if rotation.is_empty() {
            self.0.passes[level] = 0;
        }
    }

    /// Counts a turn that goes to the waiter at `position`, and gives its group the later turn `next`.
    pub fn count_turn(&mut self, position: Position, next: Turn) {
        // A waiter at the front has passed the lower levels once already, and must not count twice.
        if position.group != GroupId::FRONT || self.highest() != Some(position.level) {
            self.0.count_start(position.level);
        }
        self.send_to_back(position, next);
    }

    /// Gives the group of `position` the later turn `next`, if it is waiting at that level.
    pub fn send_to_back(&mut self, position: Position, next: Turn) {
        let rotation = &mut self.0.lists[position.level];
        if rotation.turn_of.contains_key(&position.group) {
            rotation.set_turn(position.group, next);
        }
    }

    fn first_at(&self, level: usize) -> Option<(Position, Turn)> {
        let rotation = &self.0.lists[level];
        let &(turn, group) = rotation.turns.first()?;
        Some((rotation.oldest_of(level, group)?, turn))
    }
}
