//! The controller's side of a recording: what happens, turned into records.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};
use std::{fmt, io, thread};

use arcstr::ArcStr;
use smol_str::SmolStr;

use super::file::{Claim, RecordError};
use super::format::{Call, Record, Setup, Stop};
use super::spool::Spool;
use crate::config::Config;
use crate::model::{Clock, Event, Instant, Outcome, truncated};
use crate::quota::Quota;

const MIN_BYTES: u64 = 4096;
const MAX_ERROR_BYTES: usize = 1024;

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
    spool: Arc<Spool>,
    began: OnceLock<(Instant, Clock)>,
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

    /// Locks the file until the recorder is flushed or dropped. Only once a controller has been built with the
    /// recorder does a trace that is there already get `.previous` added to its name.
    ///
    /// # Errors
    ///
    /// If the file cannot be written, holds something else, or is still locked by another recorder, of this
    /// process or another, after a second's wait.
    pub fn create(self) -> Result<Recorder, RecordError> {
        let recorder = self.without_writer()?;
        recorder.start_writer().map_err(|source| RecordError::Io { path: self.path, source })?;
        Ok(recorder)
    }

    pub(super) fn without_writer(&self) -> Result<Recorder, RecordError> {
        let spool = Spool::new(self.path.clone(), Claim::new(&self.path)?, self.max_bytes, self.buffer_bytes);
        Ok(Recorder(Arc::new(Owner { spool: Arc::new(spool), began: OnceLock::new() })))
    }
}

impl Recorder {
    /// As [`RecorderBuilder::create`], for a trace at `path` with the default options.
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
        self.0.spool.finish(&Record::End { stop: Stop::Shutdown(at) });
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
        self.0.spool.append(record);
    }

    pub(super) fn start_writer(&self) -> io::Result<()> {
        let spool = Arc::clone(&self.0.spool);
        thread::Builder::new().name("paceline-trace".into()).spawn(move || spool.write()).map(drop)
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
        out.debug_struct("Recorder").field("path", &self.0.spool.path).finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.spool.close();
    }
}
