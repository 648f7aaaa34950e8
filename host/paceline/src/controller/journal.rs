//! What must outlive a SIGKILL and cannot wait for the next save: a quota's grants, events that no source will
//! repeat, and which keys are running.
//!
//! The journal is `FILE.journal`, beside the state file. Each record is appended before the work that it is about.
//! A save empties it of all that the state now holds, and a clean shutdown removes it. So finding one at start-up
//! means that the last process died, and only then are runs recorded too: the first death is nobody's fault.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::files::replace;
use crate::model::{Cause, Digests, Event, Labels};
use crate::quota::Granted;

/// Followed by records, each the CRC-32 of its body and the body, in postcard.
const HEADER: &[u8] = b"paceline journal 1\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    RunStarted(SmolStr),
    /// The run came to an outcome, so its key did not kill the process.
    RunEnded(SmolStr),
    /// The run was deferred or cancelled, which clears its key of nothing.
    RunDropped(SmolStr),
    Granted(Granted),
    /// From a source that will not list its keys again.
    Sent(#[serde(with = "EventFields")] Event),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Event")]
struct EventFields {
    key: SmolStr,
    cause: Cause,
    self_caused: bool,
    labels: Option<Labels>,
    version: Option<SmolStr>,
    digests: Digests,
}

pub struct Journal {
    path: PathBuf,
    follows_a_death: bool,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    /// None before the first save, and once the controller has ended.
    file: Option<File>,
    /// While a save is under way, the records that it may have missed.
    unsaved: Option<Vec<u8>>,
    is_failing: bool,
}

impl Journal {
    /// Also gives the records that the last process left.
    pub fn open(state_file: &Path) -> io::Result<(Self, Vec<Record>)> {
        let path = state_file.with_added_extension("journal");
        let left = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(decode(&read?)),
        };
        let journal = Self { path, follows_a_death: left.is_some(), writer: Mutex::default() };
        Ok((journal, left.unwrap_or_default()))
    }

    /// Whether the last process left its journal behind.
    pub fn follows_a_death(&self) -> bool {
        self.follows_a_death
    }

    /// A failure is logged, and stops no work: a full disk must not stop a controller.
    pub fn append(&self, record: &Record) {
        let bytes = encode(record);
        let mut writer = self.writer.lock();
        if let Some(unsaved) = &mut writer.unsaved {
            unsaved.extend_from_slice(&bytes);
        }
        if let Some(Err(error)) = writer.file.as_mut().map(|file| file.write_all(&bytes))
            && !std::mem::replace(&mut writer.is_failing, true)
        {
            tracing::error!("cannot write to {}: {error}", self.path.display());
        }
    }

    /// Calls `save`, and if that succeeds, drops the records from before it began.
    pub fn checkpoint(&self, save: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.writer.lock().unsaved = Some(HEADER.into());
        let saved = save();
        let mut writer = self.writer.lock();
        let unsaved = writer.unsaved.take().unwrap_or_default();
        saved?;
        // Not synced, since takes wait for this lock. After a power cut the state file stands alone.
        writer.file = Some(replace(&self.path, &unsaved, false)?);
        writer.is_failing = false;
        Ok(())
    }

    /// Writes no more, so that a successor can have the file.
    pub fn close(&self) {
        self.writer.lock().file = None;
    }

    /// After the last save, marks the shutdown as clean. Records made since then keep the file.
    pub fn remove_if_empty(&self) -> io::Result<()> {
        match self.writer.lock().file.take() {
            Some(file) if file.metadata()?.len() == HEADER.len() as u64 => fs::remove_file(&self.path),
            _ => Ok(()),
        }
    }
}

fn encode(record: &Record) -> Vec<u8> {
    let body = postcard::to_stdvec(record).expect("a record is plain data");
    postcard::to_stdvec(&(crc32fast::hash(&body), body)).expect("a record is plain data")
}

/// The records up to the first that is cut short or damaged.
fn decode(bytes: &[u8]) -> Vec<Record> {
    let mut rest = bytes.strip_prefix(HEADER).unwrap_or_default();
    let next = || {
        let ((checksum, body), after) = postcard::take_from_bytes::<(u32, &[u8])>(rest).ok()?;
        rest = after;
        postcard::from_bytes(body).ok().filter(|_| crc32fast::hash(body) == checksum)
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(key: &str) -> Record {
        Record::RunStarted(key.into())
    }

    #[test]
    fn a_save_drops_only_the_records_from_before_it_and_a_failed_one_drops_none() {
        let folder = tempfile::tempdir().unwrap();
        let state = folder.path().join("state");
        let left = || Journal::open(&state).unwrap().1;
        let (journal, _) = Journal::open(&state).unwrap();
        journal.checkpoint(|| Ok(())).unwrap();
        journal.append(&started("before"));
        journal.checkpoint(|| Err(io::Error::other("disk full"))).unwrap_err();
        assert_eq!(left(), [started("before")]);

        let save = || {
            journal.append(&started("during"));
            Ok(())
        };
        journal.checkpoint(save).unwrap();
        journal.append(&started("after"));
        assert_eq!(left(), [started("during"), started("after")]);
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_gives_its_whole_records() {
        let records = [started("a"), started("b")];
        let bytes = [HEADER, &encode(&records[0]), &encode(&records[1])].concat();
        let first_ends = HEADER.len() + encode(&records[0]).len();
        for length in 0..bytes.len() {
            assert_eq!(decode(&bytes[..length]), records[..usize::from(length >= first_ends)]);
        }
        assert_eq!(decode(&[&bytes[..], &[0; 64]].concat()), records);
    }
}
