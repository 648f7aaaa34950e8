//! Puts each key where its state says that it belongs: in the line, among the timers, or out of memory.

use smol_str::SmolStr;

use super::entry::{Entry, Place, Presence, Standing};
use super::judge::Judge;
use super::timers::Sleeper;
use super::{BATCH, Queue};
use crate::model::Instant;
use crate::table::{Id, Vacancy};

impl Queue {
    /// When `handle_timeout` next has something to do. [`Instant::MIN`] means at once.
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.more_to_ask || self.has_stale_pauses() {
            return Some(Instant::MIN);
        }
        let pause_ends = self.pause_of_all.map(|pause| pause.until);
        [self.timers.next(), pause_ends].into_iter().flatten().min()
    }

    /// Fires a batch of the timers that are due, and ends a batch of a replaced policy's pauses.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.more_to_ask = false;
        self.pause_of_all.take_if(|pause| pause.until <= now);
        self.end_stale_pauses(now);
        for _ in 0..BATCH {
            for sleeper in self.timers.runners_up(now) {
                if let Sleeper::Key(id) = sleeper {
                    self.keys.prefetch(id);
                }
            }
            match self.timers.pop_due(now) {
                Some(Sleeper::Key(id)) => self.reschedule(now, id),
                Some(Sleeper::Group(id)) => self.line.resume(id),
                None => break,
            }
        }
    }

    /// Every change to an entry ends here. It may forget the key.
    pub(super) fn reschedule(&mut self, now: Instant, id: Id) {
        let entry = &self.keys[id];
        match entry.place {
            Place::Running(_) => return,
            Place::Paused { .. } if entry.not_before <= now => self.move_to(id, Place::Resting),
            _ => {}
        }
        let entry = &mut self.keys[id];
        let standing = entry.current_standing(now, self.max_delay);
        self.standings[std::mem::replace(&mut entry.standing, standing) as usize] -= 1;
        self.standings[standing as usize] += 1;

        let wake = match entry.due(self.max_delay) {
            Some(due) if due <= now => {
                let priority = entry.priority(now);
                let promotion = entry.timer.filter(|&timer| timer > now && entry.timer_priority > priority);
                self.move_to(id, Place::InLine(priority));
                promotion
            }
            due => {
                let forget_at = (due.is_none() && !entry.is_live()).then(|| entry.forget_at(self.max_delay));
                if forget_at.is_some_and(|at| at <= now) {
                    self.forgotten_failures += usize::from(standing == Standing::GaveUp);
                    return self.forget(id);
                }
                let pause_ends = matches!(entry.place, Place::Paused { .. }).then_some(entry.not_before);
                if matches!(entry.place, Place::InLine(_)) {
                    self.move_to(id, Place::Resting);
                }
                pause_ends.or(due).or(forget_at)
            }
        };
        match wake {
            Some(at) => self.timers.set(Sleeper::Key(id), at),
            None => self.timers.cancel(Sleeper::Key(id)),
        }
    }

    /// Keeps the lists and totals in step with the key's place. A key that stays keeps its turn.
    pub(super) fn move_to(&mut self, id: Id, place: Place) {
        match std::mem::replace(&mut self.keys[id].place, place) {
            same if same == place => return,
            Place::InLine(priority) => self.line.leave(&mut self.keys, id, priority),
            Place::Paused { .. } => self.paused_keys.remove(&mut self.keys, 0, id),
            Place::Deferred => self.deferred -= 1,
            Place::Running(_) => self.line.groups[self.keys[id].group].running -= 1,
            Place::Resting => {}
        }
        match place {
            Place::InLine(priority) => self.line.join(&mut self.keys, id, priority),
            Place::Paused { .. } => self.paused_keys.push_back(&mut self.keys, 0, id),
            Place::Deferred => self.deferred += 1,
            Place::Running(_) => self.line.groups[self.keys[id].group].running += 1,
            Place::Resting => {}
        }
    }

    /// Ends a key's own pause, or its wait for a quota. Follow it with `reschedule`.
    pub(super) fn stop_waiting(&mut self, now: Instant, id: Id) {
        let entry = &mut self.keys[id];
        match entry.place {
            // It was due when it was paused, so its spacing is behind it.
            Place::Paused { .. } => entry.not_before = now,
            Place::Deferred => {}
            _ => return,
        }
        self.move_to(id, Place::Resting);
    }

    pub(super) fn resume_group(&mut self, group: Id) {
        self.line.resume(group);
        self.timers.cancel(Sleeper::Group(group));
    }

    pub(super) fn add(&mut self, vacancy: Vacancy, key: SmolStr) -> Id {
        let group = self.line.enrol((self.grouping)(&key));
        self.standings[Standing::Served as usize] += 1;
        self.keys.insert(vacancy, Entry::new(key, group))
    }

    /// The key must not be running.
    pub fn forget(&mut self, id: Id) {
        self.move_to(id, Place::Resting);
        self.timers.cancel(Sleeper::Key(id));
        self.disallow_advance(id);
        let entry = self.keys.remove(id);
        self.standings[entry.standing as usize] -= 1;
        if self.line.withdraw(entry.group) {
            self.timers.cancel(Sleeper::Group(entry.group));
        }
        self.timers.trim(self.keys.id_bound(), self.line.groups.id_bound());
        self.forgotten.push((id, entry.key, entry.presence));
    }

    /// It must come before a key is added.
    #[inline]
    pub fn report_forgotten(&mut self, judge: &mut impl Judge) {
        if !self.forgotten.is_empty() {
            for (id, key, presence) in self.forgotten.drain(..) {
                // Nothing else would tell a later object of that name from this one, if it is not `created`.
                if presence == Presence::Deleted {
                    judge.forget_memos(id, &key);
                }
                judge.vacate(id, &key);
            }
            self.forgotten.shrink_to(BATCH);
        }
    }
}
