//! Values found by name or by a small stable id, in memory that follows their number.

mod index;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;

/// Values sit in pages, so that growing moves none of them and an emptied page is given back.
pub const PAGE: usize = 1024;
/// The index is split, so that no one resize takes long.
const SHARDS: usize = 64;
/// With no more values than this, fetching ahead is not worth a hash.
const STAYS_CACHED: usize = 4096;
const CACHE_LINE: usize = 64;

/// Stands for a value until it is removed, and may then be used again.
pub type Id = u32;

/// How far a walk over all the values has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(usize);

pub trait Named {
    fn name(&self) -> &str;
}

/// A name's hash, kept from a failed search for the insertion that follows.
#[derive(Clone, Copy)]
pub struct Vacancy {
    shard: usize,
    hash: u32,
}

pub struct Table<T> {
    pages: Vec<Page<T>>,
    /// The lowest is filled first, which lets the others drain.
    pages_with_room: BTreeSet<usize>,
    index: [index::Index; SHARDS],
    hasher: RandomState,
    indexed: usize,
    len: usize,
}

struct Page<T> {
    slots: Vec<Option<T>>,
    holes: Vec<u16>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), holes: Vec::new() }
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            pages_with_room: BTreeSet::new(),
            index: std::array::from_fn(|_| index::Index::default()),
            hasher: RandomState::default(),
            indexed: 0,
            len: 0,
        }
    }
}

impl<T: Named> Table<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Every id in use is below this.
    pub fn id_bound(&self) -> usize {
        self.pages.len() * PAGE
    }

    pub fn find(&self, name: &str) -> Option<Id> {
        if self.indexed == 0 { None } else { self.search(name).ok() }
    }

    pub fn search(&self, name: &str) -> Result<Id, Vacancy> {
        let place = self.place_of(name);
        self.index[place.shard].find(place.hash, |id| self[id].name() == name).ok_or(place)
    }

    /// Starts to fetch what a search for `name` reads first.
    #[inline]
    pub fn prefetch_search(&self, name: &str) {
        if self.indexed > STAYS_CACHED {
            let place = self.place_of(name);
            self.index[place.shard].prefetch(place.hash);
        }
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.pages.get(id as usize / PAGE)?.slots.get(id as usize % PAGE)?.as_ref()
    }

    /// Starts to fetch a value, if there is one.
    #[inline]
    pub fn prefetch(&self, id: Id) {
        let Some(page) = self.pages.get(id as usize / PAGE) else { return };
        let slot = page.slots.as_ptr().wrapping_add(id as usize % PAGE);
        for offset in (0..size_of::<T>()).step_by(CACHE_LINE).chain([size_of::<T>() - 1]) {
            branches::prefetch_read_data::<_, 0>(slot.wrapping_byte_add(offset));
        }
    }

    pub fn insert(&mut self, place: Vacancy, value: T) -> Id {
        let id = self.insert_unindexed(value);
        self.index[place.shard].insert(id, place.hash);
        self.indexed += 1;
        id
    }

    /// Lets a search find the value, unless it finds that name already.
    pub fn index_name(&mut self, id: Id) {
        if let Err(place) = self.search(self[id].name()) {
            self.index[place.shard].insert(id, place.hash);
            self.indexed += 1;
        }
    }

    /// No search finds the value before [`index_name`](Self::index_name).
    pub fn insert_unindexed(&mut self, value: T) -> Id {
        let number = self.pages_with_room.first().copied().unwrap_or_else(|| {
            self.pages_with_room.insert(self.pages.len());
            self.pages.push(Page::default());
            self.pages.len() - 1
        });
        let page = &mut self.pages[number];
        let slot = page.holes.pop().map(usize::from).unwrap_or_else(|| {
            // A table that has filled one page is likely to fill the next.
            page.slots.reserve(if number > 0 { PAGE - page.slots.len() } else { 1 });
            page.slots.push(None);
            page.slots.len() - 1
        });
        page.slots[slot] = Some(value);
        if page.holes.is_empty() && page.slots.len() == PAGE {
            self.pages_with_room.remove(&number);
        }
        self.len += 1;
        (number * PAGE + slot) as Id
    }

    pub fn remove(&mut self, id: Id) -> T {
        let (number, slot) = (id as usize / PAGE, id as usize % PAGE);
        let page = &mut self.pages[number];
        let value = page.slots[slot].take().expect("the id is in use");
        page.holes.push(slot as u16);
        if page.holes.len() == page.slots.len() {
            *page = Page::default();
        }
        self.pages_with_room.insert(number);
        while self.pages.pop_if(|page| page.slots.is_empty()).is_some() {
            self.pages_with_room.remove(&self.pages.len());
        }

        if self.indexed > 0 {
            let place = self.place_of(value.name());
            self.indexed -= usize::from(self.index[place.shard].remove(id, place.hash));
        }
        self.len -= 1;
        value
    }

    pub fn next_ids(&self, cursor: &mut Cursor, most: usize) -> Vec<Id> {
        let mut ids = Vec::with_capacity(most.min(self.len));
        while ids.len() < most
            && let Some(page) = self.pages.get(cursor.0 / PAGE)
        {
            match page.slots.get(cursor.0 % PAGE) {
                Some(slot) => {
                    ids.extend(slot.as_ref().map(|_| cursor.0 as Id));
                    cursor.0 += 1;
                }
                None => cursor.0 += PAGE - cursor.0 % PAGE,
            }
        }
        ids
    }

    /// The values whose ids, divided by [`PAGE`], give `number`.
    pub fn page(&self, number: usize) -> impl Iterator<Item = (Id, &T)> {
        let slots = self.pages.get(number).into_iter().flat_map(|page| &page.slots);
        ((number * PAGE) as Id..).zip(slots).filter_map(|(id, slot)| Some((id, slot.as_ref()?)))
    }

    #[inline]
    fn place_of(&self, name: &str) -> Vacancy {
        let hash = self.hasher.hash_one(name);
        Vacancy { shard: (hash >> 32) as usize % SHARDS, hash: hash as u32 }
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        self.pages[id as usize / PAGE].slots[id as usize % PAGE].as_ref().expect("the id is in use")
    }
}

impl<T> IndexMut<Id> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.pages[id as usize / PAGE].slots[id as usize % PAGE].as_mut().expect("the id is in use")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Named for String {
        fn name(&self) -> &str {
            self
        }
    }

    fn filled(count: u32) -> Table<String> {
        let mut table = Table::default();
        for name in (0..count).map(|n| n.to_string()) {
            table.insert(table.search(&name).unwrap_err(), name);
        }
        table
    }

    #[test]
    fn memory_is_given_back_when_values_go() {
        let mut table = filled(50_000);
        (1..50_000).for_each(|id| drop(table.remove(id)));
        assert_eq!(
            (table.len(), table.id_bound(), table.find("0"), table.find("1")),
            (1, PAGE, Some(0), None)
        );
        assert!(table.index.iter().all(|shard| shard.capacity() <= 32));
    }

    #[test]
    fn a_walk_meets_each_value_once_across_holes_and_empty_pages() {
        let mut table = filled(4000);
        let stays = |id: &Id| id.is_multiple_of(3) && !(1000..2100).contains(id);
        (0..4000).filter(|id| !stays(id)).for_each(|id| drop(table.remove(id)));
        let mut cursor = Cursor::default();
        let batches = std::iter::repeat_with(|| table.next_ids(&mut cursor, 100));
        let met: Vec<Id> = batches.take_while(|batch| !batch.is_empty()).flatten().collect();
        assert_eq!(met, (0..4000).filter(stays).collect::<Vec<_>>());
    }
}
