//! Where a process stopped in its input, kept in a file beside the state.
//!
//! Bytes cannot be put back into a pipe. Without the file, the next process would miss what this one had read and
//! not sent, and would take the second half of a line for a key.
//!
//! The file is a line of JSON and then the unsent bytes. It is overwritten in place at each read, with no sync:
//! it has to outlast the process, and the pipe does not outlast the machine.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, BufRead, ErrorKind, Seek};
use std::mem;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::decoder::{Decoder, SavedDecoder};
use super::entry::Entry;
use super::fifo;
use super::splitter::Splitter;
use crate::run::fingerprint;

/// What has been read of the entry that is not finished yet.
#[derive(Default)]
pub struct Position {
    decoder: Decoder,
    splitter: Splitter,
}

pub struct PositionFile {
    path: PathBuf,
    /// Opened at the first write.
    file: Option<File>,
    is_failing: bool,
}

#[derive(Deserialize, Serialize)]
struct Saved<'a> {
    input: InputId,
    decoder: SavedDecoder,
    splitter: Cow<'a, Splitter>,
    unsent_bytes: usize,
    /// A kill can cut a write short, which leaves older bytes in the place of these.
    unsent_hash: String,
}

#[derive(Deserialize, PartialEq, Serialize)]
struct InputId {
    device: u64,
    inode: u64,
    /// A file that is opened anew is read from its start, and so is another input.
    offset: Option<u64>,
    /// A [`fifo`] that has lost its mark is another input too.
    is_marked: bool,
}

impl Position {
    /// Sends the entries that `bytes` complete.
    pub fn advance(&mut self, bytes: &[u8], send: &mut impl FnMut(Entry)) {
        if !bytes.is_empty() {
            self.splitter.push(&self.decoder.decode(bytes), send);
        }
    }

    /// Sends what the end of the input completes.
    pub fn finish(&mut self, send: &mut impl FnMut(Entry)) {
        let Self { mut decoder, mut splitter } = mem::take(self);
        splitter.push(&decoder.decode(&[]), send);
        splitter.finish(send);
    }

    pub fn is_mid_entry(&self) -> bool {
        self.splitter.is_mid_entry()
    }
}

impl PositionFile {
    pub fn beside(state: &Path) -> Self {
        Self { path: state.with_added_extension("stdin"), file: None, is_failing: false }
    }

    /// Sends what the last process had read and not sent, and gives its position if that is in `input`.
    pub fn resume(&mut self, input: &File, send: &mut impl FnMut(Entry)) -> Position {
        let position = self.restore(input, send);
        // After the old position has been replaced, or a kill would leave it to pass for this pipe's.
        if fifo::is_named(input) {
            fifo::mark(input);
            self.write(&position, &[], input);
        }
        position
    }

    fn restore(&mut self, input: &File, send: &mut impl FnMut(Entry)) -> Position {
        let (saved, unsent) = match self.read() {
            Ok(read) => read,
            Err(error) => {
                if error.kind() != ErrorKind::NotFound {
                    tracing::warn!("cannot resume standard input from {}: {error}", self.path.display());
                }
                return Position::default();
            }
        };
        let mut position =
            Position { decoder: Decoder::restore(saved.decoder), splitter: saved.splitter.into_owned() };
        position.advance(&unsent, send);
        if !InputId::of(input).is_ok_and(|id| id == saved.input) {
            if mem::take(&mut position).is_mid_entry() {
                tracing::warn!(
                    "the last process stopped in the middle of an entry of another input; it is dropped"
                );
            }
        } else if position.is_mid_entry() && !saved.input.is_marked && fifo::is_named(input) {
            position.splitter = Splitter::after_gap();
            send(Entry::bad(
                1,
                "it may or may not be the rest of an entry that the last process began to read",
            ));
        }
        self.write(&position, &[], input);
        position
    }

    fn read(&self) -> io::Result<(Saved<'static>, Vec<u8>)> {
        let bytes = fs::read(&self.path)?;
        let (mut rest, mut line) = (&bytes[..], String::new());
        rest.read_line(&mut line)?;
        let saved: Saved = serde_json::from_str(&line)?;
        match rest.get(..saved.unsent_bytes) {
            Some(unsent) if fingerprint::of_parts([unsent]) == saved.unsent_hash => {
                Ok((saved, unsent.into()))
            }
            _ => Err(io::Error::other("its last write was cut short")),
        }
    }

    /// `unsent` was read after `position`. A failure is logged, and stops no work.
    pub fn write(&mut self, position: &Position, unsent: &[u8], input: &File) {
        let written = self.try_write(position, unsent, input);
        if let (false, Err(error)) = (mem::replace(&mut self.is_failing, written.is_err()), written) {
            tracing::error!("cannot write to {}: {error}", self.path.display());
        }
    }

    fn try_write(&mut self, position: &Position, unsent: &[u8], input: &File) -> io::Result<()> {
        let saved = Saved {
            input: InputId::of(input)?,
            decoder: position.decoder.save(),
            splitter: Cow::Borrowed(&position.splitter),
            unsent_bytes: unsent.len(),
            unsent_hash: fingerprint::of_parts([unsent]),
        };
        let file = match self.file.take() {
            Some(file) => file,
            None => File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path)?,
        };
        self.file.insert(file).write_all_at(&[&serde_json::to_vec(&saved)?, &b"\n"[..], unsent].concat(), 0)
    }

    /// Removes the file, unless the next process needs `position`, which was the last to be written.
    pub fn close(self, position: &Position) {
        if !position.decoder.has_state() && !position.is_mid_entry() {
            let _ = fs::remove_file(self.path);
        }
    }
}

impl InputId {
    fn of(mut input: &File) -> io::Result<Self> {
        let found = input.metadata()?;
        Ok(Self {
            device: found.dev(),
            inode: found.ino(),
            offset: input.stream_position().ok(),
            is_marked: fifo::is_marked(input),
        })
    }
}
