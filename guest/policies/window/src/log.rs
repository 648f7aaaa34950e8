//! When units were used, oldest first. It works on the memo's own bytes, which saves decoding them all.

use paceline_policy::Instant;

/// An instant, then a number of units.
type Entry = [u8; 12];

pub struct Log(Vec<u8>);

impl Log {
    pub fn new(mut bytes: Vec<u8>, has_left: impl Fn(Instant) -> bool) -> Self {
        let entries: &[Entry] = bytes.as_chunks().0;
        let (gone, all) = (entries.partition_point(|entry| has_left(instant(entry))), entries.len());
        bytes.truncate(all * size_of::<Entry>());
        bytes.drain(..gone * size_of::<Entry>());
        Self(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn latest(&self) -> Instant {
        self.entries().last().map_or(Instant::MIN, instant)
    }

    /// The latest entry that must leave before no more than `room` units are left.
    pub fn latest_beyond(&self, room: u32) -> Option<Instant> {
        let mut sum = 0;
        let beyond = self.entries().iter().rfind(|entry| {
            sum += u64::from(units(entry));
            sum > u64::from(room)
        });
        beyond.map(instant)
    }

    pub fn add(&mut self, at: Instant, more: u32) {
        let index = self.first_from(at);
        match self.entries().get(index).filter(|entry| instant(entry) == at) {
            Some(same) => self.replace(index, 1, &entry(at, units(same).saturating_add(more))),
            None => self.replace(index, 0, &entry(at, more)),
        }
    }

    /// Takes out the oldest `count` units that are no older than `from`.
    pub fn remove_from(&mut self, from: Instant, mut count: u32) {
        let index = self.first_from(from);
        while let Some(&oldest) = self.entries().get(index) {
            if units(&oldest) > count {
                return self.replace(index, 1, &entry(instant(&oldest), units(&oldest) - count));
            }
            count -= units(&oldest);
            self.replace(index, 1, &[]);
        }
    }

    fn entries(&self) -> &[Entry] {
        self.0.as_chunks().0
    }

    fn first_from(&self, at: Instant) -> usize {
        self.entries().partition_point(|entry| instant(entry) < at)
    }

    fn replace(&mut self, index: usize, entries: usize, with: &[u8]) {
        let start = index * size_of::<Entry>();
        self.0.splice(start..start + entries * size_of::<Entry>(), with.iter().copied());
    }
}

fn entry(at: Instant, units: u32) -> Entry {
    let mut entry = Entry::default();
    entry[..8].copy_from_slice(&at.as_nanos().to_le_bytes());
    entry[8..].copy_from_slice(&units.to_le_bytes());
    entry
}

fn instant(&[at @ .., _, _, _, _]: &Entry) -> Instant {
    Instant::from_nanos(u64::from_le_bytes(at))
}

fn units(&[.., a, b, c, d]: &Entry) -> u32 {
    u32::from_le_bytes([a, b, c, d])
}
