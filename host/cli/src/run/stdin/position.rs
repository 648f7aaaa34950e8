//! Where a process stopped in an input that outlasts it, such as a FIFO.
//!
//! Bytes cannot be put back into a pipe. Without those that came before, the next process would take the second
//! half of a line for a key.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::decoder::{Decoder, SavedDecoder};
use super::splitter::Splitter;

#[derive(Default)]
pub struct Position {
    pub decoder: Decoder,
    pub splitter: Splitter,
}

#[derive(Deserialize, Serialize)]
struct Saved {
    input: InputId,
    decoder: SavedDecoder,
    splitter: Splitter,
}

#[derive(Deserialize, PartialEq, Serialize)]
struct InputId {
    device: u64,
    inode: u64,
    /// A file that is opened anew is read from its start, and so is another input.
    offset: Option<u64>,
}

impl Position {
    /// Reads and removes the file at `path`. Without one that is for `input`, this is the start of an input.
    pub fn take(path: &Path, input: &File) -> Self {
        let take = || {
            let bytes = fs::read(path)?;
            let saved: Saved = serde_json::from_slice(&bytes)?;
            fs::remove_file(path)?;
            io::Result::Ok((saved.input == InputId::of(input)?, saved))
        };
        match take() {
            Ok((true, saved)) => {
                return Self { decoder: Decoder::restore(saved.decoder), splitter: saved.splitter };
            }
            Ok((false, saved)) if saved.splitter.is_mid_entry() => {
                tracing::warn!(
                    "the last process stopped in the middle of an entry of another input; it is dropped"
                );
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!("cannot resume standard input from {}: {error}", path.display());
            }
            _ => {}
        }
        Self::default()
    }

    /// Writes the file at `path`, unless the next process can do without it.
    pub fn keep(self, path: &Path, input: &File) {
        if !self.decoder.has_state() && !self.splitter.is_mid_entry() {
            return;
        }
        let write = || {
            let saved =
                Saved { input: InputId::of(input)?, decoder: self.decoder.save(), splitter: self.splitter };
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
            file.write_all(&serde_json::to_vec(&saved)?)
        };
        if let Err(error) = write() {
            tracing::error!(
                "cannot keep an unfinished entry of standard input in {}: {error}",
                path.display()
            );
        }
    }
}

impl InputId {
    fn of(mut input: &File) -> io::Result<Self> {
        let found = input.metadata()?;
        Ok(Self { device: found.dev(), inode: found.ino(), offset: input.stream_position().ok() })
    }
}
