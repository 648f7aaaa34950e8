//! Tells whether a named FIFO still carries the stream that an earlier process read.
//!
//! When its last user closes a FIFO, the system discards the pipe behind it, and the next user gets a new one under
//! the same name and inode. The capacity belongs to the pipe, so an unusual one marks it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

/// Neither Linux's default nor its limit, which is what other programs ask for.
#[cfg(target_os = "linux")]
const MARKED_CAPACITY: usize = 128 * 1024;

/// Whether `input` is a FIFO with a name. All other pipes are on one device.
pub fn is_named(input: &File) -> bool {
    let unnamed = || File::from(OwnedFd::from(io::pipe()?.0)).metadata();
    input.metadata().is_ok_and(|found| {
        found.file_type().is_fifo() && !unnamed().is_ok_and(|unnamed| unnamed.dev() == found.dev())
    })
}

/// The system may refuse, which [`is_marked`] shows.
#[cfg(target_os = "linux")]
pub fn mark(input: &File) {
    let _ = rustix::pipe::fcntl_setpipe_size(input, MARKED_CAPACITY);
}

#[cfg(target_os = "linux")]
pub fn is_marked(input: &File) -> bool {
    rustix::pipe::fcntl_getpipe_size(input) == Ok(MARKED_CAPACITY)
}

#[cfg(not(target_os = "linux"))]
pub fn mark(_: &File) {}

#[cfg(not(target_os = "linux"))]
pub fn is_marked(_: &File) -> bool {
    false
}
