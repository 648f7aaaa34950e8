//! First-in, first-out lists threaded through a table, so that any member leaves in O(1).

use crate::table::{Id, Table};

const END: Id = Id::MAX;

#[derive(Clone, Copy)]
pub struct Links {
    previous: Id,
    next: Id,
}

impl Links {
    pub fn next(self) -> Option<Id> {
        (self.next != END).then_some(self.next)
    }
}

impl Default for Links {
    fn default() -> Self {
        Self { previous: END, next: END }
    }
}

/// A value that can be in one list per lane.
pub trait Linked {
    fn links(&mut self, lane: usize) -> &mut Links;
}

#[derive(Clone, Copy)]
pub struct List {
    front: Id,
    back: Id,
    len: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { front: END, back: END, len: 0 }
    }
}

impl List {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn front(&self) -> Option<Id> {
        (self.front != END).then_some(self.front)
    }

    pub fn push_back(&mut self, table: &mut Table<impl Linked>, lane: usize, id: Id) {
        *table[id].links(lane) = Links { previous: self.back, next: END };
        match self.back {
            END => self.front = id,
            back => table[back].links(lane).next = id,
        }
        self.back = id;
        self.len += 1;
    }

    /// `id` must be a member.
    pub fn remove(&mut self, table: &mut Table<impl Linked>, lane: usize, id: Id) {
        let Links { previous, next } = *table[id].links(lane);
        match previous {
            END => self.front = next,
            previous => table[previous].links(lane).next = next,
        }
        match next {
            END => self.back = previous,
            next => table[next].links(lane).previous = previous,
        }
        self.len -= 1;
    }
}
