//! Output on its way to one destination: a bounded queue, and the thread that writes it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::Notify;

/// What a pipe that has room takes without blocking.
const CHUNK_BYTES: usize = 4096;
/// At exit, a reader that takes nothing for this long is not waited for.
const EXIT_STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Limits {
    /// Past this the queue is full. Writers that cannot wait may fill it to twice as much.
    pub bytes: usize,
    /// A reader that takes nothing for this long has stalled.
    pub stall: Duration,
}

pub struct Queue {
    name: &'static str,
    destination: File,
    limits: Limits,
    state: Mutex<State>,
    pushed: Condvar,
    /// Both are signalled after each write: one for threads, and one for tasks.
    written: Condvar,
    room: Notify,
}

struct State {
    chunks: VecDeque<Vec<u8>>,
    /// In `chunks`, and in the write that is under way.
    bytes: usize,
    /// When the reader last took something, or last had nothing to take.
    progress_at: Instant,
    /// All bytes that were ever queued.
    queued: u64,
    /// Bytes that were lost and have not been reported yet.
    dropped: usize,
    has_lost: bool,
    /// Writers wait even for a reader that has stalled, so that nothing is dropped.
    is_lossless: bool,
    /// The log says that they are waiting.
    has_reported_stall: bool,
    is_finishing: bool,
}

impl Queue {
    pub fn start(name: &'static str, destination: File, limits: Limits) -> io::Result<Arc<Self>> {
        let state = State {
            chunks: VecDeque::new(),
            bytes: 0,
            progress_at: Instant::now(),
            queued: 0,
            dropped: 0,
            has_lost: false,
            is_lossless: false,
            has_reported_stall: false,
            is_finishing: false,
        };
        let queue = Arc::new(Self {
            name,
            destination,
            limits,
            state: Mutex::new(state),
            pushed: Condvar::new(),
            written: Condvar::new(),
            room: Notify::new(),
        });
        let writer = queue.clone();
        thread::Builder::new().name("paceline-output".into()).spawn(move || writer.write_for_ever())?;
        Ok(queue)
    }

    /// Sets whether writers wait for a reader that has stalled, or their output is dropped.
    pub fn set_lossless(&self, is_lossless: bool) {
        self.state.lock().is_lossless = is_lossless;
        self.room.notify_waiters();
    }

    /// Whether anything was ever dropped, or could not be written.
    pub fn has_lost(&self) -> bool {
        self.state.lock().has_lost
    }

    /// Queues all of `bytes` or drops all of them. It never waits.
    pub fn push(&self, mut bytes: &[u8]) {
        let mut state = self.state.lock();
        if state.bytes == 0 {
            state.progress_at = Instant::now();
        }
        let has_stalled = state.progress_at.elapsed() >= self.limits.stall;
        let limit = if has_stalled { self.limits.bytes } else { 2 * self.limits.bytes };
        if state.bytes >= limit && !state.is_finishing && !state.is_lossless {
            state.dropped += bytes.len();
            state.has_lost = true;
            return;
        }
        state.queued += bytes.len() as u64;
        state.bytes += bytes.len();
        while !bytes.is_empty() {
            let (chunk, rest) = bytes.split_at(chunk_length(bytes));
            match state.chunks.back_mut() {
                Some(last) if last.len() + chunk.len() <= CHUNK_BYTES => last.extend_from_slice(chunk),
                _ => state.chunks.push_back(chunk.to_vec()),
            }
            bytes = rest;
        }
        self.pushed.notify_one();
    }

    /// Waits while the queue is full.
    pub async fn wait_for_room(&self) {
        self.wait_until(|state| state.bytes < self.limits.bytes, |state| state.is_lossless).await;
    }

    /// Waits until what is queued now has been written, or if not `is_patient` until the reader has stalled.
    pub async fn flush(&self, is_patient: bool) {
        let end = self.state.lock().queued;
        self.wait_until(|state| state.queued - state.bytes as u64 >= end, |_| is_patient).await;
    }

    /// It gives up on a reader that has stalled, unless it `is_patient`.
    async fn wait_until(&self, is_done: impl Fn(&State) -> bool, is_patient: impl Fn(&State) -> bool) {
        loop {
            let written = self.room.notified();
            let (patience, is_new_stall) = {
                let mut state = self.state.lock();
                let patience = self.limits.stall.saturating_sub(state.progress_at.elapsed());
                if is_done(&state) || patience.is_zero() && !is_patient(&state) {
                    return;
                }
                (patience, patience.is_zero() && !mem::replace(&mut state.has_reported_stall, true))
            };
            if is_new_stall {
                tracing::warn!("waiting for {} to be read", self.name);
            }
            if patience.is_zero() {
                written.await;
            } else {
                let _ = tokio::time::timeout(patience, written).await;
            }
        }
    }

    /// Waits for a reader that is reading, until `deadline`. What is left then goes to a process that
    /// outlives this one, so that a pager gets all of it and the exit does not depend on the pager.
    pub fn finish(&self, deadline: Instant) {
        let mut state = self.state.lock();
        state.is_finishing = true;
        self.report_dropped(&mut state);
        while state.bytes > 0 {
            let until = deadline.min(state.progress_at + EXIT_STALL);
            if until <= Instant::now() {
                break;
            }
            self.written.wait_until(&mut state, until);
        }
        let rest = mem::take(&mut state.chunks);
        state.bytes -= rest.iter().map(Vec::len).sum::<usize>();
        // The write that is under way comes before the rest.
        self.written.wait_while_for(&mut state, |state| state.bytes > 0, EXIT_STALL);
        drop(state);
        if !rest.is_empty()
            && let Err(error) = self.hand_over(&rest)
        {
            tracing::error!("the end of {} was not read in time, and is lost: {error}", self.name);
        }
    }

    fn hand_over(&self, chunks: &VecDeque<Vec<u8>>) -> io::Result<()> {
        let mut rest = tempfile::tempfile()?;
        chunks.iter().try_for_each(|chunk| rest.write_all(chunk))?;
        rest.rewind()?;
        let mut cat = Command::new("cat");
        cat.stdin(rest).stdout(self.destination.try_clone()?).stderr(Stdio::null()).process_group(0);
        cat.spawn().map(drop)
    }

    fn write_for_ever(&self) {
        let mut is_failing = false;
        let mut state = self.state.lock();
        loop {
            self.pushed.wait_while(&mut state, |state| state.chunks.is_empty());
            // A chunk stays queued until it can be written, so that `finish` knows what is left.
            let ready = MutexGuard::unlocked(&mut state, || {
                poll(&mut [PollFd::new(&self.destination, PollFlags::OUT)], None)
            });
            if ready == Err(rustix::io::Errno::INTR) {
                continue;
            }
            let Some(mut chunk) = state.chunks.pop_front() else { continue };
            let written = match MutexGuard::unlocked(&mut state, || (&self.destination).write(&chunk)) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
                written => written,
            };
            state.progress_at = Instant::now();
            match written {
                Ok(length) => {
                    is_failing = false;
                    state.bytes -= length;
                    state.has_reported_stall &= state.bytes > 0;
                    if length < chunk.len() {
                        state.chunks.push_front(chunk.split_off(length));
                    } else if state.bytes < self.limits.bytes {
                        self.report_dropped(&mut state);
                    }
                }
                Err(error) => {
                    state.bytes -= chunk.len();
                    // A reader that has gone, such as `head`, has all that it wants.
                    if error.kind() != ErrorKind::BrokenPipe {
                        state.dropped += chunk.len();
                        state.has_lost = true;
                        if !mem::replace(&mut is_failing, true) {
                            MutexGuard::unlocked(&mut state, || {
                                tracing::error!("cannot write to {}: {error}", self.name);
                            });
                        }
                    }
                }
            }
            self.written.notify_all();
            self.room.notify_waiters();
        }
    }

    fn report_dropped(&self, state: &mut MutexGuard<'_, State>) {
        let dropped = mem::take(&mut state.dropped);
        if dropped > 0 {
            // The log may be this very queue.
            MutexGuard::unlocked(state, || {
                tracing::error!("dropped {dropped} bytes of {}, which took no more output", self.name);
            });
        }
    }
}

/// Chunks end with a line where they can, so that another process's writes do not land inside one.
fn chunk_length(bytes: &[u8]) -> usize {
    if bytes.len() <= CHUNK_BYTES {
        return bytes.len();
    }
    bytes[..CHUNK_BYTES].iter().rposition(|byte| *byte == b'\n').map_or(CHUNK_BYTES, |end| end + 1)
}

#[cfg(test)]
mod tests {
    use std::io::{PipeReader, Read};
    use std::os::fd::OwnedFd;

    use super::*;

    const LIMIT: usize = 100_000;

    fn queue(stall: Duration) -> (Arc<Queue>, PipeReader) {
        let (reader, writer) = io::pipe().unwrap();
        let queue = Queue::start("a pipe", OwnedFd::from(writer).into(), Limits { bytes: LIMIT, stall });
        (queue.unwrap(), reader)
    }

    fn line(number: usize) -> String {
        format!("{number:0999}\n")
    }

    #[tokio::test]
    async fn a_stalled_reader_holds_up_no_writer_and_the_queue_stays_bounded() {
        let (queue, _reader) = queue(Duration::from_millis(20));
        for number in 0..5000 {
            queue.wait_for_room().await;
            queue.push(line(number).as_bytes());
        }
        let state = queue.state.lock();
        assert!(state.bytes <= LIMIT + 1000 && state.dropped > 3_000_000, "{}", state.bytes);
    }

    #[tokio::test]
    async fn a_slow_reader_loses_nothing() {
        let (queue, mut reader) = queue(Duration::from_secs(600));
        let reading = thread::spawn(move || {
            let mut all = vec![0; 1_000_000];
            for part in all.chunks_mut(20_000) {
                thread::sleep(Duration::from_millis(2));
                reader.read_exact(part).unwrap();
            }
            all
        });
        for number in 0..1000 {
            queue.wait_for_room().await;
            queue.push(line(number).as_bytes());
        }
        assert_eq!(queue.state.lock().dropped, 0);
        assert!(reading.join().unwrap() == String::from_iter((0..1000).map(line)).as_bytes());
    }
}
