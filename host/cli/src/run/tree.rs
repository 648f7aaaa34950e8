//! What is known of the files under a folder, and the events that bring it up to date.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use paceline::internals::Printable;
use paceline::{Cause, Event, EventError};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::own_files::OwnFiles;

/// A larger file is known by its size and time, and not by its content.
const MAX_HASHED_BYTES: u64 = 1 << 20;

pub struct Tree {
    root: PathBuf,
    own_files: OwnFiles,
    /// By path from the root. In this order, what a folder holds follows it without a gap.
    files: BTreeMap<PathBuf, Known>,
    /// What has been reported as unusable, so that it is reported once.
    skipped: HashSet<PathBuf>,
}

struct Known {
    stamp: Stamp,
    version: String,
}

#[derive(PartialEq)]
struct Stamp {
    size: u64,
    modified: (i64, i64),
    inode: u64,
    access: [u32; 3],
}

impl Tree {
    pub fn new(root: PathBuf, own_files: OwnFiles) -> Self {
        Self { root, own_files, files: BTreeMap::new(), skipped: HashSet::new() }
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn skipped(&self) -> usize {
        self.skipped.len()
    }

    /// Looks at `path` and all under it, and sends what differs. A file that was not known has the cause
    /// `new`. False if it could not see everything.
    pub fn scan(&mut self, path: &Path, new: Cause, send: &impl Fn(Event) -> Result<(), EventError>) -> bool {
        let Ok(within) = path.strip_prefix(&self.root) else { return true };
        let known = self.files.range(within.to_owned()..).map(|(file, _)| file);
        let mut missing: HashSet<_> = known.take_while(|file| file.starts_with(within)).cloned().collect();
        let mut complete = true;
        for entry in WalkDir::new(path).follow_root_links(false).sort_by_file_name() {
            let (file, found) = match entry {
                Ok(entry) => (entry.path().to_owned(), fs::metadata(entry.path())),
                Err(error) => (error.path().unwrap_or(path).to_owned(), Err(error.into())),
            };
            let name = file.strip_prefix(&self.root).expect("the walk stays under the root");
            match found {
                Ok(found) if found.is_file() && !self.own_files.include(&file, &found) => {
                    missing.remove(name);
                    if let Err(problem) = self.update(name, &found, file == path, new, send) {
                        self.skip(name, &problem);
                    }
                }
                Ok(_) => {}
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    self.skipped.retain(|skipped| !skipped.starts_with(name));
                }
                // What cannot be seen has not been deleted.
                Err(error) => {
                    missing.retain(|file| !file.starts_with(name));
                    complete = false;
                    self.skip(name, &error.to_string());
                }
            }
        }
        let mut missing: Vec<_> = missing.into_iter().collect();
        missing.sort();
        for name in missing {
            self.files.remove(&name);
            if let Err(error) = send(Event::new(name.to_string_lossy(), Cause::Deleted)) {
                self.skip(&name, &error.to_string());
            }
        }
        complete
    }

    /// Two writes within one tick of the clock leave the same stamp, so a `suspect` file is read anyway.
    fn update(
        &mut self,
        name: &Path,
        found: &Metadata,
        suspect: bool,
        new: Cause,
        send: &impl Fn(Event) -> Result<(), EventError>,
    ) -> Result<(), String> {
        let key = name.to_str().ok_or("its name is not UTF-8, as a key must be; rename it")?;
        let stamp = Stamp {
            size: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            inode: found.ino(),
            access: [found.mode(), found.uid(), found.gid()],
        };
        let known = self.files.get(name);
        if !suspect && known.is_some_and(|known| known.stamp == stamp) {
            return Ok(());
        }
        let version = version(&self.root.join(name), &stamp);
        let cause = match known {
            None => new,
            Some(known) if known.version != version => Cause::Changed,
            Some(known) if known.stamp != stamp => Cause::Metadata,
            Some(_) => return Ok(()),
        };
        send(Event::new(key, cause).version(&version)).map_err(|error| error.to_string())?;
        self.files.insert(name.to_owned(), Known { stamp, version });
        Ok(())
    }

    fn skip(&mut self, name: &Path, problem: &str) {
        if self.skipped.insert(name.to_owned()) {
            tracing::error!("{:?}: {}; skipped", self.root.join(name), Printable(problem));
        }
    }
}

/// Short enough to be stored inline. Whether a file that we cannot read matters is for the reconciler to say.
fn version(path: &Path, stamp: &Stamp) -> String {
    let read = || {
        let mut content = Vec::new();
        File::open(path)?.take(MAX_HASHED_BYTES).read_to_end(&mut content)?;
        io::Result::Ok(content)
    };
    let content = (stamp.size <= MAX_HASHED_BYTES).then(read).and_then(Result::ok);
    let digest =
        Sha256::digest(content.unwrap_or_else(|| format!("{:?}", (stamp.size, stamp.modified)).into()));
    digest[..10].iter().map(|byte| format!("{byte:02x}")).collect()
}
