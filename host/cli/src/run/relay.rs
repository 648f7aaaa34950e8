//! Passes a command's output on in whole lines, so that those of parallel runs do not mix.

use std::io::{self, Write};
use std::mem;
use std::os::fd::AsFd;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

/// A longer line is passed on in pieces, and only its start is kept.
pub const MAX_LINE_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub enum Outlet {
    Output,
    Errors,
}

impl Outlet {
    async fn write(self, bytes: Vec<u8>) {
        if bytes.is_empty() {
            return;
        }
        // A reader that has gone away is no reason to fail the run.
        let _ = tokio::task::spawn_blocking(move || match self {
            Self::Output => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
            Self::Errors => io::stderr().write_all(&bytes),
        })
        .await;
    }
}

/// Passes on all that was written before `exited`, and returns its last line that is not blank.
///
/// It does not wait for the pipe to close, which a process left in the background may never do.
pub async fn relay(
    mut pipe: impl AsyncRead + AsFd + Unpin + Send + 'static,
    outlet: Outlet,
    exited: &CancellationToken,
) -> Vec<u8> {
    let mut lines = Lines::default();
    lines.copy(&mut pipe, outlet, exited).await;
    let unread = rustix::io::ioctl_fionread(&pipe).unwrap_or(0);
    let never = CancellationToken::new();
    lines.copy((&mut pipe).take(unread), outlet, &never).await;
    let last = lines.finish(outlet).await;
    tokio::spawn(async move {
        let mut later = Lines::default();
        later.copy(pipe, outlet, &never).await;
        later.finish(outlet).await;
    });
    last
}

#[derive(Default)]
struct Lines {
    unwritten: Vec<u8>,
    /// The start of the line that has not ended yet.
    current: Vec<u8>,
    last: Vec<u8>,
}

impl Lines {
    async fn copy(&mut self, mut pipe: impl AsyncRead + Unpin, outlet: Outlet, stop: &CancellationToken) {
        let mut piece = vec![0; 16 * 1024];
        while let Some(Ok(length @ 1..)) = stop.run_until_cancelled(pipe.read(&mut piece)).await {
            outlet.write(self.add(&piece[..length])).await;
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
            None if self.unwritten.len() > MAX_LINE_BYTES => self.unwritten.len(),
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

    async fn finish(mut self, outlet: Outlet) -> Vec<u8> {
        // Or the next run's output would continue this line.
        if !self.current.is_empty() {
            outlet.write(self.add(b"\n")).await;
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
