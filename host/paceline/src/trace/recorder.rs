//! The controller's side of a recording: a bounded buffer, and the thread that empties it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use std::{fmt, io, mem, thread};

use arcstr::ArcStr;
use parking_lot::{Condvar, Mutex};
use smol_str::SmolStr;

use super::file::{RecordError, TraceFile};
use super::format::{Call, MAX_BLOCK_BYTES, Record, Setup, Stop};
use crate::config::Config;
use crate::model::{Clock, Event, Instant, Outcome, truncated};
use crate::quota::Quota;

const MIN_BYTES: u64 = 4096;
const MAX_ERROR_BYTES: usize = 1024;
/// How long records gather before they are written, which is also what a killed process loses.
const GATHER: Duration = Duration::from_millis(100);

/// Writes one controller's events, runs and quota takes to a file. Give it to the controller's builder.
///
/// The controller only copies each record into a buffer, and never waits for the disk. If the buffer fills,
/// records are dropped and the trace says how many. If the file reaches its limit or a write fails, the
/// recording stops with a warning in the log; the trace stays readable, and the controller goes on.
#[derive(Clone)]
pub struct Recorder(Arc<Owner>);

/// The options of a [`Recorder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RecorderBuilder {
    path: PathBuf,
    max_bytes: u64,
    buffer_bytes: usize,
}

/// Lets the thread end when the last clone of the recorder is dropped.
struct Owner {
    shared: Arc<Shared>,
    began: OnceLock<(Instant, Clock)>,
}

struct Shared {
    path: PathBuf,
    buffer_bytes: usize,
    /// Small enough that the last block to fit leaves the file nearly full.
    block_bytes: usize,
    buffer: Mutex<Buffer>,
    work: Condvar,
    finished: Condvar,
}

#[derive(Default)]
struct Buffer {
    full_blocks: Vec<Vec<u8>>,
    block: Vec<u8>,
    bytes: usize,
    lost: u64,
    /// No more records are taken.
    closed: bool,
    /// The thread has written all that it will.
    finished: bool,
}

impl RecorderBuilder {
    /// The size at which the recording stops: 256 MiB unless set, and 4 KiB at least.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = bytes.max(MIN_BYTES);
        self
    }

    /// How much may wait for the disk before records are dropped: 8 MiB unless set.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// Creates the file. A trace that is there already gets `.previous` added to its name.
    pub fn create(self) -> Result<Recorder, RecordError> {
        let file = TraceFile::create(&self.path, self.max_bytes)?;
        let recorder = self.without_writer();
        recorder.start_writer(file).map_err(|source| RecordError::Io { path: self.path, source })?;
        Ok(recorder)
    }

    pub(super) fn without_writer(&self) -> Recorder {
        let shared = Shared {
            path: self.path.clone(),
            buffer_bytes: self.buffer_bytes,
            block_bytes: (self.max_bytes / 16).min(64 * 1024) as usize,
            buffer: Mutex::default(),
            work: Condvar::new(),
            finished: Condvar::new(),
        };
        Recorder(Arc::new(Owner { shared: Arc::new(shared), began: OnceLock::new() }))
    }
}

impl Recorder {
    /// Starts a trace at `path` with the default options.
    pub fn create(path: impl Into<PathBuf>) -> Result<Self, RecordError> {
        Self::builder(path).create()
    }

    /// The options for a trace at `path`.
    pub fn builder(path: impl Into<PathBuf>) -> RecorderBuilder {
        RecorderBuilder { path: path.into(), max_bytes: 256 << 20, buffer_bytes: 8 << 20 }
    }

    /// Ends the recording, and blocks until all of it is in the file. A controller does this as it shuts down.
    pub fn flush(&self) {
        let at = self.0.began.get().map_or(Duration::ZERO, |(began, clock)| clock.now() - *began);
        let shared = &self.0.shared;
        let mut buffer = shared.buffer.lock();
        if !mem::replace(&mut buffer.closed, true) {
            buffer.confess_losses();
            buffer.push(&Record::End { stop: Stop::Shutdown(at) }, shared.block_bytes);
        }
        shared.work.notify_one();
        shared.finished.wait_while(&mut buffer, |buffer| !buffer.finished);
    }

    pub(crate) fn begin(&self, now: Instant, config: &Config) {
        self.0.began.get_or_init(|| (now, Clock::starting_at(now)));
        self.append(&Record::Begin { wall: SystemTime::now(), setup: Setup::of(config) });
    }

    pub(crate) fn event(&self, now: Instant, event: &Event) {
        let Event { key, cause, self_caused, labels, .. } = event;
        let (at, labels) = (self.since_begin(now), labels.clone());
        self.append(&Record::Event { at, key, cause: *cause, self_caused: *self_caused, labels });
    }

    pub(crate) fn calls(&self, now: Instant, key: &SmolStr, quotas: &[Quota]) {
        self.append(&Record::Calls { at: self.since_begin(now), key, calls: calls(quotas), waited: None });
    }

    /// In place of [`Self::calls`] for a take that waits in place, once its wait is over.
    pub(crate) fn waited(&self, asked: Instant, now: Instant, key: &SmolStr, quotas: &[Quota]) {
        let (at, waited) = (self.since_begin(asked), Some(now - asked));
        self.append(&Record::Calls { at, key, calls: calls(quotas), waited });
    }

    #[expect(clippy::too_many_arguments, reason = "they are the fields of the record")]
    pub(crate) fn run(
        &self,
        key: &SmolStr,
        started: Instant,
        ended: Instant,
        outcome: Outcome,
        hint: Option<Duration>,
        error: Option<&ArcStr>,
        gone: bool,
    ) {
        let (started, took) = (self.since_begin(started), ended - started);
        let error = error.map(|error| truncated(error, MAX_ERROR_BYTES));
        self.append(&Record::Run { started, took, key, outcome, hint, error, gone });
    }

    pub(crate) fn synced(&self, now: Instant) {
        self.append(&Record::Synced { at: self.since_begin(now) });
    }

    pub(crate) fn release(&self, now: Instant, glob: &str) {
        self.append(&Record::Release { at: self.since_begin(now), glob });
    }

    pub(crate) fn swap(&self, now: Instant, config: &Config) {
        self.append(&Record::Swap { at: self.since_begin(now), setup: Setup::of(config) });
    }

    pub(super) fn append(&self, record: &Record) {
        let shared = &self.0.shared;
        let mut buffer = shared.buffer.lock();
        if buffer.closed {
            return;
        }
        if buffer.bytes >= shared.buffer_bytes {
            buffer.lost += 1;
            return;
        }
        let before = buffer.bytes;
        buffer.push(record, shared.block_bytes);
        if before == 0 || shared.is_pressing(buffer.bytes) && !shared.is_pressing(before) {
            shared.work.notify_one();
        }
    }

    pub(super) fn start_writer(&self, file: TraceFile) -> io::Result<()> {
        let shared = Arc::clone(&self.0.shared);
        thread::Builder::new().name("paceline-trace".into()).spawn(move || shared.write(file)).map(drop)
    }

    fn since_begin(&self, now: Instant) -> Duration {
        self.0.began.get().map_or(Duration::ZERO, |(began, _)| now - *began)
    }
}

fn calls(quotas: &[Quota]) -> Vec<Call<'_>> {
    quotas
        .iter()
        .map(|quota| Call { quota: &quota.name, subject: &quota.subject, cost: quota.cost })
        .collect()
}

impl fmt::Debug for Recorder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Recorder").field("path", &self.0.shared.path).finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.buffer.lock().closed = true;
        self.shared.work.notify_one();
    }
}

impl Shared {
    fn is_pressing(&self, bytes: usize) -> bool {
        bytes > self.buffer_bytes / 4
    }

    fn write(&self, mut file: TraceFile) {
        let path = self.path.display();
        match self.write_until_closed(&mut file) {
            Ok(true) => {}
            Ok(false) => {
                tracing::warn!(%path, "the trace has reached its size limit, so recording has stopped")
            }
            Err(error) => tracing::warn!(%path, %error, "cannot write the trace, so recording has stopped"),
        }
        *self.buffer.lock() = Buffer { closed: true, finished: true, ..Buffer::default() };
        self.finished.notify_all();
    }

    /// False if the file filled first.
    fn write_until_closed(&self, file: &mut TraceFile) -> io::Result<bool> {
        loop {
            let mut buffer = self.buffer.lock();
            self.work.wait_while(&mut buffer, |buffer| buffer.bytes == 0 && !buffer.closed);
            self.work.wait_while_for(
                &mut buffer,
                |buffer| !buffer.closed && !self.is_pressing(buffer.bytes),
                GATHER,
            );
            buffer.confess_losses();
            let closed = buffer.closed;
            let taken = mem::replace(&mut *buffer, Buffer { closed, ..Buffer::default() });
            drop(buffer);
            for block in taken.full_blocks.iter().chain([&taken.block]).filter(|block| !block.is_empty()) {
                if !file.append(block)? {
                    return Ok(false);
                }
            }
            if closed {
                return Ok(true);
            }
        }
    }
}

impl Buffer {
    fn push(&mut self, record: &Record, block_bytes: usize) {
        if self.block.len() >= block_bytes {
            self.full_blocks.push(mem::take(&mut self.block));
        }
        let before = self.block.len();
        record.encode_onto(&mut self.block);
        if self.block.len() > MAX_BLOCK_BYTES / 2 {
            self.block.truncate(before);
            self.lost += 1;
        }
        self.bytes += self.block.len() - before;
    }

    fn confess_losses(&mut self) {
        if self.lost > 0 {
            Record::Lost { records: mem::take(&mut self.lost) }.encode_onto(&mut self.block);
        }
    }
}
