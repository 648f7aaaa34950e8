//! The order of due keys: higher levels first, groups in turn, and within a group first come, first served.

use smol_str::SmolStr;

use super::entry::Entry;
use super::list::{Linked, Links, List};
use super::table::{Id, Named, Table};
use crate::model::{Pause, Priority};

const LOW: usize = Priority::Low as usize;
const NORMAL: usize = Priority::Normal as usize;
const HIGH: usize = Priority::High as usize;
/// A group's lanes are the three levels and this.
const PAUSED: usize = 3;

/// A level that holds a due key gets at least every tenth start.
const MOST_PASSES: u8 = 9;

/// One list for each priority, and how many starts in a row each has seen go elsewhere.
#[derive(Default)]
struct Levels {
    lists: [List; 3],
    passes: [u8; 3],
}

impl Levels {
    fn holds(&self, level: usize) -> bool {
        self.lists[level].len() > 0
    }

    fn highest(&self) -> Option<usize> {
        [HIGH, NORMAL, LOW].into_iter().find(|&level| self.holds(level))
    }

    fn has_waited(&self, level: usize, passes: u8) -> bool {
        self.holds(level) && self.passes[level] >= passes
    }

    /// The level that must have the next start. Two cannot share the tenth, so one of them takes the ninth.
    fn starving(&self) -> Option<usize> {
        let mut longest_first = [HIGH, NORMAL, LOW];
        longest_first.sort_by_key(|&level| std::cmp::Reverse(self.passes[level]));
        let [longest, second, _] = longest_first;
        let must = self.has_waited(longest, MOST_PASSES) || self.has_waited(second, MOST_PASSES - 1);
        (must && self.holds(longest)).then_some(longest)
    }

    fn could_starve(&self) -> bool {
        self.passes.iter().any(|&passes| passes >= MOST_PASSES - 1)
    }

    fn count_start(&mut self, at: usize) {
        for level in [LOW, NORMAL, HIGH] {
            let passed = level != at && self.holds(level);
            self.passes[level] = if passed { self.passes[level].saturating_add(1) } else { 0 };
        }
    }
}

pub struct Group {
    pub name: SmolStr,
    pub running: u32,
    /// While it is paused, it is in no turn order.
    pub pause: Option<Pause>,
    keys: u32,
    due: Levels,
    links: [Links; 4],
}

#[derive(Default)]
pub struct Line {
    pub groups: Table<Group>,
    /// At each level, the groups that hold a due key and are not paused.
    turns: Levels,
    paused: List,
    len: usize,
}

impl Line {
    /// How many keys are due, those of paused groups included.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn paused_groups(&self) -> &List {
        &self.paused
    }

    pub fn has_next(&self) -> bool {
        self.turns.highest().is_some()
    }

    /// Counts a new key into its group.
    pub fn enrol(&mut self, name: &str) -> Id {
        let id = self.groups.search(name).unwrap_or_else(|vacancy| {
            let (due, links) = Default::default();
            self.groups
                .insert(vacancy, Group { name: name.into(), running: 0, pause: None, keys: 0, due, links })
        });
        self.groups[id].keys += 1;
        id
    }

    /// Counts a key out of its group, and says whether the group went with it.
    pub fn withdraw(&mut self, group: Id) -> bool {
        self.groups[group].keys -= 1;
        let is_empty = self.groups[group].keys == 0;
        if is_empty {
            self.resume(group);
            self.groups.remove(group);
        }
        is_empty
    }

    pub fn join(&mut self, keys: &mut Table<Entry>, key: Id, priority: Priority) {
        let (id, level) = (keys[key].group, priority as usize);
        let group = &mut self.groups[id];
        group.due.lists[level].push_back(keys, 0, key);
        if group.due.lists[level].len() == 1 && group.pause.is_none() {
            self.turns.lists[level].push_back(&mut self.groups, level, id);
        }
        self.len += 1;
    }

    pub fn leave(&mut self, keys: &mut Table<Entry>, key: Id, priority: Priority) {
        let (id, level) = (keys[key].group, priority as usize);
        let group = &mut self.groups[id];
        group.due.lists[level].remove(keys, 0, key);
        if !group.due.holds(level) && group.pause.is_none() {
            self.turns.lists[level].remove(&mut self.groups, level, id);
        }
        self.len -= 1;
    }

    /// The key to start next. It keeps its place until it leaves.
    pub fn next(&self) -> Option<Id> {
        let highest = self.turns.highest()?;
        let level = if self.turns.could_starve() { self.overdue_level().unwrap_or(highest) } else { highest };
        let group = &self.groups[self.turns.lists[level].front()?];
        let level = if group.due.could_starve() { group.due.starving().unwrap_or(level) } else { level };
        group.due.lists[level].front()
    }

    /// A level whose next group owes a start to another of its own levels needs two starts, so it goes early.
    fn overdue_level(&self) -> Option<usize> {
        let needs_two = |level: usize| {
            let owed = self.turns.lists[level].front().and_then(|group| self.groups[group].due.starving());
            self.turns.has_waited(level, MOST_PASSES - 1) && owed.is_some_and(|owed| owed != level)
        };
        self.turns.starving().or_else(|| [NORMAL, LOW].into_iter().find(|&level| needs_two(level)))
    }

    /// Ends the group's turn, after a key of it has left the line to start.
    pub fn count_start(&mut self, id: Id, priority: Priority) {
        let level = priority as usize;
        self.turns.count_start(level);
        self.groups[id].due.count_start(level);
        if self.groups[id].due.holds(level) && self.turns.lists[level].len() > 1 {
            self.turns.lists[level].remove(&mut self.groups, level, id);
            self.turns.lists[level].push_back(&mut self.groups, level, id);
        }
    }

    /// The group must not be paused already.
    pub fn pause(&mut self, id: Id, pause: Pause) {
        for level in [LOW, NORMAL, HIGH] {
            if self.groups[id].due.holds(level) {
                self.turns.lists[level].remove(&mut self.groups, level, id);
            }
        }
        self.groups[id].pause = Some(pause);
        self.paused.push_back(&mut self.groups, PAUSED, id);
    }

    pub fn resume(&mut self, id: Id) {
        if self.groups[id].pause.take().is_none() {
            return;
        }
        self.paused.remove(&mut self.groups, PAUSED, id);
        for level in [LOW, NORMAL, HIGH] {
            if self.groups[id].due.holds(level) {
                self.turns.lists[level].push_back(&mut self.groups, level, id);
            }
        }
    }
}

impl Named for Group {
    fn name(&self) -> &str {
        &self.name
    }
}

impl Linked for Group {
    fn links(&mut self, lane: usize) -> &mut Links {
        &mut self.links[lane]
    }
}
