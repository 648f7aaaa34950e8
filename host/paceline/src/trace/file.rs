//! The trace file, as the recorder's thread writes it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::format::{FRAME_BYTES, HEADER_BYTES, LENGTH_OFFSET, MAGIC, Record, Stop, VERSION};

/// Kept free for the block that says that the file is full.
const LAST_BLOCK_BYTES: u64 = 16;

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
}

pub(super) struct TraceFile {
    file: File,
    length: u64,
    max_bytes: u64,
}

impl TraceFile {
    /// Whether [`create`](Self::create) would work now. It changes nothing.
    pub(super) fn check(path: &Path) -> Result<(), RecordError> {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let writable = match occupant(path) {
            Ok(Occupant::Other) => return Err(RecordError::Occupied { path: path.into() }),
            Ok(Occupant::EmptyFile) => OpenOptions::new().write(true).open(path),
            Ok(Occupant::Nothing | Occupant::Trace) => tempfile::tempfile_in(folder),
            Err(error) => Err(error),
        };
        writable.map(drop).map_err(|source| RecordError::Io { path: path.into(), source })
    }

    /// Moves an earlier trace aside: after a crash it is the one that matters.
    pub(super) fn create(path: &Path, max_bytes: u64) -> io::Result<Self> {
        match occupant(path)? {
            Occupant::Nothing | Occupant::EmptyFile => {}
            Occupant::Trace => fs::rename(path, path.with_added_extension("previous"))?,
            Occupant::Other => return Err(ErrorKind::AlreadyExists.into()),
        }
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create(true).truncate(true).open(path)?;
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
