//! Records on their way to the file: a bounded buffer, and the thread that empties it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::file::{Claim, TraceFile};
use super::format::{MAX_BLOCK_BYTES, Record};

/// How long records gather before they are written, which is also what a killed process loses.
const GATHER: Duration = Duration::from_millis(100);

pub(super) struct Spool {
    pub path: PathBuf,
    /// Held until the recording is finished or dropped, even if the file fills first.
    claim: Mutex<Option<Claim>>,
    /// The thread has seen a record. Written under the lock of `buffer`.
    has_begun: AtomicBool,
    max_bytes: u64,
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

impl Spool {
    pub fn new(path: PathBuf, claim: Claim, max_bytes: u64, buffer_bytes: usize) -> Self {
        let block_bytes = (max_bytes / 16).min(64 * 1024) as usize;
        let (buffer, work, finished) = Default::default();
        Self {
            path,
            claim: Mutex::new(Some(claim)),
            has_begun: AtomicBool::new(false),
            max_bytes,
            buffer_bytes,
            block_bytes,
            buffer,
            work,
            finished,
        }
    }

    pub fn append(&self, record: &Record) {
        let mut buffer = self.buffer.lock();
        if buffer.closed {
            return;
        }
        if buffer.bytes >= self.buffer_bytes {
            buffer.lost += 1;
            return;
        }
        let before = buffer.bytes;
        buffer.push(record, self.block_bytes);
        if before == 0 || self.is_pressing(buffer.bytes) && !self.is_pressing(before) {
            self.work.notify_one();
        }
    }

    /// Closes with the record `last`, and blocks until the thread has written all that it will.
    pub fn finish(&self, last: &Record) {
        let mut buffer = self.buffer.lock();
        if !mem::replace(&mut buffer.closed, true) {
            buffer.confess_losses();
            buffer.push(last, self.block_bytes);
        }
        self.work.notify_one();
        self.finished.wait_while(&mut buffer, |buffer| !buffer.finished);
        drop(buffer);
        *self.claim.lock() = None;
    }

    /// Lets the thread end, without waiting for it.
    pub fn close(&self) {
        let mut buffer = self.buffer.lock();
        buffer.closed = true;
        let is_unused = buffer.bytes == 0 && !self.has_begun.load(Relaxed);
        drop(buffer);
        self.work.notify_one();
        if is_unused {
            // Now, since a process whose start was refused may exit before the thread does.
            *self.claim.lock() = None;
        }
    }

    fn is_pressing(&self, bytes: usize) -> bool {
        bytes > self.buffer_bytes / 4
    }

    /// The whole work of the thread.
    pub fn write(&self) {
        let path = self.path.display();
        match self.write_until_closed() {
            Ok(true) => {}
            Ok(false) => {
                tracing::warn!(%path, "the trace has reached its size limit, so recording has stopped")
            }
            Err(error) => tracing::warn!(%path, %error, "cannot write the trace, so recording has stopped"),
        }
        *self.buffer.lock() = Buffer { closed: true, finished: true, ..Buffer::default() };
        self.finished.notify_all();
    }

    fn wait_for_work(&self) -> MutexGuard<'_, Buffer> {
        let mut buffer = self.buffer.lock();
        self.work.wait_while(&mut buffer, |buffer| buffer.bytes == 0 && !buffer.closed);
        buffer
    }

    /// False if the file filled first.
    fn write_until_closed(&self) -> io::Result<bool> {
        // A controller that fails to start makes no record, and must not displace the last trace.
        let buffer = self.wait_for_work();
        if buffer.bytes == 0 {
            return Ok(true);
        }
        self.has_begun.store(true, Relaxed);
        drop(buffer);
        let created = self.claim.lock().as_mut().map(|claim| TraceFile::create(claim, self.max_bytes));
        let mut file = created.expect("a spool that has records keeps its claim")?;
        loop {
            let mut buffer = self.wait_for_work();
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
