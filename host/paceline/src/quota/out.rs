//! Counts the permits of one quota that have not come back.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Quota;
use super::line::shrink;

/// The counts that a policy is told.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Running {
    pub all: u32,
    pub in_group: u32,
}

#[derive(Default)]
pub(super) struct Out {
    pub all: u32,
    /// By the groups of their subjects, which is what any later policy that counts them will ask about.
    by_group: HashMap<SmolStr, u32>,
}

impl Out {
    /// What a policy is told, with the calls `ahead` counted as out too.
    pub fn with<'a>(&self, want: &Quota, ahead: impl Iterator<Item = &'a Quota>) -> Running {
        let group = want.subject_group();
        let mut running = Running { all: self.all, in_group: self.by_group.get(group).copied().unwrap_or(0) };
        for other in ahead {
            running.all += other.takes;
            running.in_group += if other.subject_group() == group { other.takes } else { 0 };
        }
        running
    }

    pub fn add(&mut self, want: &Quota) {
        self.all += 1;
        *self.by_group.entry(want.subject_group().into()).or_default() += 1;
    }

    pub fn remove(&mut self, want: &Quota) {
        self.all -= 1;
        let group = want.subject_group();
        match self.by_group.get_mut(group) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.by_group.remove(group);
                shrink(&mut self.by_group);
            }
        }
    }
}
