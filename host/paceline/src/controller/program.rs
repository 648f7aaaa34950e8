//! Tells one reconciler from another, so that saved state knows when a fix may have been deployed.

use std::fs::File;
use std::io::{self, Read};
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::engine::ProgramId;

/// What [`Builder::program`](super::Builder::program) was given, or else the running executable.
#[derive(Clone, Copy, Default)]
pub struct Program(Option<ProgramId>);

impl Program {
    pub fn named(text: &[u8]) -> Self {
        Self(Some(Sha256::digest(text).into()))
    }

    /// None if the executable cannot be read. The first call may block while it is.
    pub fn id(self) -> Option<ProgramId> {
        static EXECUTABLE: LazyLock<Option<ProgramId>> = LazyLock::new(|| digest_executable().ok());
        self.0.or_else(|| *EXECUTABLE)
    }
}

fn digest_executable() -> io::Result<ProgramId> {
    let mut file = File::open(std::env::current_exe()?)?;
    let (mut digest, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(digest.finalize().into()),
            read => digest.update(&buffer[..read]),
        }
    }
}
