use std::collections::BTreeSet;

use crate::{Load, Pool};

/// What a test can do with a fake. These methods exist only in native builds.
impl Pool {
    /// A pool of so many idle, usable members.
    pub fn fake(members: usize) -> Self {
        Self { host: HostPool { loads: vec![Load::default(); members], excluded: BTreeSet::new() } }
    }

    /// A member's load, to change.
    pub fn load_mut(&mut self, index: usize) -> &mut Load {
        &mut self.host.loads[index]
    }

    /// Makes these the members that must not be picked.
    pub fn set_excluded(&mut self, indexes: impl IntoIterator<Item = usize>) -> &mut Self {
        self.host.excluded = indexes.into_iter().collect();
        self
    }
}

pub(crate) struct HostPool {
    loads: Vec<Load>,
    excluded: BTreeSet<usize>,
}

impl HostPool {
    pub fn load(&self, index: usize) -> Load {
        self.loads[index]
    }

    pub fn in_flight(&self) -> Vec<u32> {
        self.loads.iter().map(|load| load.in_flight).collect()
    }

    pub fn excluded(&self) -> Vec<u32> {
        self.excluded.iter().map(|&index| index as u32).collect()
    }
}
