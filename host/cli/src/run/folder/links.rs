//! Which symlinks under the folder depend on which paths, so that a change to a target is an event for its link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

/// How an absolute path resolves. No path in it has a symlink before its last name.
#[derive(PartialEq)]
pub struct Route {
    /// Each symlink on the way.
    pub links: Vec<PathBuf>,
    /// Where it ends, or the first name that is missing.
    pub target: PathBuf,
}

impl Route {
    pub fn of(path: &Path) -> Self {
        let mut route = Self { links: Vec::new(), target: PathBuf::new() };
        route.follow(path);
        route
    }

    /// False if it leads nowhere.
    fn follow(&mut self, path: &Path) -> bool {
        path.components().all(|component| {
            if component == Component::ParentDir {
                self.target.pop();
                return true;
            }
            if component == Component::CurDir {
                return true;
            }
            self.target.push(component);
            match fs::read_link(&self.target) {
                Ok(_) if self.links.len() == MAX_SYMLINKS => false,
                Ok(destination) => {
                    self.links.push(self.target.clone());
                    self.target.pop();
                    self.follow(&destination)
                }
                Err(error) => error.kind() == std::io::ErrorKind::InvalidInput,
            }
        })
    }
}

/// Links are named by their path from the root.
#[derive(Default)]
pub struct Links {
    paths_by_link: BTreeMap<PathBuf, Vec<PathBuf>>,
    links_by_path: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl Links {
    pub fn insert(&mut self, link: &Path, route: &Route) {
        let paths = Vec::from_iter(route.links.iter().chain([&route.target]).cloned());
        for path in &paths {
            self.links_by_path.entry(path.clone()).or_default().insert(link.into());
        }
        self.paths_by_link.insert(link.into(), paths);
    }

    /// Forgets the link `name`, or those in the folder `name`.
    pub fn remove_under(&mut self, name: &Path) {
        for link in Vec::from_iter(under(&self.paths_by_link, name).map(|(link, _)| link.clone())) {
            for path in self.paths_by_link.remove(&link).unwrap_or_default() {
                let is_unused = self.links_by_path.get_mut(&path).is_some_and(|links| {
                    links.remove(&link);
                    links.is_empty()
                });
                if is_unused {
                    self.links_by_path.remove(&path);
                }
            }
        }
    }

    /// The links that lead to `changed`, through it, or to a folder that holds it.
    pub fn affected_by(&self, changed: &Path) -> impl Iterator<Item = &PathBuf> {
        let through = under(&self.links_by_path, changed).map(|(_, links)| links);
        let above = changed.ancestors().skip(1).filter_map(|folder| self.links_by_path.get(folder));
        through.chain(above).flatten()
    }

    /// The paths at which a change can affect a link.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.links_by_path.keys().map(PathBuf::as_path)
    }
}

/// The entries for `path` and all in it, which follow it without a gap in the order of paths.
pub fn under<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    path: &Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    map.range(path.to_owned()..).take_while(move |(other, _)| other.starts_with(path))
}
