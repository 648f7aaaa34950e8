//! Standard output and standard error of `paceline run`, which nobody may be reading.
//!
//! The log and the commands' output go into a bounded [`Queue`] for each destination, and a thread writes
//! that out. So no write blocks a task, a slow reader sets the pace, and a stalled one costs only output.
//! Standard output that is data is the exception: runs wait for its reader, however long that takes.

mod escape;
mod queue;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use self::escape::whole_characters;
use self::queue::{Limits, Queue};

const LIMITS: Limits = Limits { bytes: 16 << 20, stall: Duration::from_secs(5) };
/// The longest that the exit waits for a slow reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

static CONSOLE: OnceLock<Console> = OnceLock::new();

struct Console {
    errors: Arc<Queue>,
    /// The same queue as `errors` if both lead to one place, so that lines keep their order.
    output: Arc<Queue>,
    /// Standard output is for a program or a file of its own, which needs the exact bytes.
    output_is_data: bool,
    /// A command has written to its standard output.
    has_output: AtomicBool,
}

/// One of the two outputs.
#[derive(Clone, Copy)]
pub enum Stream {
    Output,
    Errors,
}

/// Standard error for paceline's own messages. It goes through the queue between [`start`] and [`finish`].
pub struct Log;

/// Starts the threads that write.
pub fn start() -> io::Result<()> {
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let errors = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
    let is_shared = identity(&output)? == identity(&errors)?;
    let output_is_data = !is_shared && !output.is_terminal();
    let errors = Queue::start("standard error", errors, LIMITS)?;
    let output = if is_shared { errors.clone() } else { Queue::start("standard output", output, LIMITS)? };
    output.set_lossless(output_is_data);
    CONSOLE.get_or_init(|| Console { errors, output, output_is_data, has_output: AtomicBool::new(false) });
    Ok(())
}

/// From now on a stalled reader holds up no run, so that a stop can finish.
pub fn begin_stop() {
    if let Some(console) = CONSOLE.get() {
        console.output.set_lossless(false);
    }
}

/// Waits until the commands' standard output so far has been written. It fails if some may have been lost.
pub async fn flush_output() -> anyhow::Result<()> {
    if let Some(console) = CONSOLE.get().filter(|console| console.has_output.load(Relaxed)) {
        console.output.flush(console.output_is_data).await;
        anyhow::ensure!(!console.output.has_lost(), "a part of standard output was lost");
    }
    Ok(())
}

/// Gets what is queued out of this process, which is about to exit.
pub fn finish() {
    let Some(console) = CONSOLE.get() else { return };
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    // Standard error is last, since it reports what standard output lost.
    console.output.finish(deadline);
    console.errors.finish(deadline);
}

impl Stream {
    /// Waits while the queue is full and its reader is still reading or is owed every byte.
    pub async fn wait_for_room(self) {
        if let Some(console) = CONSOLE.get() {
            self.queue(console).wait_for_room().await;
        }
    }

    /// Queues what a command wrote. Where a person may read it, control characters are spelled out.
    pub fn relay(self, bytes: &[u8]) {
        let console = CONSOLE.get().expect("the console starts before any command");
        console.has_output.fetch_or(matches!(self, Self::Output) && !bytes.is_empty(), Relaxed);
        match self {
            Self::Output if console.output_is_data => console.output.push(bytes),
            _ => self.queue(console).push(escape::printable(bytes).as_bytes()),
        }
    }

    fn queue(self, console: &Console) -> &Queue {
        match self {
            Self::Output => &console.output,
            Self::Errors => &console.errors,
        }
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(console) = CONSOLE.get() else { return io::stderr().write(bytes) };
        console.errors.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
