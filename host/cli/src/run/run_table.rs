//! The runs in flight, in a file that outlasts a kill of the process.
//!
//! Each process has its own table, and holds a lock on it. So a table that is not locked lists the runs that a
//! dead process left. The file is a row of slots: a run's id, or zero if the slot is free, and its group's
//! number, session and start time, each in eight bytes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, geteuid};

use super::fingerprint;
use super::processes::{ProcessGroup, RunProcesses};

const SLOT_BYTES: usize = 32;
/// Written at the start, so that a file system that fills up later does not matter.
const RESERVED_SLOTS: usize = 256;

pub struct RunTable {
    pub path: PathBuf,
    file: File,
    slots_in_use: Mutex<Vec<bool>>,
}

/// A run's place in the table. Dropping it leaves the run there, for the watchdog to kill.
pub struct Registration {
    run: RunProcesses,
    slot: Option<(Arc<RunTable>, usize)>,
}

impl RunTable {
    pub fn create(controller: &str) -> io::Result<Self> {
        let [first, second] = folders();
        Self::create_in(&first, controller).or_else(|_| Self::create_in(&second, controller))
    }

    fn create_in(folder: &Path, controller: &str) -> io::Result<Self> {
        // It gets its name once it is locked, or it could pass for a dead process's.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.as_file().lock()?;
        draft.write_all(&[0; RESERVED_SLOTS * SLOT_BYTES])?;
        let path =
            std::path::absolute(folder)?.join(format!("{}{:016x}", prefix(controller), fastrand::u64(..)));
        let file = draft.persist(&path)?;
        Ok(Self { path, file, slots_in_use: Mutex::default() })
    }

    fn write(&self, slot: usize, run: RunProcesses) {
        let [number, session, started] = run.group.map_or([0; 3], |group| {
            [group.number.as_raw_pid() as u64, group.session as u64, group.started.unwrap_or(0)]
        });
        let bytes = [run.id, number, session, started].map(u64::to_le_bytes).concat();
        if let Err(error) = self.file.write_all_at(&bytes, (slot * SLOT_BYTES) as u64) {
            tracing::warn!("a command may outlive a kill of paceline: {}: {error}", self.path.display());
        }
    }
}

impl Registration {
    /// Comes before the command starts, so that there is no moment at which it runs unrecorded.
    pub fn new(table: Option<Arc<RunTable>>) -> Self {
        let run = RunProcesses { id: fastrand::u64(1..), group: None };
        let slot = table.map(|table| {
            let mut in_use = table.slots_in_use.lock();
            let slot = in_use.iter().position(|is_used| !is_used).unwrap_or_else(|| {
                in_use.push(false);
                in_use.len() - 1
            });
            in_use[slot] = true;
            drop(in_use);
            table.write(slot, run);
            (table, slot)
        });
        Self { run, slot }
    }

    pub fn run(&self) -> RunProcesses {
        self.run
    }

    pub fn set_group(&mut self, group: Option<ProcessGroup>) {
        self.run.group = group;
        if let Some((table, slot)) = &self.slot {
            table.write(*slot, self.run);
        }
    }

    /// Takes the run off the table.
    pub fn end(&mut self) {
        if let Some((table, slot)) = self.slot.take() {
            table.write(slot, RunProcesses { id: 0, group: None });
            table.slots_in_use.lock()[slot] = false;
        }
    }
}

/// The runs in a table.
pub fn read(mut table: &File) -> io::Result<Vec<RunProcesses>> {
    let mut bytes = Vec::new();
    table.read_to_end(&mut bytes)?;
    let runs = bytes.as_chunks::<8>().0.as_chunks::<{ SLOT_BYTES / 8 }>().0.iter().map(|slot| {
        let [id, number, session, started] = slot.map(u64::from_le_bytes);
        // A signal to group 1 would go to every process.
        let number = i32::try_from(number).ok().filter(|number| *number > 1).and_then(Pid::from_raw);
        let started = Some(started).filter(|started| *started > 0);
        RunProcesses {
            id,
            group: number.map(|number| ProcessGroup { number, session: session as i32, started }),
        }
    });
    Ok(runs.filter(|run| run.id != 0).collect())
}

/// The tables that this user's dead processes left for a controller of this name, each with its runs.
pub fn abandoned(controller: &str) -> Vec<(PathBuf, Vec<RunProcesses>)> {
    let prefix = prefix(controller);
    let entries = folders().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let tables = entries.filter(|entry| {
        entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_file() && found.uid() == geteuid().as_raw())
    });
    let open = |path: PathBuf| {
        let file = File::open(&path).ok()?;
        file.try_lock_shared().ok()?;
        Some((path, read(&file).ok()?))
    };
    tables.filter_map(|entry| open(entry.path())).collect()
}

/// The first is in memory, is emptied by a reboot, and can be written in a container with a read-only root.
fn folders() -> [PathBuf; 2] {
    ["/dev/shm".into(), std::env::temp_dir()]
}

fn prefix(controller: &str) -> String {
    format!("paceline-runs-{}-", fingerprint::of_parts([controller]))
}
