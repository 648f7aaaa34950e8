//! `--dir`: each file under a folder is a key.
//!
//! The system's events only say where to look. What the [`Tree`] finds there decides the cause, so a rename, a
//! moved folder and lost events need no rules of their own.

mod links;
mod names;
mod tree;
mod watch;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use paceline::internals::Printable;
use paceline::{Cause, Handle};

use self::links::Route;
use self::names::is_ignored;
use self::tree::Tree;
use self::watch::Watch;
use super::lifetime::Ended;
use super::own_files::OwnFiles;

/// How often what cannot be watched is read.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a symlink to the folder may lead nowhere, as it does while `ln -sf` or `rm` and `ln` replace it.
const RELINK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Folder {
    /// Absolute, with its symlinks unresolved, since they may be pointed elsewhere.
    path: PathBuf,
    own_files: OwnFiles,
}

impl Folder {
    pub fn open(path: &Path, own_files: OwnFiles) -> anyhow::Result<Self> {
        let context = || format!("--dir {}", path.display());
        ensure!(path.metadata().with_context(context)?.is_dir(), "{}: not a folder", context());
        path.read_dir().with_context(context)?;
        Ok(Self { path: std::path::absolute(path).with_context(context)?, own_files })
    }

    /// Whether `key` names a file that is there but is no key. State that was saved before such names were
    /// ignored may hold it, and its command must not hear that it was deleted.
    pub fn ignores(&self, key: &str) -> bool {
        Path::new(key).iter().any(is_ignored) && self.path.join(key).symlink_metadata().is_ok()
    }

    /// Lists the files and opens the controller's gate. With `keep_watching`, it returns only an error.
    pub fn feed(self, handle: &Handle, keep_watching: bool) -> anyhow::Result<Ended> {
        let mut tree = Tree::new(self.path.clone(), self.own_files.clone(), handle.clone());
        let health = keep_watching.then(|| handle.source(format!("--dir {}", self.path.display())));
        let mut watch = health.map(|health| Watch::new(self.own_files.clone(), health));
        let mut root = Route::of(&self.path);

        self.scan_all(&mut root, &mut tree, watch.as_mut(), Cause::Listed)?;
        handle.delete_unlisted_where(|key| !tree.is_skipped(Path::new(key)));
        tracing::info!(files = tree.len(), "listed {}", Printable(&self.path.to_string_lossy()));
        handle.synced();

        let Some(mut watch) = watch else { return Ok(Ended { skipped: tree.skipped() }) };
        loop {
            let changed = watch.wait(tree.link_paths(), POLL_INTERVAL);
            let is_same_root = Route::of(&self.path) == root && root.target.is_dir();
            match changed.filter(|changed| is_same_root && !changed.contains(&root.target)) {
                Some(changed) => tree.scan_changed(&changed),
                None => self.scan_all(&mut root, &mut tree, Some(&mut watch), Cause::Created)?,
            }
        }
    }

    /// Watches and reads the folder that the path leads to now.
    fn scan_all(
        &self,
        root: &mut Route,
        tree: &mut Tree,
        mut watch: Option<&mut Watch>,
        new: Cause,
    ) -> anyhow::Result<()> {
        loop {
            let deadline =
                Instant::now() + if root.links.is_empty() { Duration::ZERO } else { RELINK_TIMEOUT };
            while !self.path.is_dir() {
                // An unmounted or moved folder must not pass for one whose files were all deleted.
                ensure!(Instant::now() < deadline, "--dir {}: the folder is gone", self.path.display());
                std::thread::sleep(Duration::from_millis(50));
            }
            *root = Route::of(&self.path);
            if let Some(watch) = &mut watch {
                // Before the listing, so that nothing falls between the two.
                watch.restart(root);
            }
            if tree.scan_all(&root.target, new) {
                return Ok(());
            }
        }
    }
}
