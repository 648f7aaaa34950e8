//! The files that paceline itself reads and writes. As keys of `--dir`, each run would cause another.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;

#[derive(Clone)]
pub struct OwnFiles {
    /// In folders without symlinks, as a watch reports them.
    paths: Vec<PathBuf>,
    /// The device and inode of what standard output and standard error lead to.
    outputs: Vec<(u64, u64)>,
}

impl OwnFiles {
    /// Refuses one file in two roles, since one would overwrite the other.
    pub fn new(config: Option<&Path>, state: Option<&Path>, record: Option<&Path>) -> anyhow::Result<Self> {
        let mut files: Vec<(&str, PathBuf)> = Vec::new();
        for (option, path) in [("--config", config), ("--state", state), ("--record", record)] {
            // Whoever opens it reports a path that leads nowhere.
            for path in
                path.into_iter().flat_map(|path| [in_real_folder(path), path.canonicalize().ok()]).flatten()
            {
                for (other, taken) in &files {
                    ensure!(*other == option || *taken != path, "{other} and {option} name the same file");
                }
                files.push((option, path));
            }
        }
        let outputs = [identity(io::stdout().as_fd()), identity(io::stderr().as_fd())];
        let paths = files.into_iter().map(|(_, path)| path).collect();
        Ok(Self { paths, outputs: outputs.into_iter().flatten().collect() })
    }

    pub fn include(&self, path: &Path, found: &Metadata) -> bool {
        self.outputs.contains(&(found.dev(), found.ino()))
            || self.paths.iter().any(|own| belongs_to(path, own))
    }

    pub fn include_path(&self, path: &Path) -> bool {
        fs::metadata(path).map_or_else(
            |_| self.paths.iter().any(|own| belongs_to(path, own)),
            |found| self.include(path, &found),
        )
    }
}

/// Whether `path` is `own`, the draft of it, or an earlier one that was set aside.
fn belongs_to(path: &Path, own: &Path) -> bool {
    let added = path.as_os_str().as_encoded_bytes().strip_prefix(own.as_os_str().as_encoded_bytes());
    added.is_some_and(|added| {
        matches!(added, b"" | b".new" | b".previous") || added.starts_with(b".unreadable-")
    })
}

fn in_real_folder(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

fn identity(stream: BorrowedFd<'_>) -> Option<(u64, u64)> {
    let file = File::from(stream.try_clone_to_owned().ok()?).metadata().ok()?;
    Some((file.dev(), file.ino()))
}
