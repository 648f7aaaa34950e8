//! The memos of every quota, across a restart. The line is not saved: its keys run again and rejoin it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Ledger;
use crate::model::Instant;
use crate::policy::{MEMO_PARTS, SavedMemos};

#[derive(Serialize, Deserialize)]
struct Saved {
    wall: Instant,
    /// Each with its judges, in the order of `Rules::judges`.
    quotas: Vec<(SmolStr, [Option<SavedJudge>; 3])>,
}

#[derive(Serialize, Deserialize)]
struct SavedJudge {
    /// On the timeline of the memos.
    now: Instant,
    parts: Vec<SavedMemos>,
}

impl Ledger {
    /// The memos that are in this process. Empty if there are no quotas.
    pub fn save(&mut self, now: Instant, wall: SystemTime) -> Vec<u8> {
        if self.books.is_empty() {
            return Vec::new();
        }
        let quotas = self.books.iter_mut().map(|(name, book)| {
            let judges = book.rules.judges().map(|judge| {
                let judge = judge?;
                let now = judge.time(now);
                let parts = (0..MEMO_PARTS).map(|part| judge.chain_mut().save_memos(now, part));
                Some(SavedJudge { now, parts: parts.filter(|part| !part.is_empty()).collect() })
            });
            (name.clone(), judges)
        });
        let saved = Saved { wall: Instant::from_wall(wall), quotas: quotas.collect() };
        postcard::to_stdvec(&saved).expect("plain data can be written to memory")
    }

    /// Adds saved memos to the quotas that exist; of two for one place, the longer-lived stays. A quota
    /// that has not been used resumes at the saved instant plus the wall time that has passed, if positive.
    pub fn restore(&mut self, now: Instant, wall: SystemTime, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let saved: Saved = match postcard::from_bytes(bytes) {
            Ok(saved) => saved,
            Err(error) => return tracing::error!(%error, "the saved memos of the quotas cannot be read"),
        };
        let away = Instant::from_wall(wall) - saved.wall;
        for (name, judges) in saved.quotas {
            let Some(book) = self.books.get_mut(&name) else { continue };
            let untouched = !std::mem::replace(&mut book.restored, true) && book.counts.granted == 0;
            // What is in a store is on the store's timeline, and is not saved.
            let stored = usize::from(book.remote.is_some());
            for (judge, saved) in book.rules.judges().into_iter().zip(judges).skip(stored) {
                let (Some(judge), Some(saved)) = (judge, saved) else { continue };
                if untouched {
                    judge.set_time(now, saved.now + away);
                }
                saved.parts.iter().for_each(|part| judge.chain_mut().restore_memos(part));
            }
        }
    }
}
