//! One policy's memos, in shards that are resized and swept one at a time.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use smol_str::SmolStr;

use super::{MEMO_PARTS, Memo};
use crate::model::{Instant, Scope};
use crate::policy::Limits;

/// The least time between two sweeps of a shard.
const REST: Duration = Duration::from_secs(2);
/// A sweep starts on no further shard once it has looked at this many memos.
const SWEEP_BATCH: usize = 4096;

type Entry = (SmolStr, Memo);

/// Where a memo is kept. Scope `all` ignores the text and the hash.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub scope: Scope,
    pub text: &'a SmolStr,
    pub hash: u64,
}

/// A number of memos and their [`Memo::extra_bytes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub memos: usize,
    pub bytes: usize,
}

impl Size {
    pub fn add(&mut self, memo: &Memo) {
        self.memos += 1;
        self.bytes += memo.extra_bytes();
    }

    pub fn remove(&mut self, memo: &Memo) {
        self.memos -= 1;
        self.bytes -= memo.extra_bytes();
    }

    pub fn fits(self, room: Self) -> bool {
        self.memos <= room.memos && self.bytes <= room.bytes
    }
}

pub(in crate::policy) struct Memos {
    hasher: FixedState,
    /// Scope `all` has one memo, which is neither counted nor swept.
    all: Option<Memo>,
    /// Empty until the first write.
    shards: Vec<Shard>,
    pub(super) size: Size,
    pub(super) room: Size,
    /// No later than any shard's `due`.
    next_sweep: Instant,
}

struct Shard {
    /// For the scopes `key` and `group`.
    tables: [HashTable<Entry>; 2],
    /// When a sweep is next worth its while.
    due: Instant,
    rests_until: Instant,
}

impl Memos {
    pub fn new(seed: u64, limits: &Limits) -> Self {
        Self {
            hasher: FixedState::with_seed(seed),
            all: None,
            shards: Vec::new(),
            size: Size::default(),
            room: Size { memos: limits.memos.get() as usize, bytes: limits.all_memo_bytes() },
            next_sweep: Instant::MAX,
        }
    }

    /// Exchanges the memos, and leaves each side its limits.
    pub fn trade(&mut self, other: &mut Self) {
        std::mem::swap(self, other);
        std::mem::swap(&mut self.room, &mut other.room);
    }

    #[inline]
    pub(super) fn hash(&self, text: &str) -> u64 {
        self.hasher.hash_one(text)
    }

    pub(super) fn place<'a>(&self, scope: Scope, text: &'a SmolStr) -> Place<'a> {
        Place { scope, text, hash: self.hash(text) }
    }

    /// It may have expired.
    #[inline]
    pub(super) fn get(&self, place: Place<'_>) -> Option<&Memo> {
        if place.scope == Scope::All {
            return self.all.as_ref();
        }
        let table = &self.shards.get(part(place.hash))?.tables[place.scope as usize];
        table.find(place.hash, |(text, _)| text == place.text).map(|(_, memo)| memo)
    }

    /// The caller has checked that there is room.
    #[inline]
    pub(super) fn set(&mut self, place: Place<'_>, memo: Memo, now: Instant) {
        if place.scope == Scope::All {
            self.all = Some(memo);
            return;
        }
        if self.shards.is_empty() {
            self.shards.resize_with(MEMO_PARTS, Shard::new);
        }
        let (shard, scope, until) = (&mut self.shards[part(place.hash)], place.scope as usize, memo.until());
        self.size.add(&memo);
        if let Some((_, old)) = shard.tables[scope].find_mut(place.hash, |(text, _)| text == place.text) {
            self.size.remove(&std::mem::replace(old, memo));
        } else {
            let rehash = |(text, _): &Entry| self.hasher.hash_one(text.as_str());
            if shard.tables[scope].len() == shard.tables[scope].capacity() {
                let table = &mut shard.tables[scope];
                drop_expired(table, now, &mut self.size);
                // Room for many, or a table that frees one memo at a time would be swept at every write.
                table.reserve(table.len() / 2, rehash);
            }
            shard.tables[scope].insert_unique(place.hash, (place.text.clone(), memo), rehash);
        }
        self.next_sweep = self.next_sweep.min(shard.sweep_by(until));
    }

    pub(super) fn remove(&mut self, place: Place<'_>) {
        if place.scope == Scope::All {
            self.all = None;
            return;
        }
        let Some(shard) = self.shards.get_mut(part(place.hash)) else { return };
        let table = &mut shard.tables[place.scope as usize];
        let Ok(entry) = table.find_entry(place.hash, |(text, _)| text == place.text) else { return };
        self.size.remove(&entry.remove().0.1);
        if table.is_empty() {
            *table = HashTable::new();
        } else if is_sparse(table) {
            shard.shrink(&self.hasher);
        }
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        (self.size.memos > 0 && self.next_sweep != Instant::MAX).then_some(self.next_sweep)
    }

    pub fn sweep(&mut self, now: Instant) {
        if now < self.next_sweep {
            return;
        }
        let mut seen = 0;
        self.next_sweep = Instant::MAX;
        for shard in &mut self.shards {
            if shard.due <= now && seen < SWEEP_BATCH {
                seen += shard.tables.iter().map(HashTable::len).sum::<usize>();
                let tables = shard.tables.iter_mut();
                let earliest = tables.map(|table| drop_expired(table, now, &mut self.size)).min();
                shard.shrink(&self.hasher);
                (shard.due, shard.rests_until) = (Instant::MAX, now + REST);
                shard.sweep_by(earliest.unwrap_or(Instant::MAX));
            }
            self.next_sweep = self.next_sweep.min(shard.due);
        }
    }

    /// Every memo is in one part, the expired ones too.
    pub(super) fn in_part(&self, part: usize) -> impl Iterator<Item = (Scope, SmolStr, &Memo)> {
        let all =
            self.all.iter().filter(move |_| part == 0).map(|memo| (Scope::All, SmolStr::default(), memo));
        let tables = self.shards.get(part).into_iter().flat_map(|shard| &shard.tables);
        all.chain(
            [Scope::Key, Scope::Group]
                .into_iter()
                .zip(tables)
                .flat_map(|(scope, table)| table.iter().map(move |(text, memo)| (scope, text.clone(), memo))),
        )
    }
}

impl Shard {
    fn new() -> Self {
        Self { tables: Default::default(), due: Instant::MAX, rests_until: Instant::MIN }
    }

    /// Notes that a memo expires at `until`, and gives the shard's `due`.
    #[inline]
    fn sweep_by(&mut self, until: Instant) -> Instant {
        self.due = self.due.min(until.max(self.rests_until));
        self.due
    }

    fn shrink(&mut self, hasher: &FixedState) {
        for table in self.tables.iter_mut().filter(|table| is_sparse(table)) {
            table.shrink_to(table.len() * 2, |(text, _)| hasher.hash_one(text.as_str()));
        }
    }
}

/// The tables use the lowest and the highest bits of a hash, so shards take some from between.
#[inline]
fn part(hash: u64) -> usize {
    (hash >> 40) as usize % MEMO_PARTS
}

fn is_sparse(table: &HashTable<Entry>) -> bool {
    table.len() * 8 < table.num_buckets()
}

/// Gives the earliest expiry of those that stay.
fn drop_expired(table: &mut HashTable<Entry>, now: Instant, size: &mut Size) -> Instant {
    let mut earliest = Instant::MAX;
    table.retain(|(_, memo)| {
        let stays = memo.until() > now;
        if stays {
            earliest = earliest.min(memo.until());
        } else {
            size.remove(memo);
        }
        stays
    });
    earliest
}
