//! Saved state in a file, which is replaced whole or not at all.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, mem};

use parking_lot::Mutex;

use super::off_thread;
use super::shared::{Shared, Sleeper};
use crate::engine::{Saving, State, StateError};

/// Saving takes no more than this part of the time, however many keys there are.
const SHARE_OF_TIME: u32 = 20;

#[derive(Clone)]
pub struct StateFile {
    path: PathBuf,
    /// The least time between two saves.
    gap: Duration,
    /// Keeps a periodic save that is still under way from landing after the last one.
    writing: Arc<Mutex<()>>,
}

impl StateFile {
    /// Refuses a path at which a save would destroy something else.
    pub fn open(path: PathBuf, gap: Duration) -> Result<Self, StateError> {
        match is_occupied(&path) {
            Ok(false) => Ok(Self { path, gap, writing: Arc::default() }),
            Ok(true) => Err(StateError::Occupied { path }),
            Err(source) => Err(StateError::Io { path, source }),
        }
    }

    /// None is a cold start. State that cannot be used is kept under another name.
    pub fn load(&self) -> Result<Option<State>, StateError> {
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
        let _writing = self.writing.lock();
        let bytes = shared.save(Saving::default()).to_bytes();
        replace(&self.path, &bytes).map_err(|source| self.error(source))
    }

    /// Saves after each change, but no more often than `gap`. It never returns.
    pub async fn keep_up(&self, shared: &Arc<Shared>) {
        let (mut gap, mut is_failing) = (self.gap, false);
        loop {
            shared.activity(Sleeper::Saver, gap).await;
            let (file, shared, began) = (self.clone(), shared.clone(), Instant::now());
            let saved = off_thread(move || file.save(&shared)).await;
            gap = self.gap.max(began.elapsed() * SHARE_OF_TIME);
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

/// The draft has a fixed name, so that crashes leave one behind at most.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut options = fs::OpenOptions::new();
    // Error texts may hold secrets.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create(true).truncate(true).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
