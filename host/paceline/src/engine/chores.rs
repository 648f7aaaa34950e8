//! Work on every key, done a batch at a time so that runs go on meanwhile.

use super::{Engine, Glob, HoldError};
use crate::model::{Cause, Event, Instant};
use crate::queue::{Cursor, Id};

pub struct Chore {
    task: Task,
    cursor: Cursor,
}

pub enum Task {
    Revisit,
    Release(Glob),
}

impl Engine {
    /// Lifts the holds on the keys that match, clears their floors and counts, and makes them due.
    pub fn release(&mut self, now: Instant, glob: Glob) -> Result<(), HoldError> {
        self.panel.holds.lift(now, &glob)?;
        self.begin(Task::Release(glob));
        Ok(())
    }

    /// Finishes all the work in the background at once. It fires no timer.
    pub fn catch_up(&mut self, now: Instant) {
        while !self.chores.is_empty() {
            self.do_chores(now);
        }
        while self.queue.has_stale_pauses() {
            self.queue.end_stale_pauses(now);
        }
    }

    /// The live keys, in no stated order.
    pub fn live_keys(&self) -> Vec<String> {
        let mut cursor = Cursor::default();
        let batches = std::iter::repeat_with(|| self.queue.next_batch(&mut cursor));
        let ids = batches.take_while(|batch| !batch.is_empty()).flatten();
        ids.filter(|&id| self.queue.is_live(id)).map(|id| self.queue.key(id).into()).collect()
    }

    /// A `deleted` event for each of the next restored keys that no source has named. None at the end.
    pub(crate) fn unlisted(&self, cursor: &mut Cursor) -> Option<Vec<Event>> {
        let unlisted = self.batch(cursor)?.into_iter().filter(|&id| self.queue.is_unlisted(id));
        Some(unlisted.map(|id| Event::new(self.queue.key(id), Cause::Deleted)).collect())
    }

    /// How many of the next keys match. None at the end.
    pub(crate) fn count_matches(&self, cursor: &mut Cursor, glob: &Glob) -> Option<usize> {
        Some(self.batch(cursor)?.into_iter().filter(|&id| glob.matches(self.queue.key(id))).count())
    }

    /// How many of the next keys have waited for a worker since `since`. None at the end.
    pub(crate) fn count_due_since(&self, cursor: &mut Cursor, since: Instant) -> Option<usize> {
        let batch = self.batch(cursor).filter(|_| self.queue.has_candidate())?;
        Some(batch.into_iter().filter(|&id| self.queue.waits_for_worker_since(id, since)).count())
    }

    pub(super) fn batch(&self, cursor: &mut Cursor) -> Option<Vec<Id>> {
        Some(self.queue.next_batch(cursor)).filter(|batch| !batch.is_empty())
    }

    pub(super) fn begin(&mut self, task: Task) {
        if matches!(task, Task::Revisit) {
            self.chores.retain(|chore| !matches!(chore.task, Task::Revisit));
        }
        self.chores.push_back(Chore { task, cursor: Cursor::default() });
    }

    pub(super) fn do_chores(&mut self, now: Instant) {
        let Some(chore) = self.chores.front_mut() else { return };
        let batch = self.queue.next_batch(&mut chore.cursor);
        for &id in &batch {
            match &chore.task {
                Task::Revisit => self.queue.revisit(now, id, &mut self.panel),
                Task::Release(glob) if glob.matches(self.queue.key(id)) => self.queue.release(now, id),
                Task::Release(_) => {}
            }
        }
        if batch.is_empty() {
            self.chores.pop_front();
        }
    }
}
