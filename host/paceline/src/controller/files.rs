//! The ways in which the state file and its companions are written and locked.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::private_file;

/// A process that has just been killed may take this long to let go of its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Replaces the file whole or not at all, and gives it open at its end. With `sync`, that outlasts a power cut.
///
/// The draft has a fixed name, so that crashes leave one behind at most.
pub fn replace(path: &Path, bytes: &[u8], sync: bool) -> io::Result<File> {
    let draft = path.with_added_extension("new");
    let mut file = private_file::options().truncate(true).open(&draft)?;
    file.write_all(bytes)?;
    if sync {
        file.sync_all()?;
    }
    fs::rename(draft, path)?;
    if sync && let Some(folder) = std::path::absolute(path)?.parent() {
        // Not every system can sync a folder, and the rename has been made either way.
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(file)
}

/// Shuts other controllers out of a state file until it is dropped.
///
/// It is held on `FILE.lock`, because each save replaces the file itself.
pub struct FileLock(File);

impl FileLock {
    /// None if another has it.
    pub fn acquire(path: &Path) -> io::Result<Option<Self>> {
        let file = private_file::options().open(path.with_added_extension("lock"))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() >= LOCK_PATIENCE => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// False if `FILE.lock` has been removed since, as with its whole folder, or is another file by now.
    pub fn still_guards(&self, path: &Path) -> bool {
        let held = self.0.try_clone().and_then(same_file::Handle::from_file);
        let there = same_file::Handle::from_path(path.with_added_extension("lock"));
        held.is_ok_and(|held| there.is_ok_and(|there| held == there))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child that is between its fork and its exec.
        let _ = self.0.unlock();
    }
}
