//! Reads a trace, block by block.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::format::{FRAME_BYTES, HEADER_BYTES, MAGIC, MAX_BLOCK_BYTES, Record, VERSION};

/// Why a trace could not be read to its end.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a trace; `paceline run --record FILE` writes one")]
    NotATrace,
    #[error(
        "it is a version {found} trace, and this paceline reads up to version {VERSION}; replay it with the paceline that wrote it"
    )]
    Version { found: u32 },
    #[error("it is truncated: {expected} bytes were written, and {found} are here")]
    Truncated { expected: u64, found: u64 },
    #[error("it is damaged at byte {offset}: {what}")]
    Damaged { offset: u64, what: &'static str },
}

/// Shows `visit` every record, in the order written. A trace that is still growing, or whose process was
/// killed, ends without a [`Record::End`]. Before an error, the records of every whole block are visited.
pub fn read(path: &Path, mut visit: impl FnMut(Record)) -> Result<(), ReadError> {
    let mut file = BufReader::new(File::open(path)?);
    let mut bytes = Vec::new();
    let mut read_next = |bytes: &mut Vec<u8>, count: u64| {
        bytes.clear();
        file.by_ref().take(count).read_to_end(bytes).map(|found| found as u64)
    };

    read_next(&mut bytes, HEADER_BYTES)?;
    let length = length_in_header(&bytes)?;
    let mut offset = HEADER_BYTES;
    while offset < length {
        let truncated = |found| ReadError::Truncated { expected: length, found: offset + found };
        let damaged = |what| ReadError::Damaged { offset, what };
        let found = read_next(&mut bytes, FRAME_BYTES)?;
        let (&[size, checksum], _) = bytes.as_chunks() else { return Err(truncated(found)) };
        let size = u64::from(u32::from_le_bytes(size));
        if size == 0 || size > MAX_BLOCK_BYTES as u64 || offset + FRAME_BYTES + size > length {
            return Err(damaged("a block has an impossible length"));
        }
        let found = read_next(&mut bytes, size)?;
        if found < size {
            return Err(truncated(FRAME_BYTES + found));
        }
        if crc32fast::hash(&bytes).to_le_bytes() != checksum {
            return Err(damaged("a block does not match its checksum"));
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let record;
            (record, rest) =
                postcard::take_from_bytes(rest).map_err(|_| damaged("a record makes no sense"))?;
            visit(record);
        }
        offset += FRAME_BYTES + size;
    }
    Ok(())
}

fn length_in_header(header: &[u8]) -> Result<u64, ReadError> {
    if header.is_empty() || !header.iter().zip(MAGIC).all(|(found, wanted)| found == wanted) {
        return Err(ReadError::NotATrace);
    }
    let truncated = || ReadError::Truncated { expected: HEADER_BYTES, found: header.len() as u64 };
    let fields = header.get(MAGIC.len()..).and_then(<[u8]>::split_first_chunk);
    let (&version, length) = fields.ok_or_else(truncated)?;
    let found = u32::from_le_bytes(version);
    if !(1..=VERSION).contains(&found) {
        return Err(ReadError::Version { found });
    }
    match u64::from_le_bytes(length.try_into().map_err(|_| truncated())?) {
        ..HEADER_BYTES => Err(ReadError::Damaged { offset: 0, what: "the header has an impossible length" }),
        length => Ok(length),
    }
}
