//! Saved state and its bytes: a magic line, a version, a CRC-32 of the rest, and the rest in postcard.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::holds::Rule;
use crate::config::SavedConfig;
use crate::model::Instant;
use crate::policy::{SavedMemos, Slot};
use crate::queue::{Format1Key, LaterRuns, SavedKey};
use crate::quota::SavedQuotas;

const MAGIC: &[u8] = b"paceline state\n";
/// Postcard names no fields, so any change to a type that `Contents` holds needs a new version, and a reader
/// for the old one.
const VERSION: u32 = 2;
/// A store with little room takes no more than this of the components that a rollback would need.
const MAX_SMALL_COMPONENT_BYTES: usize = 512 << 10;

/// A digest of the reconciler.
pub type ProgramId = [u8; 32];

/// A controller's timers, counts, memos and holds, and each object's version.
#[derive(Clone)]
pub struct State {
    pub(super) saved_at: Instant,
    /// The wall clock at `saved_at`, as the start of a new timeline.
    pub(super) wall: Instant,
    pub(super) contents: Contents,
    /// Shared by the parts of a state that is divided among shards.
    pub(crate) quotas: Arc<SavedQuotas>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    /// The fingerprint of the policy that set the timers.
    pub backoff: String,
    pub keys: Vec<SavedKey>,
    pub memos: Vec<(Slot, SavedMemos)>,
    pub holds: Vec<Rule>,
    /// The reconciler that the keys failed under.
    pub program: Option<ProgramId>,
    pub last_good: Option<Arc<LastGood>>,
}

/// What the watched policy file said before each change that is on probation, and its last good version.
#[derive(Serialize, Deserialize)]
pub struct LastGood {
    /// Oldest first, each with the end of the probation of the change after it. The good one is last, with none.
    pub earlier: Vec<(SavedConfig, Option<Instant>)>,
    pub rolled_back: Option<RolledBack>,
}

/// A policy file that kept faulting.
#[derive(Clone, Serialize, Deserialize)]
pub struct RolledBack {
    /// [`SavedConfig::fingerprint`] of the file.
    pub fingerprint: [u8; 32],
    pub source: String,
    pub reason: String,
}

#[derive(Deserialize)]
struct Format1Contents {
    backoff: String,
    keys: Vec<Format1Key>,
    memos: Vec<(Slot, SavedMemos)>,
    holds: Vec<Rule>,
    quotas: Vec<u8>,
}

/// Why state could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// These bytes were never saved state. Check the path.
    #[error("it is not paceline's saved state")]
    #[non_exhaustive]
    Foreign,
    /// It was cut short or altered. Start without it.
    #[error("the saved state is damaged")]
    #[non_exhaustive]
    Damaged,
    /// Use the release that wrote it, or start without it.
    #[error("the saved state has format {format}, and this release reads up to {VERSION}")]
    #[non_exhaustive]
    Newer {
        /// The version of the format that it has.
        format: u32,
    },
    /// What is there is left as it was. Keep the state somewhere else.
    #[error("cannot keep state in {}: it exists and is not paceline's saved state", path.display())]
    #[non_exhaustive]
    Occupied {
        /// What was to be the state file.
        path: PathBuf,
    },
    /// Stop the other controller, or give each a file of its own.
    #[error("cannot keep state in {}: another controller is using it", path.display())]
    #[non_exhaustive]
    InUse {
        /// The state file.
        path: PathBuf,
    },
    /// Check the folder and its permissions.
    #[error("cannot keep state in {}", path.display())]
    #[non_exhaustive]
    Io {
        /// The state file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

impl State {
    /// So many of the first bytes tell whether the whole is [`StateError::Foreign`].
    pub(crate) const TELLING_BYTES: usize = MAGIC.len();

    /// Bytes that this release and every later one can read.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = encode(&(self.saved_at, self.wall, &self.contents, &self.quotas));
        [MAGIC, &VERSION.to_le_bytes(), &crc32fast::hash(&body).to_le_bytes(), &body].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, StateError> {
        let cut_short = if MAGIC.starts_with(bytes) { StateError::Damaged } else { StateError::Foreign };
        let rest = bytes.strip_prefix(MAGIC).ok_or(cut_short)?;
        let (version, rest) = rest.split_first_chunk().ok_or(StateError::Damaged)?;
        let (checksum, body) = rest.split_first_chunk().ok_or(StateError::Damaged)?;
        match u32::from_le_bytes(*version) {
            format if format > VERSION => Err(StateError::Newer { format }),
            _ if crc32fast::hash(body) != u32::from_le_bytes(*checksum) => Err(StateError::Damaged),
            1 => Self::from_format_1(body).ok_or(StateError::Damaged),
            VERSION => {
                let (saved_at, wall, contents, quotas) =
                    postcard::from_bytes(body).map_err(|_| StateError::Damaged)?;
                Ok(Self { saved_at, wall, contents, quotas })
            }
            _ => Err(StateError::Damaged),
        }
    }

    fn from_format_1(body: &[u8]) -> Option<Self> {
        let (saved_at, wall, Format1Contents { backoff, keys, memos, holds, quotas }) =
            postcard::from_bytes(body).ok()?;
        let keys = keys.into_iter().map(Into::into).collect();
        let contents = Contents { backoff, keys, memos, holds, program: None, last_good: None };
        Some(Self { saved_at, wall, contents, quotas: Arc::new(SavedQuotas::from_format_1(&quotas)?) })
    }

    /// How many keys it holds.
    pub fn len(&self) -> usize {
        self.contents.keys.len()
    }

    /// Whether it holds no key.
    pub fn is_empty(&self) -> bool {
        self.contents.keys.is_empty()
    }

    /// Keeps only the keys that `keep` accepts, and their memos.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.contents.keys.retain(|saved| keep(saved.key()));
        for (_, memos) in &mut self.contents.memos {
            memos.retain_keys(&mut keep);
        }
        self.contents.memos.retain(|(_, memos)| !memos.is_empty());
    }

    /// Leaves out the keys that are not failing, for a store with little room. They run when they are listed,
    /// though an edit made meanwhile gets no priority, and a deletion made meanwhile gets no run.
    #[must_use]
    pub fn without_healthy_keys(mut self) -> Self {
        self.contents.keys.retain(|saved| !saved.is_healthy());
        self.contents.last_good.take_if(|good| {
            good.earlier.iter().map(|(config, _)| config.component_bytes()).sum::<usize>()
                > MAX_SMALL_COMPONENT_BYTES
        });
        self
    }

    /// Whether only the time of saving differs, so that there is no need to store it again.
    pub fn same_as(&self, other: &Self) -> bool {
        encode(&self.contents) == encode(&other.contents) && self.quotas.same_as(&other.quotas)
    }

    /// Where its timeline stands when the wall clock reads `wall`.
    pub(crate) fn resumes_at(&self, wall: SystemTime) -> Instant {
        self.saved_at + (Instant::from_wall(wall) - self.wall)
    }

    /// Moves its keys and holds to a timeline that reads `now` when the wall clock reads `wall`. Memos are
    /// opaque, and stay; live timelines differ only by the skew of their clocks.
    pub(crate) fn shift(&mut self, now: Instant, wall: SystemTime) {
        let from = self.resumes_at(wall);
        self.contents.keys.iter_mut().for_each(|saved| saved.shift(from, now));
        self.contents.holds.iter_mut().for_each(|rule| rule.until = now + (rule.until - from));
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.contents.keys.iter().map(SavedKey::key)
    }

    /// Takes in what became of each key's runs after the save.
    pub(crate) fn note_runs(&mut self, mut runs: HashMap<SmolStr, LaterRuns>) {
        let keys = &mut self.contents.keys;
        for saved in keys.iter_mut() {
            if let Some(runs) = runs.remove(saved.key()) {
                saved.note_runs(runs, self.saved_at);
            }
        }
        for (key, runs) in runs.into_iter().filter(|(_, runs)| runs.is_running) {
            keys.push_mut(SavedKey::new(key)).note_runs(runs, self.saved_at);
        }
    }

    /// Adds what only the live controller knows.
    pub(crate) fn complete(&mut self, program: Option<ProgramId>, last_good: Option<Arc<LastGood>>) {
        (self.contents.program, self.contents.last_good) = (program, last_good);
    }

    pub(crate) fn last_good(&self) -> Option<&LastGood> {
        self.contents.last_good.as_deref()
    }
}

impl std::fmt::Debug for State {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("State").field("keys", &self.len()).finish_non_exhaustive()
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("every sequence in the state knows its length")
}
