//! Ids by hash, with linear probing.
//!
//! With a million keys, a look-up is a wait for main memory. A general hash table cannot say where it will
//! look; this one can, so that the wait overlaps other work.

use super::Id;

const VACANT: Slot = Slot { id: Id::MAX, hash: 0 };
const LEAST_SLOTS: usize = 8;
const SMALL: usize = 512;

/// It keeps the hash, so that a resize need not visit the values.
#[derive(Clone, Copy)]
struct Slot {
    id: Id,
    hash: u32,
}

impl Slot {
    fn is_vacant(self) -> bool {
        self.id == VACANT.id
    }
}

#[derive(Default)]
pub struct Index {
    /// None, or a power of two of which a quarter at least is vacant.
    slots: Vec<Slot>,
    len: usize,
}

impl Index {
    /// The first id with this hash that `is_it` accepts.
    #[inline]
    pub fn find(&self, hash: u32, mut is_it: impl FnMut(Id) -> bool) -> Option<Id> {
        if self.slots.is_empty() {
            return None;
        }
        let slot = self.slots[self.seek(hash, |slot| slot.hash == hash && is_it(slot.id))];
        (!slot.is_vacant()).then_some(slot.id)
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        branches::prefetch_read_data::<_, 0>(self.slots.as_ptr().wrapping_add(hash as usize & self.mask()));
    }

    #[inline]
    pub fn insert(&mut self, id: Id, hash: u32) {
        self.len += 1;
        // Where room is cheap, it buys searches that end at their first slot.
        let most = if self.slots.len() < SMALL { self.slots.len() / 4 } else { self.slots.len() / 4 * 3 };
        if self.len > most {
            self.resize((self.slots.len() * 2).max(LEAST_SLOTS));
        }
        self.place(Slot { id, hash });
    }

    /// Says whether it was there.
    pub fn remove(&mut self, id: Id, hash: u32) -> bool {
        if self.find(hash, |other| other == id).is_none() {
            return false;
        }
        let mask = self.mask();
        let mut hole = self.seek(hash, |slot| slot.id == id);
        // A search stops at a vacant slot, so each that had to pass this one moves back.
        let mut at = (hole + 1) & mask;
        while !self.slots[at].is_vacant() {
            let past_home = at.wrapping_sub(self.slots[at].hash as usize) & mask;
            if past_home >= at.wrapping_sub(hole) & mask {
                self.slots[hole] = self.slots[at];
                hole = at;
            }
            at = (at + 1) & mask;
        }
        self.slots[hole] = VACANT;
        self.len -= 1;
        if self.len * 32 < self.slots.len() && self.slots.len() > LEAST_SLOTS {
            self.resize((self.slots.len() / 4).max(LEAST_SLOTS));
        }
        true
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    fn mask(&self) -> usize {
        self.slots.len().saturating_sub(1)
    }

    /// From the hash's own slot on, the first that is vacant or that `stops` accepts.
    #[inline]
    fn seek(&self, hash: u32, mut stops: impl FnMut(Slot) -> bool) -> usize {
        let mut at = hash as usize & self.mask();
        while !self.slots[at].is_vacant() && !stops(self.slots[at]) {
            at = (at + 1) & self.mask();
        }
        at
    }

    #[inline]
    fn place(&mut self, slot: Slot) {
        let at = self.seek(slot.hash, |_| false);
        self.slots[at] = slot;
    }

    #[cold]
    fn resize(&mut self, slots: usize) {
        let old = std::mem::replace(&mut self.slots, vec![VACANT; slots]);
        old.into_iter().filter(|slot| !slot.is_vacant()).for_each(|slot| self.place(slot));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_through_collisions_removals_and_resizes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut index, mut held) = (Index::default(), Vec::new());
        // They collide, and their runs wrap around the end of the slots.
        let hashes = || (0..24).map(|n: u32| n.wrapping_sub(12));
        for id in 0..4000 {
            let share_of_inserts = if id % 1000 < 400 { 8 } else { 2 };
            if held.is_empty() || random.u8(..10) < share_of_inserts {
                let hash = hashes().nth(random.usize(..24)).unwrap();
                index.insert(id, hash);
                held.push((id, hash));
            } else {
                let (id, hash) = held.remove(random.usize(..held.len()));
                assert!(index.remove(id, hash) && !index.remove(id, hash));
            }
            let hash = hashes().nth(random.usize(..24)).unwrap();
            let mut found = Vec::new();
            index.find(hash, |id| {
                found.push(id);
                false
            });
            found.sort_unstable();
            let expected: Vec<_> = held.iter().filter(|held| held.1 == hash).map(|held| held.0).collect();
            assert_eq!(found, expected);
        }
    }
}
