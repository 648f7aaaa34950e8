//! Where the policies that a file names come from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::lookout::News;
use crate::policy::{Policy, PolicyError, PolicyErrorKind};

/// What the text of a `policy` key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Standard,
    File,
    Registry,
    OtherUrl,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        if name.starts_with("oci://") {
            Self::Registry
        } else if name.contains("://") {
            Self::OtherUrl
        } else if name.contains(['/', '\\']) || name.ends_with(".wasm") {
            Self::File
        } else {
            Self::Standard
        }
    }
}

/// Where a policy file's `.wasm` paths lead.
pub(super) enum Files {
    /// To the disk, from this folder.
    In(PathBuf),
    /// As `In`, for a file that is watched. A pull is given up when the file changes again, so that a registry or
    /// a credential helper that hangs does not hold up the next change.
    Watched(PathBuf, Arc<News>),
    /// To files that came with the text.
    Given(BTreeMap<String, Vec<u8>>),
}

/// What the pulls of one load have learned.
#[derive(Default)]
pub(super) struct Pulls {
    #[cfg(feature = "oci")]
    credentials: super::oci::KnownCredentials,
    /// The wait that a registry asked for, if that made the load fail.
    pub retry_after: Option<Duration>,
}

/// Why a named policy could not be had.
pub(super) struct Unavailable {
    pub problem: String,
    pub temporary: bool,
    pub kind: Option<PolicyErrorKind>,
}

impl Unavailable {
    fn lasting(problem: impl ToString) -> Self {
        Self { problem: problem.to_string(), temporary: false, kind: None }
    }

    fn refused(error: PolicyError) -> Self {
        Self { kind: Some(error.kind()), ..Self::lasting(error) }
    }
}

impl Files {
    /// The file on disk that `name` stands for, if it stands for one.
    pub fn path_of(&self, name: &str) -> Option<PathBuf> {
        match self {
            Self::In(folder) | Self::Watched(folder, _) if Kind::of(name) == Kind::File => {
                Some(joined(folder, name))
            }
            _ => None,
        }
    }

    /// Gets the bytes of the policy `name`, and compiles nothing.
    pub fn fetch(&self, name: &str, pulls: &mut Pulls) -> Result<Policy, Unavailable> {
        let policy = match (Kind::of(name), self) {
            (Kind::Standard, _) => return Policy::standard(name).map_err(Unavailable::refused),
            (Kind::Registry, Self::Watched(_, news)) => {
                return pull(name, pulls, || news.is_stale() || news.is_stopped());
            }
            (Kind::Registry, _) => return pull(name, pulls, || false),
            (Kind::OtherUrl, _) => {
                let valid = "a policy is a standard name, a path to a .wasm file, or oci://REGISTRY/NAME:TAG";
                return Err(Unavailable::lasting(valid));
            }
            (Kind::File, Self::In(folder) | Self::Watched(folder, _)) => {
                Policy::from_file(joined(folder, name))
            }
            (Kind::File, Self::Given(files)) => return from_bytes(name, given(files, name)?),
        };
        Ok(policy.map_err(Unavailable::refused)?.with_origin(name))
    }
}

#[cfg(feature = "internals")]
impl Policy {
    /// Pulls the policy at an `oci://` reference, as a policy file that names it would. This blocks.
    #[doc(hidden)]
    pub fn pull(reference: &str) -> Result<Self, super::ConfigError> {
        pull(reference, &mut Pulls::default(), || false).map_err(|why| super::ConfigError::new(why.problem))
    }
}

fn from_bytes(name: &str, bytes: impl Into<Vec<u8>>) -> Result<Policy, Unavailable> {
    let named = |error: PolicyError| Unavailable {
        problem: format!("{name}: {}", error.reason()),
        ..Unavailable::refused(error)
    };
    Ok(Policy::from_bytes(bytes).map_err(named)?.with_origin(name))
}

fn joined(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).components().collect()
}

fn given<'a>(files: &'a BTreeMap<String, Vec<u8>>, name: &str) -> Result<&'a [u8], Unavailable> {
    let bare = name.trim_start_matches("./");
    let found = files.get(name).or_else(|| files.get(bare)).or_else(|| files.get(&format!("./{bare}")));
    found.map(Vec::as_slice).ok_or_else(|| {
        let names = files.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let known = if names.is_empty() { "none" } else { &names };
        Unavailable::lasting(format!("{name} is not among the files that came with this one: {known}"))
    })
}

#[cfg(feature = "oci")]
fn pull(name: &str, pulls: &mut Pulls, is_obsolete: impl Fn() -> bool + Sync) -> Result<Policy, Unavailable> {
    let pulled = super::oci::pull(name, &mut pulls.credentials, is_obsolete);
    pulls.retry_after = pulled.as_ref().err().and_then(super::oci::RegistryError::retry_after);
    let bytes = pulled.map_err(|error| Unavailable {
        problem: format!("{name}: {error}"),
        temporary: error.is_temporary(),
        kind: None,
    })?;
    from_bytes(name, bytes)
}

#[cfg(not(feature = "oci"))]
fn pull(_: &str, _: &mut Pulls, _: impl Fn() -> bool) -> Result<Policy, Unavailable> {
    Err(Unavailable::lasting("a policy from a registry needs paceline's cargo feature `oci`"))
}
