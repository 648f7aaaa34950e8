//! Passes a command's output on in whole lines, so that those of parallel runs do not mix.

use std::io;
use std::mem;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::console::{Stream, whole_characters};

/// A longer line is passed on in pieces, and only its start is kept.
pub const MAX_LINE_BYTES: usize = 64 * 1024;

/// One for each pipe of a background process that paceline holds itself.
static BACKGROUND_PIPES: Semaphore = Semaphore::const_new(16);
/// For each stream, the writing end of a pipe that carries the output of all other background processes.
static SHARED_PIPES: [OnceCell<OwnedFd>; 2] = [const { OnceCell::const_new() }; 2];

/// Passes on all that was written before `exited`, and returns its last line that is not blank.
///
/// It does not wait for the pipe to close, which a process left in the background may never do.
pub async fn relay(mut pipe: Receiver, stream: Stream, exited: &CancellationToken) -> Vec<u8> {
    let mut lines = Lines::default();
    exited.run_until_cancelled(lines.copy(&mut pipe, stream, Pace::Reader)).await;
    let unread = rustix::io::ioctl_fionread(&pipe).unwrap_or(0);
    lines.copy((&mut pipe).take(unread), stream, Pace::AtOnce).await;
    let last = lines.finish(stream);
    if !is_finished(&pipe)
        && let Err(error) = relay_in_background(pipe, stream).await
    {
        tracing::warn!("cannot pass on the output of what a command left in the background: {error}");
    }
    last
}

/// Whether the pipe is empty and has no writer left.
fn is_finished(pipe: &Receiver) -> bool {
    let mut polled = [PollFd::new(pipe, PollFlags::IN)];
    let is_closed =
        poll(&mut polled, Some(&Timespec::default())).is_ok() && polled[0].revents().contains(PollFlags::HUP);
    is_closed && rustix::io::ioctl_fionread(pipe) == Ok(0)
}

/// Closing the pipe would kill its writer with SIGPIPE, and keeping every such pipe would use up the
/// descriptors that runs need. So past the first few, each goes to a `cat`, which ends when the writer does.
async fn relay_in_background(pipe: Receiver, stream: Stream) -> io::Result<()> {
    if let Ok(permit) = BACKGROUND_PIPES.try_acquire() {
        tokio::spawn(async move {
            relay_to_end(pipe, stream).await;
            drop(permit);
        });
        return Ok(());
    }
    let open = async || {
        let (sender, receiver) = tokio::net::unix::pipe::pipe()?;
        tokio::spawn(relay_to_end(receiver, stream));
        sender.into_blocking_fd()
    };
    let shared = SHARED_PIPES[stream as usize].get_or_try_init(open).await?;
    let mut cat = Command::new("cat");
    cat.stdin(pipe.into_blocking_fd()?).stdout(shared.try_clone()?).stderr(Stdio::null()).process_group(0);
    // tokio reaps a child that is dropped.
    cat.spawn().map(drop)
}

async fn relay_to_end(pipe: Receiver, stream: Stream) {
    let mut lines = Lines::default();
    lines.copy(pipe, stream, Pace::Reader).await;
    lines.finish(stream);
}

#[derive(PartialEq)]
enum Pace {
    /// A slow reader of the stream slows the writer of the pipe.
    Reader,
    AtOnce,
}

#[derive(Default)]
struct Lines {
    unwritten: Vec<u8>,
    /// The start of the line that has not ended yet.
    current: Vec<u8>,
    last: Vec<u8>,
}

impl Lines {
    /// Cancelling it loses nothing that was read.
    async fn copy(&mut self, mut pipe: impl AsyncRead + Unpin, stream: Stream, pace: Pace) {
        let mut piece = vec![0; 16 * 1024];
        while let Ok(length @ 1..) = pipe.read(&mut piece).await {
            stream.relay(&self.add(&piece[..length]));
            if pace == Pace::Reader {
                stream.wait_for_room().await;
            }
        }
    }

    /// Returns what is ready to be written.
    fn add(&mut self, piece: &[u8]) -> Vec<u8> {
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_LINE_BYTES - self.current.len();
            self.current.extend_from_slice(&part[..part.len().min(room)]);
            if part.ends_with(b"\n") {
                self.end_line();
            }
        }
        let held = self.unwritten.len();
        self.unwritten.extend_from_slice(piece);
        let ready = match piece.iter().rposition(|byte| *byte == b'\n') {
            Some(end) => held + end + 1,
            None if self.unwritten.len() > MAX_LINE_BYTES => whole_characters(&self.unwritten),
            None => return Vec::new(),
        };
        let rest = self.unwritten.split_off(ready);
        mem::replace(&mut self.unwritten, rest)
    }

    fn end_line(&mut self) {
        if !self.current.trim_ascii().is_empty() {
            mem::swap(&mut self.last, &mut self.current);
        }
        self.current.clear();
    }

    fn finish(mut self, stream: Stream) -> Vec<u8> {
        // Or the next run's output would continue this line.
        if !self.current.is_empty() {
            stream.relay(&self.add(b"\n"));
        }
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_are_written_and_the_last_that_is_not_blank_is_kept() {
        let mut lines = Lines::default();
        assert_eq!(lines.add(b"one\ntw"), b"one\n");
        assert_eq!(lines.add(b"o"), b"");
        assert_eq!(lines.add(b"\n \r\n\n"), b"two\n \r\n\n");
        assert_eq!(lines.last, b"two\n");
    }

    #[test]
    fn a_long_line_is_not_split_inside_a_character() {
        let mut lines = Lines::default();
        for piece in "漢".repeat(100_000).as_bytes().chunks(1000) {
            assert!(str::from_utf8(&lines.add(piece)).is_ok());
        }
    }

    #[test]
    fn an_endless_line_is_passed_on_whole_in_bounded_memory() {
        let mut lines = Lines::default();
        let mut written = 0;
        for _ in 0..1000 {
            written += lines.add(&[b'x'; 1000]).len();
            assert!(lines.unwritten.len() <= MAX_LINE_BYTES && lines.current.len() <= MAX_LINE_BYTES);
        }
        assert_eq!(written + lines.add(b"\n").len(), 1_000_001);
    }
}
