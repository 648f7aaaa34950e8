//! What is known of the files under a folder, and the events that bring it up to date.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use paceline::internals::Printable;
use paceline::{Cause, Event, Handle};
use walkdir::WalkDir;

use super::links::{Links, Route, under};
use super::names::{holds_revisions, is_ignored};
use crate::run::fingerprint;
use crate::run::own_files::OwnFiles;

/// State in format 1 knows a larger file by its size and time, and not by its content.
const FORMAT_1_HASHED_BYTES: u64 = 1 << 20;

/// A file's name is its path from the root, which is also its key.
pub struct Tree {
    /// The folder as it was given, and where that led at the last full scan.
    path: PathBuf,
    root: PathBuf,
    own_files: OwnFiles,
    handle: Handle,
    files: BTreeMap<PathBuf, Known>,
    links: Links,
    /// What has been reported as unusable, so that it is reported once.
    skipped: HashSet<PathBuf>,
    hasher: RandomState,
}

struct Known {
    stamp: Stamp,
    /// When the inode last changed, which `cp -p` and `touch` cannot set back.
    changed: (i64, i64),
    /// A hash of the file's path with no symlinks.
    location: u64,
    content: String,
}

#[derive(PartialEq)]
struct Stamp {
    size: u64,
    modified: (i64, i64),
    inode: u64,
    access: [u32; 3],
}

/// One look at a name and all under it.
struct Scan<'a> {
    start: &'a Path,
    /// The cause for a file that was not known.
    new: Cause,
    /// Known files that have not been seen yet.
    missing: BTreeSet<PathBuf>,
    /// A symlink was pointed at a new revision meanwhile, so the old one may have been half removed.
    is_outdated: bool,
}

impl Tree {
    pub fn new(path: PathBuf, own_files: OwnFiles, handle: Handle) -> Self {
        Self {
            root: path.clone(),
            path,
            own_files,
            handle,
            files: BTreeMap::new(),
            links: Links::default(),
            skipped: HashSet::new(),
            hasher: RandomState::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn skipped(&self) -> usize {
        self.skipped.len()
    }

    /// Whether the file, or a folder above it, could not be used, so that it may be there unseen.
    pub fn is_skipped(&self, name: &Path) -> bool {
        name.ancestors().any(|name| self.skipped.contains(name))
    }

    /// The paths at which a change can affect a symlink.
    pub fn link_paths(&self) -> impl Iterator<Item = &Path> {
        self.links.paths()
    }

    /// Looks at all of `root`, and sends what differs. A file that was not known has the cause `new`. False
    /// if the scan must be made again.
    pub fn scan_all(&mut self, root: &Path, new: Cause) -> bool {
        self.root = root.into();
        self.own_files.resolve();
        self.scan(Path::new(""), new)
    }

    /// Looks at these paths, which have no symlinks, and at the symlinks that depend on them.
    pub fn scan_changed(&mut self, paths: &BTreeSet<PathBuf>) {
        self.own_files.resolve();
        let mut names = BTreeSet::new();
        for path in paths {
            names.extend(self.links.affected_by(path).cloned());
            let name = path.strip_prefix(&self.root).ok().filter(|name| !name.iter().any(is_ignored));
            // A symlink may have taken the place of a folder above it, and that has its own event.
            let is_direct = || path.parent().is_some_and(|folder| Route::of(folder).links.is_empty());
            names.extend(name.filter(|_| is_direct()).map(Path::to_owned));
        }
        for name in names {
            // What outdates a scan also causes an event, and so the next scan.
            self.scan(&name, Cause::Created);
        }
    }

    fn scan(&mut self, start: &Path, new: Cause) -> bool {
        let missing = under(&self.files, start).map(|(name, _)| name.clone()).collect();
        let mut scan = Scan { start, new, missing, is_outdated: false };
        self.links.remove_under(start);
        // A link inside a revision is reached through the link to that revision.
        let path = match (start.parent(), start.file_name()) {
            (Some(folder), Some(name)) => {
                self.root.join(folder).canonicalize().map(|folder| folder.join(name))
            }
            _ => Ok(self.root.clone()),
        };
        self.walk(start, &path.unwrap_or_else(|_| self.root.join(start)), &mut scan);

        let is_same_root = || self.path.canonicalize().is_ok_and(|root| root == self.root);
        let has_conclusions = !scan.missing.is_empty() || start.as_os_str().is_empty();
        if scan.is_outdated || has_conclusions && !is_same_root() {
            return false;
        }
        for name in scan.missing {
            self.files.remove(&name);
            if let Err(error) = self.handle.send(Event::new(name.to_string_lossy(), Cause::Deleted)) {
                self.skip(&name, &error.to_string());
            }
        }
        true
    }

    /// Visits `top` and all under it, as the name `top_name`.
    fn walk(&mut self, top_name: &Path, top: &Path, scan: &mut Scan) {
        let entries = WalkDir::new(top).follow_root_links(false).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_ignored(entry.file_name())) {
            let path =
                entry.as_ref().map_or_else(|error| error.path().unwrap_or(top), |it| it.path()).to_owned();
            let below = path.strip_prefix(top).expect("the walk stays under its top");
            let name = PathBuf::from_iter(top_name.iter().chain(below));
            let visited = entry.map_err(io::Error::from).and_then(|entry| match entry.path_is_symlink() {
                true => self.visit_link(&name, &path, scan),
                false => self.visit_file(&name, &path, scan),
            });
            match visited {
                Ok(()) => {}
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    self.skipped.retain(|skipped| !skipped.starts_with(&name));
                }
                // What cannot be seen has not been deleted.
                Err(error) => {
                    scan.missing.retain(|file| !file.starts_with(&name));
                    self.skip(&name, &error.to_string());
                }
            }
        }
    }

    fn visit_link(&mut self, name: &Path, link: &Path, scan: &mut Scan) -> io::Result<()> {
        let route = Route::of(link);
        let is_in_revision =
            |path: &Path| path.strip_prefix(&self.root).is_ok_and(|name| name.iter().any(holds_revisions));
        // Only from outside a revision into one, so that there can be no loop.
        let is_followed = is_in_revision(&route.target) && !is_in_revision(link);
        let found = fs::metadata(link);
        let is_folder = found.as_ref().is_ok_and(Metadata::is_dir);
        if is_folder && !is_followed {
            return Ok(());
        }
        self.links.insert(name, &route);
        let visited = match found {
            Ok(_) if is_folder => {
                self.walk(name, &route.target, scan);
                Ok(())
            }
            Ok(found) if self.own_files.include(link, &found) => Ok(()),
            found => found.and_then(|_| self.visit_file(name, &route.target, scan)),
        };
        scan.is_outdated |= Route::of(link) != route;
        visited
    }

    fn visit_file(&mut self, name: &Path, path: &Path, scan: &mut Scan) -> io::Result<()> {
        let found = fs::metadata(path)?;
        if !found.is_file() || self.own_files.include(path, &found) {
            return Ok(());
        }
        match name.to_str() {
            Some(key) => self.update(key, path, &found, scan)?,
            None => self.skip(name, "its name is not UTF-8, as a key must be; rename it"),
        }
        scan.missing.remove(name);
        Ok(())
    }

    /// Sends the event for a file that is there, if it needs one. An error means that the file has gone.
    fn update(&mut self, key: &str, path: &Path, found: &Metadata, scan: &Scan) -> io::Result<()> {
        let name = Path::new(key);
        let stamp = Stamp {
            size: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            inode: found.ino(),
            access: [found.mode(), found.uid(), found.gid()],
        };
        let (changed, location) = ((found.ctime(), found.ctime_nsec()), self.hasher.hash_one(path));
        let known = self.files.get(name);
        // Two writes within one tick of the clock leave the same times, so a file that an event names is read.
        let is_same = |it: &Known| it.stamp == stamp && it.changed == changed && it.location == location;
        if name != scan.start && known.is_some_and(is_same) {
            return Ok(());
        }
        let content = match File::open(path).and_then(fingerprint::of_content) {
            Ok(content) => content,
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(error),
            // Whether a file that we cannot read matters is for the reconciler to say.
            Err(_) => size_and_time(&stamp),
        };
        let cause = match known {
            None => Some(scan.new),
            Some(known) if known.content != content => Some(Cause::Changed),
            Some(known) if known.stamp.access != stamp.access => Some(Cause::Metadata),
            // A new revision has a new copy of every file, which is not to touch them all.
            Some(known) if known.stamp != stamp && known.location == location => Some(Cause::Metadata),
            Some(_) => None,
        };
        if let Some(cause) = cause {
            let access = fingerprint::of_parts(stamp.access.map(u32::to_le_bytes));
            let event =
                Event::new(key, cause).version(self.version(key, &stamp, &content)).metadata_version(access);
            if let Err(error) = self.handle.send(event) {
                self.skip(name, &error.to_string());
                return Ok(());
            }
        }
        self.files.insert(name.to_owned(), Known { stamp, changed, location, content });
        Ok(())
    }

    /// The hash of the content. A large file that format 1 knows keeps that version in front until it is
    /// edited, or it would read as edited at once.
    fn version(&self, key: &str, stamp: &Stamp, content: &str) -> String {
        let saved = (stamp.size > FORMAT_1_HASHED_BYTES).then(|| self.handle.version_of(key)).flatten();
        match saved {
            Some(saved) if saved != content && saved == size_and_time(stamp) => format!("{saved}\0{content}"),
            Some(saved) if saved.split_once('\0').is_some_and(|(_, hash)| hash == content) => saved,
            _ => content.into(),
        }
    }

    fn skip(&mut self, name: &Path, problem: &str) {
        if self.skipped.insert(name.to_owned()) {
            tracing::error!("{:?}: {}; skipped", self.path.join(name), Printable(problem));
        }
    }
}

fn size_and_time(stamp: &Stamp) -> String {
    let text = format!("{:?}", (stamp.size, stamp.modified));
    fingerprint::of_content(text.as_bytes()).expect("memory can be read")
}
