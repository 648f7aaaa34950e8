//! The trace file, as the recorder's thread writes it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::format::{FRAME_BYTES, HEADER_BYTES, LENGTH_OFFSET, MAGIC, Record, Stop, VERSION};
use crate::private_file;

/// Kept free for the block that says that the file is full.
const LAST_BLOCK_BYTES: u64 = 16;
/// How long to wait for a recorder that is on its way out, such as that of a process that was just killed.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Why a recording could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// Check that the folder exists and can be written to.
    #[error("cannot record to {}", path.display())]
    #[non_exhaustive]
    Io {
        /// The trace.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The file is left as it was. Record somewhere else.
    #[error("cannot record to {}: it exists and is not a trace", path.display())]
    #[non_exhaustive]
    Occupied {
        /// The file in the way.
        path: PathBuf,
    },
    /// The other recording is not harmed. Give each controller a file of its own.
    #[error("cannot record to {}: it is in use by another process or recorder", path.display())]
    #[non_exhaustive]
    InUse {
        /// The trace.
        path: PathBuf,
    },
}

pub(super) struct TraceFile {
    file: File,
    length: u64,
    max_bytes: u64,
}

/// The sole right to record at a path. Dropping it gives that up.
///
/// It locks the file itself, so that another name for the same file is no way around it.
pub(super) struct Claim {
    path: PathBuf,
    /// What was at the path when it was claimed, and then the new trace if that is another file.
    locked: Vec<File>,
    /// The empty file that was made only to be locked, until the recording begins.
    placeholder: Option<PathBuf>,
}

impl Claim {
    /// Checks that [`TraceFile::create`] would work now. It changes no file that exists.
    pub(super) fn new(path: &Path) -> Result<Self, RecordError> {
        let io_error = |source| RecordError::Io { path: path.into(), source };
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            let occupant = occupant(path).map_err(io_error)?;
            let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
            let file = match occupant {
                Occupant::Other => return Err(RecordError::Occupied { path: path.into() }),
                Occupant::Nothing | Occupant::EmptyFile => open(path),
                // It is only to be renamed, so it may be read-only. NFS locks only what is open for writing.
                Occupant::Trace => {
                    tempfile::tempfile_in(folder).and_then(|_| open(path).or_else(|_| File::open(path)))
                }
            };
            let file = file.map_err(io_error)?;
            match file.try_lock() {
                Ok(()) if is_at(&file, path) => {
                    let placeholder = matches!(occupant, Occupant::Nothing).then(|| path.canonicalize().ok());
                    return Ok(Self {
                        path: path.into(),
                        locked: vec![file],
                        placeholder: placeholder.flatten(),
                    });
                }
                Err(TryLockError::Error(error)) => return Err(io_error(error)),
                _ if Instant::now() >= deadline => return Err(RecordError::InUse { path: path.into() }),
                _ => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(placeholder) = &self.placeholder {
            let _ = fs::remove_file(placeholder);
        }
        for file in &self.locked {
            // A child process that is just starting has a copy of the descriptor.
            let _ = file.unlock();
        }
    }
}

/// Makes the file if there is none, and never empties one.
fn open(path: &Path) -> io::Result<File> {
    private_file::options().open(path)
}

/// False if the last holder of the lock has moved or removed the file since it was opened.
fn is_at(file: &File, path: &Path) -> bool {
    #[cfg(unix)]
    let identity = |found: fs::Metadata| std::os::unix::fs::MetadataExt::ino(&found);
    #[cfg(not(unix))]
    let identity = |found: fs::Metadata| found.created().ok();
    fs::metadata(path).is_ok_and(|found| file.metadata().ok().map(identity) == Some(identity(found)))
}

impl TraceFile {
    /// Moves an earlier trace aside: after a crash it is the one that matters.
    pub(super) fn create(claim: &mut Claim, max_bytes: u64) -> io::Result<Self> {
        let path = &claim.path;
        claim.placeholder = None;
        match occupant(path)? {
            Occupant::Nothing | Occupant::EmptyFile => {}
            Occupant::Trace => fs::rename(path, path.with_added_extension("previous"))?,
            Occupant::Other => return Err(ErrorKind::AlreadyExists.into()),
        }
        if !is_at(&claim.locked[0], path) {
            let file = open(path)?;
            file.try_lock()?;
            claim.locked.push(file);
        }
        let mut file = claim.locked.last().expect("a claim holds a lock").try_clone()?;
        let header = [&MAGIC[..], &VERSION.to_le_bytes(), &HEADER_BYTES.to_le_bytes()].concat();
        file.write_all(&header)?;
        Ok(Self { file, length: HEADER_BYTES, max_bytes })
    }

    /// Writes the records if they fit. Otherwise it closes the trace as full, and returns false.
    pub(super) fn append(&mut self, records: &[u8]) -> io::Result<bool> {
        if self.length + FRAME_BYTES + records.len() as u64 + LAST_BLOCK_BYTES <= self.max_bytes {
            return self.write_block(records).map(|()| true);
        }
        let mut end = Vec::new();
        Record::End { stop: Stop::Full }.encode_onto(&mut end);
        self.write_block(&end).map(|()| false)
    }

    fn write_block(&mut self, records: &[u8]) -> io::Result<()> {
        let frame = [(records.len() as u32).to_le_bytes(), crc32fast::hash(records).to_le_bytes()];
        self.file.seek(SeekFrom::Start(self.length))?;
        self.file.write_all(frame.as_flattened())?;
        self.file.write_all(records)?;
        self.length += FRAME_BYTES + records.len() as u64;
        self.file.seek(SeekFrom::Start(LENGTH_OFFSET))?;
        self.file.write_all(&self.length.to_le_bytes())
    }
}

/// What is at a trace's path.
enum Occupant {
    Nothing,
    EmptyFile,
    Trace,
    Other,
}

fn occupant(path: &Path) -> io::Result<Occupant> {
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !names_a_folder => Ok(Occupant::Nothing),
        Err(error) => Err(error),
        Ok(found) if !found.is_file() => Ok(Occupant::Other),
        Ok(found) if found.len() == 0 => Ok(Occupant::EmptyFile),
        Ok(_) => {
            let mut start = Vec::new();
            File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
            Ok(if start == MAGIC { Occupant::Trace } else { Occupant::Other })
        }
    }
}
