//! The memos of every quota, across a restart. The line is not saved: its keys run again and rejoin it.

use std::hash::BuildHasher;
use std::time::{Duration, SystemTime};

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Ledger;
use crate::model::Instant;
use crate::policy::{MEMO_PARTS, SavedMemos};

/// How far the wall clock may drift from the timeline before a save says so.
const DRIFT: Duration = Duration::from_millis(100);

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

/// The moment of a save. Later saves of the same memos use it too, and so give the same bytes.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    now: Instant,
    wall: Instant,
    digest: u64,
}

impl Ledger {
    /// The memos that are in this process: empty if there are none, and the same bytes while they are the same.
    pub fn save(&mut self, now: Instant, wall: SystemTime) -> Vec<u8> {
        let fresh = Stamp { now, wall: Instant::from_wall(wall), digest: 0 };
        let in_step = |last: &Stamp| (fresh.wall - last.wall).abs_diff(now - last.now) < DRIFT;
        let digest = |bytes: &[u8]| FixedState::default().hash_one(bytes);
        if let Some(last) = self.last_save.filter(in_step) {
            let bytes = self.save_as_of(now, last);
            if digest(&bytes) == last.digest {
                return bytes;
            }
        }
        let bytes = self.save_as_of(now, fresh);
        self.last_save = Some(Stamp { digest: digest(&bytes), ..fresh });
        bytes
    }

    fn save_as_of(&mut self, now: Instant, stamp: Stamp) -> Vec<u8> {
        let quotas = self.books.iter_mut().filter_map(|(name, book)| {
            let judges = book.rules.judges().map(|judge| {
                let judge = judge?;
                let now = judge.time(now);
                let parts = (0..MEMO_PARTS).map(|part| judge.chain_mut().save_memos(now, part));
                let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
                (!parts.is_empty()).then(|| SavedJudge { now: judge.time(stamp.now), parts })
            });
            judges.iter().any(Option::is_some).then(|| (name.clone(), judges))
        });
        let saved = Saved { wall: stamp.wall, quotas: quotas.collect() };
        if saved.quotas.is_empty() {
            return Vec::new();
        }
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
