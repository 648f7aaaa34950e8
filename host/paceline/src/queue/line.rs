//! The order of due keys: higher levels first, groups in turn, and within a group first come, first served.

use smol_str::SmolStr;

use super::entry::Entry;
use super::list::{Linked, Links, List};
use crate::levels::{HIGH, LOW, Level, Levels, NORMAL};
use crate::model::{Pause, Priority};
use crate::table::{Id, Named, Table};

/// A group's lanes are the three levels and this.
const PAUSED: usize = 3;

/// After this many passes there is just room for both lower levels, and for what their groups owe.
const LOOK_AHEAD: u8 = 4;

impl Level for List {
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

pub struct Group {
    pub name: SmolStr,
    pub running: u32,
    /// While it is paused, it is in no turn order.
    pub pause: Option<Pause>,
    keys: u32,
    due: Levels<List>,
    links: [Links; 4],
}

#[derive(Default)]
pub struct Line {
    pub groups: Table<Group>,
    /// At each level, the groups that hold a due key and are not paused.
    turns: Levels<List>,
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
        let wanted = self.level_at_risk().or(self.turns.highest())?;
        let level = self.turns.owed_before(wanted).unwrap_or(wanted);
        let due = &self.groups[self.turns.lists[level].front()?].due;
        due.lists[due.owed_before(level).unwrap_or(level)].front()
    }

    /// A level's next group may owe its own other levels a start first, so such a level goes early.
    fn level_at_risk(&self) -> Option<usize> {
        let overall = &self.turns.passes;
        let is_at_risk = |&level: &usize| {
            let Some(group) = self.turns.lists[level].front() else { return false };
            let own = &self.groups[group].due;
            let is_paid_anyway = |other: usize| {
                self.turns.lists[other].front() == Some(group) && own.passes[other] <= overall[other]
            };
            let may_owe = |other| own.has_waited(other, overall[level] - 1) && !is_paid_anyway(other);
            [LOW, NORMAL, HIGH].into_iter().any(|other| other != level && may_owe(other))
        };
        let waiting = [LOW, NORMAL, HIGH].into_iter().filter(|&level| overall[level] >= LOOK_AHEAD);
        waiting.filter(is_at_risk).max_by_key(|&level| overall[level])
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
