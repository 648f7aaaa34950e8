//! The files that paceline itself reads and writes. As keys of `--dir`, each run would cause another.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;

#[derive(Clone)]
pub struct OwnFiles {
    /// Each option, and the path that it gives.
    given: Vec<(&'static str, PathBuf)>,
    /// The same in folders without symlinks, as a watch reports them.
    resolved: Vec<(&'static str, PathBuf)>,
    /// The device and inode of what standard output and standard error lead to.
    outputs: Vec<(u64, u64)>,
}

impl OwnFiles {
    /// Refuses one file in two roles, since one would overwrite the other.
    pub fn new(config: Option<&Path>, state: Option<&Path>, record: Option<&Path>) -> anyhow::Result<Self> {
        let options = [("--config", config), ("--state", state), ("--record", record)];
        let given =
            options.into_iter().filter_map(|(option, path)| Some((option, path?.to_owned()))).collect();
        let outputs = [identity(io::stdout().as_fd()), identity(io::stderr().as_fd())];
        let mut files =
            Self { given, resolved: Vec::new(), outputs: outputs.into_iter().flatten().collect() };
        files.resolve();
        for (option, path) in &files.resolved {
            for (other, taken) in files.resolved.iter().filter(|(other, _)| other != option) {
                ensure!(taken != path, "{option} and {other} name the same file");
                ensure!(
                    *other != "--state" || !belongs_to(path, other, taken),
                    "{option} names a file that --state keeps beside its own"
                );
            }
        }
        Ok(files)
    }

    /// Follows their symlinks, which a new revision of a ConfigMap or a checkout points elsewhere.
    pub fn resolve(&mut self) {
        self.resolved.clear();
        for (option, path) in &self.given {
            // Whoever opens it reports a path that leads nowhere.
            let paths = [in_real_folder(path), path.canonicalize().ok()].into_iter().flatten();
            self.resolved.extend(paths.map(|path| (*option, path)));
        }
    }

    pub fn include(&self, path: &Path, found: &Metadata) -> bool {
        self.outputs.contains(&(found.dev(), found.ino())) || self.include_name(path)
    }

    pub fn include_path(&self, path: &Path) -> bool {
        fs::metadata(path).map_or_else(|_| self.include_name(path), |found| self.include(path, &found))
    }

    fn include_name(&self, path: &Path) -> bool {
        self.resolved.iter().any(|(option, own)| belongs_to(path, option, own))
    }
}

/// Whether `path` is `own`, or one of the files that are kept beside it.
fn belongs_to(path: &Path, option: &str, own: &Path) -> bool {
    let added = path.as_os_str().as_encoded_bytes().strip_prefix(own.as_os_str().as_encoded_bytes());
    let Some(added) = added.and_then(|added| str::from_utf8(added).ok()) else { return false };
    matches!(added, "" | ".new" | ".previous")
        || added.starts_with(".unreadable-")
        || option == "--state" && matches!(added, ".lock" | ".journal" | ".journal.new" | ".stdin")
}

fn in_real_folder(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

fn identity(stream: BorrowedFd<'_>) -> Option<(u64, u64)> {
    let file = File::from(stream.try_clone_to_owned().ok()?).metadata().ok()?;
    Some((file.dev(), file.ino()))
}
