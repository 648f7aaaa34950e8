//! `--stdin`: events from standard input.
//!
//! Bytes pass through a [`decoder`] and a [`splitter`], which gives whole entries. No source lists these keys
//! again, so with `--state` all that has been read is on disk: an event in the controller's journal or state, and
//! anything else in a [`PositionFile`].

mod decoder;
mod entry;
mod fifo;
mod json;
mod position;
mod splitter;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::mem;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::Context;
use paceline::Handle;
use paceline::internals::Printable;
use rustix::event::{PollFd, PollFlags, poll};

use self::entry::Entry;
use self::position::PositionFile;
use super::lifetime::Ended;

/// Sends each event as soon as its line has ended, until the input ends or `stop` is closed. A bad entry is
/// reported and skipped.
pub fn feed(handle: &Handle, state: Option<&Path>, stop: &PipeReader) -> anyhow::Result<Ended> {
    // Not `Stdin`, whose buffer would take more than has been asked for.
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut ended = Ended::default();
    let mut has_warned = false;
    let mut send = |entry: Entry| {
        let line = entry.line;
        let sent = entry.event.and_then(|event| {
            let key = event.key();
            let surroundings = match key {
                _ if key.trim() != key => Some("spaces"),
                _ if key.starts_with('"') && key.ends_with('"') => Some("quotes"),
                _ => None,
            };
            if let Some(what) = surroundings.filter(|_| !mem::replace(&mut has_warned, true)) {
                tracing::warn!("standard input, line {line}: the {what} around {key:?} are part of the key");
            }
            handle.send_and_journal(event).map_err(|error| error.to_string())
        });
        if let Err(problem) = sent {
            tracing::error!("standard input, line {line}: {}; skipped", Printable(&problem));
            ended.skipped += 1;
        }
    };

    let mut kept = state.map(PositionFile::beside);
    let mut position = kept.as_mut().map(|kept| kept.resume(&input, &mut send)).unwrap_or_default();
    let mut buffer = vec![0; 16 * 1024];
    while let Some(length) = read(&input, &mut buffer, stop).context("cannot read standard input")? {
        if length == 0 {
            position.finish(&mut send);
            break;
        }
        if let Some(kept) = &mut kept {
            kept.write(&position, &buffer[..length], &input);
        }
        position.advance(&buffer[..length], &mut send);
        if let Some(kept) = &mut kept {
            kept.write(&position, &[], &input);
        }
    }
    match kept {
        Some(kept) => kept.close(&position),
        None if position.is_mid_entry() => {
            tracing::warn!("standard input: an unfinished entry is dropped; --state would keep it");
        }
        None => {}
    }
    Ok(ended)
}

/// Waits for some bytes, of which there are none at the end of the input. None once `stop` is closed.
fn read(mut input: &File, buffer: &mut [u8], stop: &PipeReader) -> io::Result<Option<usize>> {
    loop {
        let mut polled = [PollFd::new(stop, PollFlags::IN), PollFd::new(input, PollFlags::IN)];
        let length = match poll(&mut polled, None) {
            Ok(_) if !polled[0].revents().is_empty() => return Ok(None),
            Ok(_) => input.read(buffer),
            Err(error) => Err(error.into()),
        };
        match length {
            Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            length => return length.map(Some),
        }
    }
}
