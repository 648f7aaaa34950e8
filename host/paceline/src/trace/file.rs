//! The trace file, as the recorder's thread writes it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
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
    pub(super) fn create(path: &Path, max_bytes: u64) -> Result<Self, RecordError> {
        let failed = |source| RecordError::Io { path: path.into(), source };
        if !make_room(path).map_err(failed)? {
            return Err(RecordError::Occupied { path: path.into() });
        }
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create(true).truncate(true).open(path).map_err(failed)?;
        let header = [&MAGIC[..], &VERSION.to_le_bytes(), &HEADER_BYTES.to_le_bytes()].concat();
        file.write_all(&header).map_err(failed)?;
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

/// Moves an earlier trace aside: after a crash it is the one that matters. False if something else is there.
fn make_room(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        Err(error) => return Err(error),
        Ok(found) if !found.is_file() => return Ok(false),
        Ok(found) if found.len() == 0 => return Ok(true),
        Ok(_) => {}
    }
    let mut start = Vec::new();
    File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    if start != MAGIC {
        return Ok(false);
    }
    fs::rename(path, path.with_added_extension("previous")).map(|()| true)
}
