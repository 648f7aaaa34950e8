//! Saving and restoring, a step at a time, so that a caller can let go of its lock between steps.

use std::time::SystemTime;
use std::vec;

use smol_str::SmolStr;

use super::Engine;
use super::holds::{KeyFilter, Rule};
use super::state::{Contents, ProgramId, State};
use crate::model::Instant;
use crate::policy::{MEMO_PARTS, SavedMemos, Slot};
use crate::queue::{Cursor, Judge, SavedKey, Started};

const KEYS_PER_STEP: usize = 256;

/// A save under way. Each key is saved as it is at its step.
#[derive(Default)]
pub struct Saving {
    /// Saves only these keys, if they are still another shard's, and forgets them.
    handing_over: Option<KeyFilter>,
    cursor: Cursor,
    /// Kept in pieces, so that no step copies what the steps before it gathered.
    keys: Vec<Vec<SavedKey>>,
    memo_parts: usize,
    memos: Vec<(Slot, SavedMemos)>,
    backoff: Option<String>,
    holds: Vec<Rule>,
}

impl Saving {
    pub fn handing_over(keys: KeyFilter) -> Self {
        Self { handing_over: Some(keys), ..Self::default() }
    }

    /// False when there is no more to do.
    pub fn step(&mut self, now: Instant, engine: &mut Engine) -> bool {
        self.backoff.get_or_insert_with(|| engine.config.backoff.fingerprint());
        if self.memo_parts == 0
            && let Some(mut batch) = engine.batch(&mut self.cursor)
        {
            let (queue, holds) = (&mut engine.queue, &engine.panel.holds);
            if let Some(taken) = &self.handing_over {
                batch.retain(|&id| {
                    taken(queue.key(id)) && !holds.owns(queue.key(id)) && !queue.is_running(id)
                });
            }
            self.keys.push(batch.iter().map(|&id| queue.save(now, id)).collect());
            if self.handing_over.is_some() {
                batch.into_iter().for_each(|id| queue.forget(id));
                engine.queue.report_forgotten(&mut engine.panel);
            }
            return true;
        }
        let (panel, part) = (&engine.panel, self.memo_parts);
        let memos = [
            (Slot::Dedup, panel.dedup.save_memos(now, part)),
            (Slot::Limit, panel.limit.save_memos(now, part)),
            (Slot::Backoff, panel.backoff.save_memos(now, part)),
        ];
        self.memos.extend(memos.into_iter().filter(|(_, memos)| !memos.is_empty()));
        self.memo_parts += 1;
        if self.memo_parts == MEMO_PARTS {
            self.holds = engine.panel.holds.in_force(now).cloned().collect();
        }
        self.memo_parts < MEMO_PARTS
    }

    pub fn finish(self, now: Instant, wall: SystemTime) -> State {
        let contents = Contents {
            backoff: self.backoff.unwrap_or_default(),
            keys: self.keys.into_iter().flatten().collect(),
            memos: self.memos,
            holds: self.holds,
            program: None,
            last_good: None,
        };
        let mut state =
            State { saved_at: now, wall: Instant::from_wall(wall), contents, quotas: Default::default() };
        if let Some(taken) = self.handing_over {
            state.retain(|key| taken(key));
        }
        state
    }
}

/// A restore under way. Keys that the engine holds already stay as they are.
pub struct Restoring {
    backoff: String,
    is_new_program: bool,
    holds: Vec<Rule>,
    memos: Vec<(Slot, SavedMemos)>,
    keys: vec::IntoIter<SavedKey>,
}

impl Restoring {
    /// `program` is the one that restores.
    pub fn new(state: State, program: Option<ProgramId>) -> Self {
        let is_new_program = program.zip(state.contents.program).is_some_and(|(new, old)| new != old);
        let Contents { backoff, mut keys, memos, holds, .. } = state.contents;
        keys.sort_by_cached_key(SavedKey::rank);
        Self { backoff, is_new_program, holds, memos, keys: keys.into_iter() }
    }

    /// False when there is no more to do. `in_flight` is given each run that the save interrupted.
    pub fn step(
        &mut self,
        now: Instant,
        engine: &mut Engine,
        mut in_flight: impl FnMut(&mut Engine, Started),
    ) -> bool {
        self.holds.drain(..).for_each(|rule| engine.panel.holds.restore(now, rule));
        if let Some((slot, memos)) = self.memos.pop() {
            // Saved memos go by name, and must meet any that their keys have already.
            engine.queue.report_forgotten(&mut engine.panel);
            for key in memos.keys() {
                engine.queue.find(key).inspect(|&seat| engine.panel.vacate(seat, key));
            }
            match slot {
                Slot::Dedup => engine.panel.dedup.restore_memos(&memos),
                Slot::Limit => engine.panel.limit.restore_memos(&memos),
                _ => engine.panel.backoff.restore_memos(&memos),
            }
            return true;
        }
        let same_backoff = self.backoff == engine.config.backoff.fingerprint();
        for saved in self.keys.by_ref().take(KEYS_PER_STEP) {
            if !engine.panel.holds.owns(saved.key()) {
                continue;
            }
            let to_retry = (self.is_new_program && engine.queue.find(saved.key()).is_none())
                .then(|| SmolStr::new(saved.key()));
            if let Some(started) = engine.queue.restore(now, saved, same_backoff, &mut engine.panel) {
                in_flight(engine, started);
            }
            if let Some(id) = to_retry.and_then(|key| engine.queue.find(&key)) {
                engine.queue.retry_under_new_program(now, id);
            }
        }
        self.keys.len() > 0
    }
}

impl Engine {
    /// Saves in one go.
    pub fn save(&mut self, now: Instant, wall: SystemTime) -> State {
        let mut saving = Saving::default();
        while saving.step(now, self) {}
        saving.finish(now, wall)
    }

    /// Restores in one go, and gives the runs that were in flight, for the caller to finish.
    pub fn restore_in_flight(&mut self, now: Instant, state: State) -> Vec<Started> {
        let (mut restoring, mut in_flight) = (Restoring::new(state, None), Vec::new());
        while restoring.step(now, self, |_, started| in_flight.push(started)) {}
        in_flight
    }
}
