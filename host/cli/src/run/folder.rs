//! `--dir`: each file under a folder is a key.
//!
//! The system's events only say where to look. What is found there decides the cause, so a rename, a moved
//! folder and lost events need no rules of their own.

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use paceline::internals::Printable;
use paceline::{Cause, Handle};
use parking_lot::{Condvar, Mutex};

use super::lifetime::Ended;
use super::own_files::OwnFiles;
use super::tree::Tree;

/// A save is several events, and an editor's temporary files are gone by the end of it.
const QUIET: Duration = Duration::from_millis(50);
/// The longest that a busy folder puts a look off.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// With more places to look at than this, it looks at the whole folder.
const MAX_PLACES: usize = 50_000;

pub struct Folder {
    root: PathBuf,
    own_files: OwnFiles,
}

impl Folder {
    pub fn open(path: &Path, own_files: OwnFiles) -> anyhow::Result<Self> {
        let root = path.canonicalize().with_context(|| format!("--dir {}", path.display()))?;
        ensure!(root.is_dir(), "--dir {}: not a folder", path.display());
        root.read_dir().with_context(|| format!("--dir {}", path.display()))?;
        Ok(Self { root, own_files })
    }

    /// Lists the files and opens the controller's gate. With `keep_watching`, it returns only an error.
    pub fn feed(self, handle: &Handle, keep_watching: bool) -> anyhow::Result<Ended> {
        let places = Arc::new(Places::default());
        // Before the listing, so that nothing falls between the two.
        let watcher = keep_watching.then(|| self.watch(&places)).transpose()?;
        let send = |event| handle.send(event);
        let mut tree = Tree::new(self.root.clone(), self.own_files.clone());
        if tree.scan(&self.root, Cause::Listed, &send) {
            handle.delete_unlisted();
        }
        tracing::info!(files = tree.len(), "listed {}", Printable(&self.root.to_string_lossy()));
        handle.synced();

        let Some(mut watcher) = watcher else { return Ok(Ended { skipped: tree.skipped() }) };
        loop {
            let changed = places.wait();
            // An unmounted or moved folder must not pass for one whose files were all deleted.
            ensure!(self.root.is_dir(), "--dir {}: the folder is gone", self.root.display());
            if changed.contains(&self.root) {
                // Another folder may have taken its name, or new ones may have gone unseen.
                watcher = self.watch(&places)?;
            } else if changed.iter().any(|path| path.is_dir()) {
                // It answers only once it watches the new folders that it has told us of.
                let _ = watcher.watched_paths();
            }
            for path in changed {
                tree.scan(&path, Cause::Created, &send);
            }
        }
    }

    fn watch(&self, places: &Arc<Places>) -> anyhow::Result<RecommendedWatcher> {
        let (places, root, own_files) = (Arc::clone(places), self.root.clone(), self.own_files.clone());
        let hear = move |event: notify::Result<notify::Event>| match event {
            Ok(event) if event.need_rescan() => places.add(root.clone(), &root),
            Ok(event) => {
                let paths = event.paths.into_iter().filter(|path| !own_files.include_path(path));
                paths.for_each(|path| places.add(path, &root));
            }
            Err(error) => tracing::warn!("changes may be missed: {}", Printable(&error.to_string())),
        };
        // Without opens and reads, which every run would cause.
        let config =
            notify::Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
        let watch = || {
            let mut watcher = RecommendedWatcher::new(hear, config)?;
            watcher.watch(&self.root, RecursiveMode::Recursive).map(|()| watcher)
        };
        watch().with_context(|| format!("--dir {}: cannot watch it", self.root.display()))
    }
}

/// Where something has happened since the last look.
#[derive(Default)]
struct Places {
    paths: Mutex<BTreeSet<PathBuf>>,
    added: Condvar,
}

impl Places {
    fn add(&self, path: PathBuf, root: &Path) {
        let mut paths = self.paths.lock();
        let path = if paths.len() < MAX_PLACES { path } else { root.to_owned() };
        paths.insert(path);
        self.added.notify_one();
    }

    fn wait(&self) -> BTreeSet<PathBuf> {
        let mut paths = self.paths.lock();
        self.added.wait_while(&mut paths, |paths| paths.is_empty());
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline && !self.added.wait_for(&mut paths, QUIET).timed_out() {}
        mem::take(&mut paths)
    }
}
