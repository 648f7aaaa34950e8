//! Hears where something has changed: under the folder, or on the way of a symlink that leaves it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use paceline::SourceHealth;
use paceline::internals::Printable;
use parking_lot::{Condvar, Mutex};

use super::links::Route;
use crate::run::own_files::OwnFiles;

/// A save is several events, and an editor's temporary files are gone by the end of it.
const QUIET: Duration = Duration::from_millis(50);
/// The longest that a busy folder puts a look off.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// With more paths to look at than this, it looks at the whole folder.
const MAX_PATHS: usize = 50_000;

pub struct Watch {
    own_files: OwnFiles,
    health: SourceHealth,
    is_failing: bool,
    inbox: Arc<Inbox>,
    root: PathBuf,
    /// The symlinks on the way to the root.
    root_links: Vec<PathBuf>,
    inside: Option<RecommendedWatcher>,
    /// A watcher of its own, since these folders may hold the root. Made when it is first needed.
    outside: Option<RecommendedWatcher>,
    outside_folders: BTreeSet<PathBuf>,
    /// Those of them that this user may pass through but not read, which a watch requires.
    unreadable_folders: BTreeSet<PathBuf>,
    /// The paths in those that symlinks depend on, as they were at the last look.
    polled: BTreeMap<PathBuf, Option<Stamp>>,
}

/// A path's inode, size and time of the last change.
type Stamp = (u64, u64, i64, i64);

/// What the watchers' threads have heard.
#[derive(Default)]
struct Inbox {
    heard: Mutex<Heard>,
    added: Condvar,
}

#[derive(Default)]
struct Heard {
    paths: BTreeSet<PathBuf>,
    /// Events were lost, so anything may have changed.
    has_overflowed: bool,
    /// Why something is not watched. It stays until the watch restarts.
    problem: Option<String>,
    /// Folders that this user may not read. They need a watch once that changes.
    forbidden: BTreeSet<PathBuf>,
}

impl Watch {
    /// It watches nothing until [`restart`](Self::restart).
    pub fn new(own_files: OwnFiles, health: SourceHealth) -> Self {
        Self {
            own_files,
            health,
            is_failing: false,
            inbox: Arc::default(),
            root: PathBuf::new(),
            root_links: Vec::new(),
            inside: None,
            outside: None,
            outside_folders: BTreeSet::new(),
            unreadable_folders: BTreeSet::new(),
            polled: BTreeMap::new(),
        }
    }

    /// Watches `root` anew. The caller then reads all of it.
    pub fn restart(&mut self, root: &Route) {
        self.inside = None;
        self.outside = None;
        self.outside_folders.clear();
        self.unreadable_folders.clear();
        self.inbox = Arc::default();
        self.root = root.target.clone();
        self.root_links = root.links.clone();
        let watched = self.new_watcher().and_then(|mut watcher| {
            watcher.watch(&self.root, RecursiveMode::Recursive)?;
            Ok(watcher)
        });
        self.inside = watched.map_err(|error| self.inbox.fail(&error)).ok();
    }

    /// Waits for a change, and gives its paths, or None if everything must be read and watched anew. While
    /// something cannot be watched, that is so after each `poll_interval`. Paths in folders that may not
    /// be read are looked at as often, which is no failure.
    pub fn wait<'a>(
        &mut self,
        link_paths: impl Iterator<Item = &'a Path>,
        poll_interval: Duration,
    ) -> Option<BTreeSet<PathBuf>> {
        let root_links = self.root_links.clone();
        let mut outside = Vec::from_iter(link_paths);
        outside.extend(root_links.iter().map(PathBuf::as_path));
        outside.retain(|path| path.parent().is_some_and(|folder| !folder.starts_with(&self.root)));
        let mut unheard = self.watch_outside(&outside);
        unheard.extend(self.poll(&outside));
        let inbox = self.inbox.clone();
        let problem = inbox.heard.lock().problem.clone();
        self.report(problem.as_deref());
        if problem.is_some() {
            std::thread::sleep(poll_interval);
            return None;
        }
        if !unheard.is_empty() {
            // What leads through a new folder was read before its watch began.
            return Some(unheard);
        }

        let mut heard = inbox.heard.lock();
        let is_quiet = |it: &mut Heard| it.paths.is_empty() && !it.has_overflowed && it.problem.is_none();
        if self.polled.is_empty() {
            inbox.added.wait_while(&mut heard, is_quiet);
        } else if inbox.added.wait_while_for(&mut heard, is_quiet, poll_interval).timed_out() {
            return Some(BTreeSet::new());
        }
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline && !inbox.added.wait_for(&mut heard, QUIET).timed_out() {}
        let paths = mem::take(&mut heard.paths);
        if heard.has_overflowed || !heard.forbidden.is_disjoint(&paths) {
            return None;
        }
        drop(heard);

        if let Some(watcher) = self.inside.as_ref().filter(|_| paths.iter().any(|path| path.is_dir())) {
            // It answers only once it watches the new folders that it has told us of.
            let _ = watcher.watched_paths();
        }
        // Another folder may have taken the name of one that is watched.
        self.unwatch_outside(|folder| folder.ancestors().any(|above| paths.contains(above)));
        Some(paths)
    }

    /// Gives the folders that were not watched before.
    fn watch_outside(&mut self, paths: &[&Path]) -> BTreeSet<PathBuf> {
        let wanted = BTreeSet::from_iter(paths.iter().filter_map(|path| path.parent()).map(Path::to_owned));
        self.unwatch_outside(|folder| !wanted.contains(folder));
        let added = &wanted - &self.outside_folders;
        for folder in &added {
            match self.watch_folder(folder) {
                Ok(()) => {}
                Err(error) if io_kind(&error) == Some(ErrorKind::PermissionDenied) => {
                    self.unreadable_folders.insert(folder.clone());
                }
                Err(error) => self.inbox.fail(&error),
            }
        }
        self.outside_folders = wanted;
        added
    }

    /// Gives those of `paths` in unreadable folders that have changed since the last call, or are new to it.
    fn poll(&mut self, paths: &[&Path]) -> Vec<PathBuf> {
        let stamp = |path: &Path| {
            path.symlink_metadata().ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
        };
        let unwatched =
            paths.iter().filter(|path| path.parent().is_some_and(|it| self.unreadable_folders.contains(it)));
        let before =
            mem::replace(&mut self.polled, unwatched.map(|path| (path.into(), stamp(path))).collect());
        let changed = self.polled.iter().filter(|(path, stamp)| before.get(*path) != Some(stamp));
        changed.map(|(path, _)| path.clone()).collect()
    }

    fn watch_folder(&mut self, folder: &Path) -> notify::Result<()> {
        let watcher = match self.outside.take() {
            Some(watcher) => watcher,
            None => self.new_watcher()?,
        };
        self.outside.insert(watcher).watch(folder, RecursiveMode::NonRecursive)
    }

    fn unwatch_outside(&mut self, is_unwanted: impl Fn(&Path) -> bool) {
        for folder in self.outside_folders.extract_if(.., |folder| is_unwanted(folder)) {
            self.unreadable_folders.remove(&folder);
            if let Some(watcher) = &mut self.outside {
                // The watch of a folder that was removed has ended by itself.
                let _ = watcher.unwatch(&folder);
            }
        }
    }

    fn new_watcher(&self) -> notify::Result<RecommendedWatcher> {
        let (inbox, own_files) = (self.inbox.clone(), self.own_files.clone());
        let hear = move |event: notify::Result<notify::Event>| match event {
            Ok(event) if event.need_rescan() => inbox.update(|heard| heard.has_overflowed = true),
            Ok(event) => {
                for path in event.paths.into_iter().filter(|path| !own_files.include_path(path)) {
                    inbox.add(path);
                }
            }
            // The scan reports such a folder, and reading it again and again would show nothing either.
            Err(error) if io_kind(&error) == Some(ErrorKind::PermissionDenied) => {
                inbox.update(|heard| heard.forbidden.extend(error.paths));
            }
            Err(error) if io_kind(&error) == Some(ErrorKind::NotFound) => {}
            Err(error) => inbox.fail(&error),
        };
        // Without opens and reads, which every run would cause.
        let config =
            notify::Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
        RecommendedWatcher::new(hear, config)
    }

    fn report(&mut self, problem: Option<&str>) {
        let was_failing = mem::replace(&mut self.is_failing, problem.is_some());
        let root = self.root.to_string_lossy();
        match problem {
            Some(problem) => {
                self.health.failing(Duration::ZERO, format!("cannot watch it: {problem}"));
                if !was_failing {
                    let (root, problem) = (Printable(&root), Printable(problem));
                    tracing::warn!("cannot watch {root}, so it is read every few seconds: {problem}");
                }
            }
            None if was_failing => {
                self.health.working();
                tracing::info!("watching {} again", Printable(&root));
            }
            None => {}
        }
    }
}

impl Inbox {
    fn update(&self, change: impl FnOnce(&mut Heard)) {
        change(&mut self.heard.lock());
        self.added.notify_one();
    }

    fn add(&self, path: PathBuf) {
        self.update(|heard| {
            if heard.paths.len() < MAX_PATHS {
                heard.paths.insert(path);
            } else {
                heard.has_overflowed = true;
            }
        });
    }

    fn fail(&self, error: &notify::Error) {
        self.update(|heard| heard.problem = Some(error.to_string()));
    }
}

fn io_kind(error: &notify::Error) -> Option<ErrorKind> {
    match &error.kind {
        notify::ErrorKind::Io(error) => Some(error.kind()),
        notify::ErrorKind::PathNotFound => Some(ErrorKind::NotFound),
        _ => None,
    }
}
