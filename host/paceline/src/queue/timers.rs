//! A heap of wake-ups that can be moved and cancelled, so that it never holds a stale one.

use crate::model::Instant;
use crate::table::Id;

/// Four children fill one cache line, and halve the depth.
const ARITY: usize = 4;
const ABSENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleeper {
    Key(Id),
    Group(Id),
}

#[derive(Clone, Copy)]
struct Node {
    at: Instant,
    /// Breaks ties in the order set. It wraps.
    order: u32,
    /// The id, above one bit for its kind.
    sleeper: u32,
}

impl Node {
    fn is_before(&self, other: &Self) -> bool {
        self.at < other.at || (self.at == other.at && self.order.wrapping_sub(other.order).cast_signed() < 0)
    }
}

impl Sleeper {
    fn pack(self) -> u32 {
        match self {
            Self::Key(id) => id << 1,
            Self::Group(id) => id << 1 | 1,
        }
    }

    fn unpack(packed: u32) -> Self {
        if packed & 1 == 0 { Self::Key(packed >> 1) } else { Self::Group(packed >> 1) }
    }
}

#[derive(Default)]
pub struct Timers {
    heap: Vec<Node>,
    /// Where each key, and each group, is in the heap. Apart from the entries, since sifting writes many.
    positions: [Vec<u32>; 2],
    next_order: u32,
}

impl Timers {
    pub fn next(&self) -> Option<Instant> {
        self.heap.first().map(|node| node.at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Sleeper> {
        let sleeper = Sleeper::unpack(self.heap.first().filter(|node| node.at <= now)?.sleeper);
        self.cancel(sleeper);
        Some(sleeper)
    }

    /// Those that are due, and may be the second to fire.
    pub fn runners_up(&self, now: Instant) -> impl Iterator<Item = Sleeper> {
        let children = self.heap.iter().skip(1).take(ARITY);
        children.filter(move |node| node.at <= now).map(|node| Sleeper::unpack(node.sleeper))
    }

    /// Setting the time that is already set keeps its place among ties.
    pub fn set(&mut self, sleeper: Sleeper, at: Instant) {
        let node = Node { at, order: self.next_order, sleeper: sleeper.pack() };
        let position = match self.position_of(node.sleeper) {
            Some(position) if self.heap[position].at == at => return,
            Some(position) => position,
            None => {
                let (positions, id) =
                    (&mut self.positions[node.sleeper as usize & 1], node.sleeper as usize >> 1);
                positions.resize(positions.len().max(id + 1), ABSENT);
                self.heap.push(node);
                self.heap.len() - 1
            }
        };
        self.next_order = self.next_order.wrapping_add(1);
        self.sift(position, node);
    }

    pub fn cancel(&mut self, sleeper: Sleeper) {
        let Some(position) = self.position_of(sleeper.pack()) else { return };
        self.record(sleeper.pack(), ABSENT);
        let last = self.heap.pop().expect("it holds the sleeper");
        if position < self.heap.len() {
            self.sift(position, last);
        }
        give_back(&mut self.heap);
    }

    /// Frees the positions of ids that are no longer in use.
    pub fn trim(&mut self, key_bound: usize, group_bound: usize) {
        for (positions, bound) in self.positions.iter_mut().zip([key_bound, group_bound]) {
            positions.truncate(bound);
            give_back(positions);
        }
    }

    fn position_of(&self, sleeper: u32) -> Option<usize> {
        let position = *self.positions[sleeper as usize & 1].get(sleeper as usize >> 1)?;
        (position != ABSENT).then_some(position as usize)
    }

    fn record(&mut self, sleeper: u32, position: u32) {
        self.positions[sleeper as usize & 1][sleeper as usize >> 1] = position;
    }

    /// Puts `node` where it belongs, starting from a hole at `position`.
    fn sift(&mut self, mut position: usize, node: Node) {
        while position > 0 && node.is_before(&self.heap[(position - 1) / ARITY]) {
            let parent = (position - 1) / ARITY;
            self.put(position, self.heap[parent]);
            position = parent;
        }
        while let Some(child) = self.first_child(position).filter(|&child| self.heap[child].is_before(&node))
        {
            self.put(position, self.heap[child]);
            position = child;
        }
        self.put(position, node);
    }

    fn first_child(&self, position: usize) -> Option<usize> {
        let children = position * ARITY + 1..self.heap.len().min((position + 1) * ARITY + 1);
        children
            .reduce(|first, child| if self.heap[child].is_before(&self.heap[first]) { child } else { first })
    }

    fn put(&mut self, position: usize, node: Node) {
        self.heap[position] = node;
        self.record(node.sleeper, position as u32);
    }
}

fn give_back<T>(items: &mut Vec<T>) {
    if items.capacity() > 1024 && items.len() < items.capacity() / 4 {
        items.shrink_to(items.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_by_time_and_then_in_the_order_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut timers = Timers { next_order: u32::MAX - 500, ..Timers::default() };
        let mut expected: Vec<(Instant, Sleeper)> = Vec::new();
        for _ in 0..3000 {
            let id = random.u32(..200);
            let sleeper = if random.bool() { Sleeper::Key(id) } else { Sleeper::Group(id) };
            let at = Instant::from_nanos(random.u64(1..20));
            if random.u8(..4) == 0 {
                timers.cancel(sleeper);
                expected.retain(|&(_, other)| other != sleeper);
            } else {
                timers.set(sleeper, at);
                if !expected.contains(&(at, sleeper)) {
                    expected.retain(|&(_, other)| other != sleeper);
                    expected.push((at, sleeper));
                }
            }
        }
        expected.sort_by_key(|&(at, _)| at);
        let fired: Vec<_> =
            std::iter::from_fn(|| Some((timers.next()?, timers.pop_due(Instant::MAX)?))).collect();
        assert_eq!(fired, expected);
    }
}
