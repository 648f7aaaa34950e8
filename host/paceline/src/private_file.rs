//! Files that only their owner may read, since keys and error texts may hold secrets.

use std::fs::OpenOptions;

/// Opens a file for writing, and makes it if there is none. It empties none unless told to.
pub fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}
