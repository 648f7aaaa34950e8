//! Hears of anything that could change what a set of paths lead to.
//!
//! It watches folders, not files, since a file that is renamed over is another file.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, mem};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher, WatcherKind};
use parking_lot::{Condvar, Mutex};

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

/// What the system's watcher has reported, shared with the thread that waits for it.
#[derive(Default)]
pub(super) struct News {
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    /// The folder entries that matter, each with whether a writer has changed it and not yet closed it.
    entries: HashMap<PathBuf, bool>,
    /// The latest change that nobody has acted on.
    changed_at: Option<Instant>,
    stopped: bool,
}

pub(super) enum Woken {
    Changed,
    OutOfPatience,
    Stopped,
}

impl News {
    fn hear(&self, event: &notify::Result<notify::Event>) {
        let mut state = self.state.lock();
        let mut matters = false;
        match event {
            Ok(event) if !event.need_rescan() => {
                for path in &event.paths {
                    matters |= state.note(path, event.kind);
                }
            }
            // Events were lost, and a writer's close may be among them.
            _ => {
                state.entries.values_mut().for_each(|open| *open = false);
                matters = true;
            }
        }
        if matters {
            state.changed_at = Some(Instant::now());
            self.arrived.notify_one();
        }
    }

    /// Waits for a change and then for `quiet` without one, or for `patience` with no change at all.
    pub fn wait(&self, quiet: Duration, patience: Option<Duration>) -> Woken {
        let out_of_patience = patience.map(|patience| Instant::now() + patience);
        let mut state = self.state.lock();
        while !state.stopped {
            match state.changed_at.map(|at| at + quiet).or(out_of_patience) {
                Some(deadline) if deadline <= Instant::now() => {
                    return state.changed_at.take().map_or(Woken::OutOfPatience, |_| Woken::Changed);
                }
                Some(deadline) => _ = self.arrived.wait_until(&mut state, deadline),
                None => self.arrived.wait(&mut state),
            }
        }
        Woken::Stopped
    }

    /// Whether anything has changed since [`News::wait`] returned.
    pub fn is_stale(&self) -> bool {
        self.state.lock().changed_at.is_some()
    }

    /// A file that somebody has begun to write and not closed.
    pub fn being_written(&self) -> Option<PathBuf> {
        self.state.lock().entries.iter().find(|(_, open)| **open).map(|(path, _)| path.clone())
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.arrived.notify_one();
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }
}

impl State {
    /// Whether the event matters.
    fn note(&mut self, path: &Path, kind: EventKind) -> bool {
        let Some(open) = self.entries.get_mut(path) else {
            let goes = matches!(kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)));
            return goes && self.entries.keys().any(|entry| entry.parent() == Some(path));
        };
        match kind {
            // Only inotify reports the close that ends a write.
            EventKind::Modify(ModifyKind::Data(_)) => {
                *open = RecommendedWatcher::kind() == WatcherKind::Inotify
            }
            EventKind::Modify(ModifyKind::Metadata(_)) => {}
            EventKind::Access(access) if access != AccessKind::Close(AccessMode::Write) => return false,
            _ => *open = false,
        }
        true
    }
}

/// The watches themselves.
pub(super) struct Lookout {
    watcher: RecommendedWatcher,
    folders: BTreeSet<PathBuf>,
    news: Arc<News>,
}

impl Lookout {
    pub fn new(news: Arc<News>) -> notify::Result<Self> {
        // Without opens and reads, so that reading a file is no news.
        let kinds =
            notify::Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let listener = Arc::clone(&news);
        let watcher = RecommendedWatcher::new(move |event| listener.hear(&event), kinds)?;
        Ok(Self { watcher, folders: BTreeSet::new(), news })
    }

    /// Watches `paths` and no others. One that was not watched before counts as changed, since it may have.
    ///
    /// On Linux, it returns only after all earlier events have been heard.
    pub fn cover(&mut self, paths: &[PathBuf]) -> notify::Result<()> {
        let entries = entries_behind(paths)?;
        let folders: BTreeSet<_> =
            entries.iter().filter_map(|entry| entry.parent()).map(Path::to_owned).collect();
        {
            let mut state = self.news.state.lock();
            let before = mem::take(&mut state.entries);
            if !entries.iter().all(|entry| before.contains_key(entry)) {
                state.changed_at = Some(Instant::now());
            }
            let open = |entry: &PathBuf| before.get(entry) == Some(&true);
            state.entries = entries.iter().map(|entry| (entry.clone(), open(entry))).collect();
        }
        for gone in self.folders.difference(&folders) {
            // The watch on a folder that was removed has ended by itself.
            let _ = self.watcher.unwatch(gone);
        }
        self.folders = folders;
        // Known folders too, since another folder may have taken the name.
        let watches =
            self.folders.iter().map(|folder| self.watcher.watch(folder, RecursiveMode::NonRecursive));
        let result = watches.fold(Ok(()), Result::and);
        if entries_behind(paths)? != entries {
            self.news.state.lock().changed_at = Some(Instant::now());
            return Ok(());
        }
        result
    }
}

fn entries_behind(paths: &[PathBuf]) -> io::Result<BTreeSet<PathBuf>> {
    let mut entries = BTreeSet::new();
    for path in paths {
        trace(std::path::absolute(path)?, &mut entries);
    }
    Ok(entries)
}

/// Adds the folder entries that decide where `path` leads: each symlink on the way, and the file itself or
/// the first part that is missing.
fn trace(mut path: PathBuf, entries: &mut BTreeSet<PathBuf>) {
    for _ in 0..MAX_SYMLINKS {
        let mut reached = PathBuf::new();
        let mut parts = path.components();
        let mut redirected = None;
        while let Some(part) = parts.next() {
            if part == Component::ParentDir {
                reached.pop();
                continue;
            }
            reached.push(part);
            if let Ok(target) = fs::read_link(&reached) {
                redirected = Some(reached.with_file_name("").join(target).join(parts.as_path()));
                break;
            }
            if !reached.is_dir() {
                break;
            }
        }
        entries.insert(reached);
        let Some(next) = redirected else { return };
        path = next;
    }
}
