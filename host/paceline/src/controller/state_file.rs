//! Saved state in a file, which is replaced whole or not at all.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, mem};

use parking_lot::Mutex;

use super::files::{FileLock, replace};
use super::journal::{Journal, Record};
use super::off_thread;
use super::shared::{Shared, Sleeper};
use crate::engine::{Saving, State, StateError};
use crate::queue::LaterRuns;

/// Saving takes no more than this part of the time, however many keys there are.
const SHARE_OF_TIME: u32 = 20;
/// A save may have been slow only because the disk or the process stood still.
const MAX_GAP: Duration = Duration::from_secs(20);
/// The time before a failed save is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// One controller's hold on a state file and its journal. A save that is under way keeps it alive.
pub struct StateFile {
    path: PathBuf,
    /// The least time between two saves.
    gap: Duration,
    /// Whether the last save has been made. Locked for each save, so that none can land after that one.
    is_final: Mutex<bool>,
    journal: Arc<Journal>,
    lock: Mutex<FileLock>,
}

impl Drop for StateFile {
    fn drop(&mut self) {
        self.journal.close();
    }
}

impl StateFile {
    /// Refuses a path at which a save would destroy something else. Also gives what its journal holds.
    pub fn open(path: PathBuf, gap: Duration) -> Result<(Self, Vec<Record>), StateError> {
        // A save would replace a link, and two names for one file would have a lock each.
        let path = if path.is_symlink() { fs::canonicalize(&path).unwrap_or(path) } else { path };
        let io_error = |source| StateError::Io { path: path.clone(), source };
        if is_occupied(&path).map_err(io_error)? {
            return Err(StateError::Occupied { path });
        }
        let Some(lock) = FileLock::acquire(&path).map_err(io_error)? else {
            return Err(StateError::InUse { path });
        };
        let (journal, records) = Journal::open(&path).map_err(io_error)?;
        Ok((
            Self {
                path,
                gap,
                is_final: Mutex::new(false),
                journal: Arc::new(journal),
                lock: Mutex::new(lock),
            },
            records,
        ))
    }

    /// The saved state, brought up to date with the records of its journal. None is a cold start.
    pub fn load(&self, journaled: &[Record]) -> Result<Option<State>, StateError> {
        let Some(mut state) = self.read()? else { return Ok(None) };
        let mut runs: HashMap<_, LaterRuns> = HashMap::new();
        let mut grants = Vec::new();
        for record in journaled {
            match record {
                Record::RunStarted(key) => runs.entry(key.clone()).or_default().is_running = true,
                Record::RunEnded(key) | Record::RunDropped(key) => {
                    let runs = runs.entry(key.clone()).or_default();
                    (runs.is_running, runs.has_ended) = (false, true);
                    runs.had_outcome |= matches!(record, Record::RunEnded(_));
                }
                Record::Granted(granted) => grants.push(granted.clone()),
                Record::Sent(_) => {}
            }
        }
        state.note_runs(runs);
        Arc::make_mut(&mut state.quotas).add_grants(grants);
        Ok(Some(state))
    }

    /// State that cannot be used is kept under another name.
    fn read(&self) -> Result<Option<State>, StateError> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|source| self.error(source))?,
        };
        // As `mktemp` or `touch` leaves it.
        if bytes.is_empty() {
            return Ok(None);
        }
        State::from_bytes(&bytes).map(Some).or_else(|problem| {
            let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let names =
                (seconds..).map(|seconds| self.path.with_added_extension(format!("unreadable-{seconds}")));
            let aside = names.into_iter().find(|name| !name.exists()).expect("there is no end of names");
            fs::rename(&self.path, &aside).map_err(|source| self.error(source))?;
            let (path, aside) = (self.path.display(), aside.display());
            tracing::warn!("{path}: {problem}; it is kept as {aside}, and the controller starts cold");
            Ok(None)
        })
    }

    pub fn save(&self, shared: &Shared) -> Result<(), StateError> {
        let is_final = self.is_final.lock();
        if *is_final { Ok(()) } else { self.write(shared) }
    }

    /// The save at shutdown, which also marks that shutdown as clean.
    pub fn save_last(&self, shared: &Shared) -> Result<(), StateError> {
        let mut is_final = self.is_final.lock();
        *is_final = true;
        self.write(shared)?;
        self.journal.remove_if_empty().map_err(|source| self.error(source))
    }

    fn write(&self, shared: &Shared) -> Result<(), StateError> {
        let mut lock = self.lock.lock();
        if !lock.still_guards(&self.path) {
            let again = FileLock::acquire(&self.path).map_err(|source| self.error(source))?;
            *lock = again.ok_or_else(|| StateError::InUse { path: self.path.clone() })?;
        }
        let save = || replace(&self.path, &shared.save(Saving::default()).to_bytes(), true).map(drop);
        self.journal.checkpoint(save).map_err(|source| self.error(source))
    }

    pub fn journal(&self) -> Arc<Journal> {
        self.journal.clone()
    }

    /// Saves after each change, but no more often than `gap`, and tries a failed save again. It never returns.
    pub async fn keep_up(self: &Arc<Self>, shared: &Arc<Shared>) {
        let (mut gap, mut is_failing) = (self.gap, false);
        loop {
            if is_failing {
                tokio::time::sleep(RETRY_DELAY).await;
            } else {
                shared.activity(Sleeper::Saver, gap).await;
            }
            let (file, shared, began) = (self.clone(), shared.clone(), Instant::now());
            let saved = off_thread(move || file.save(&shared)).await;
            gap = self.gap.max((began.elapsed() * SHARE_OF_TIME).min(MAX_GAP));
            match (mem::replace(&mut is_failing, saved.is_err()), saved) {
                (false, Err(error)) => {
                    tracing::error!(error = &error as &dyn std::error::Error, "state is not saved")
                }
                (true, Ok(())) => tracing::info!("state is saved again in {}", self.path.display()),
                _ => {}
            }
        }
    }

    fn error(&self, source: io::Error) -> StateError {
        StateError::Io { path: self.path.clone(), source }
    }
}

fn is_occupied(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(error),
        // A device reads as empty, and opening a pipe would wait for a writer.
        Ok(found) if !found.is_file() => return Ok(true),
        Ok(_) => {}
    }
    let mut start = Vec::new();
    fs::File::open(path)?.take(State::TELLING_BYTES as u64).read_to_end(&mut start)?;
    Ok(matches!(State::from_bytes(&start), Err(StateError::Foreign)))
}
