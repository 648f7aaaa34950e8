//! A policy before it runs: its code, its settings, and where it came from.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::blank::Blank;
use super::code::Code;
use super::cost::Cost;
use super::error::{PolicyError, PolicyErrorKind, Refusal};
use super::host::Host;
use super::info::Info;
use super::limits::MIB;
use super::standard;

/// A WebAssembly component and its settings.
///
/// Clones are cheap. The code is compiled when it is first needed, once for all the policies in the process
/// that have the same bytes. Two policies are equal if their bytes and settings are.
///
/// ```
/// # use paceline::policy::Policy;
/// let backoff = Policy::standard("exponential")?.settings(serde_json::json!({ "base": "5s" }));
/// assert_eq!(backoff.origin(), "exponential");
/// # Ok::<(), paceline::policy::PolicyError>(())
/// ```
#[derive(Clone)]
pub struct Policy {
    pub(super) code: Arc<Code>,
    settings: Arc<Value>,
    origin: Arc<str>,
}

impl Policy {
    /// The size of the largest component that is accepted.
    pub const MAX_BYTES: usize = 64 * MIB;

    /// One of the policies that come with paceline.
    pub fn standard(name: &str) -> Result<Self, PolicyError> {
        Self::new(standard::code(name), name)
    }

    /// Reads a component from a `.wasm` file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let path = path.as_ref();
        let unreadable = |error| PolicyErrorKind::Unreadable.because(format!("cannot read it: {error}"));
        Self::new(read(path).map_err(unreadable).and_then(Code::checked), &path.to_string_lossy())
    }

    /// A component in the binary format.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self, PolicyError> {
        Self::new(Code::checked(bytes.into()), "policy")
    }

    fn new(code: Result<Arc<Code>, Refusal>, origin: &str) -> Result<Self, PolicyError> {
        let code = code.map_err(|refusal| refusal.of(origin))?;
        Ok(Self { code, settings: Arc::new(Map::new().into()), origin: origin.into() })
    }

    /// Replaces the settings: a JSON object, which the policy checks when it is started.
    #[must_use]
    pub fn settings(mut self, mut settings: Value) -> Self {
        if settings.is_null() {
            settings = Map::new().into();
        }
        settings.sort_all_objects();
        self.settings = Arc::new(settings);
        self
    }

    /// Replaces what messages call this policy.
    #[must_use]
    pub fn with_origin(mut self, origin: impl AsRef<str>) -> Self {
        self.origin = origin.as_ref().into();
        self
    }

    /// The settings that it will be given.
    pub fn given_settings(&self) -> &Value {
        &self.settings
    }

    /// Where it came from: a standard name, a path or an `oci://` reference.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The component.
    pub fn bytes(&self) -> &[u8] {
        &self.code.bytes
    }

    /// `sha256:` and the hash of [`Policy::bytes`] in hexadecimal.
    pub fn digest(&self) -> &str {
        &self.code.digest
    }

    /// Sixteen hexadecimal digits that change when the code or the settings do.
    pub(crate) fn fingerprint(&self) -> String {
        let hash = Sha256::new().chain_update(self.digest()).chain_update(self.settings.to_string());
        hex::encode(&hash.finalize()[..8])
    }

    /// The estimated cost of compiling it, if it is within the limits. It compiles nothing.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn cost(&self) -> Result<u64, PolicyError> {
        self.code
            .cost()
            .map(|cost| cost.unwrap_or_default().total)
            .map_err(|refusal| refusal.of(self.origin()))
    }

    /// Checks that the policies of one file are within the limits on all of them together, so that loading a
    /// file is bounded however many it names. It compiles nothing.
    pub(crate) fn check_together<'a>(policies: impl IntoIterator<Item = &'a Self>) -> Result<(), String> {
        const MAX_NAMES: usize = 256;
        const MAX_BYTES: usize = 2 * Policy::MAX_BYTES;
        const MAX_COST: u64 = 2 * Cost::MAX_TOTAL;

        let (mut names, mut digests, mut bytes, mut cost) = (0, HashSet::new(), 0, 0);
        for policy in policies {
            names += 1;
            if digests.insert(policy.digest()) {
                bytes += policy.bytes().len();
                // One that cannot be measured is refused, with the reason, when it is started.
                cost += policy.code.cost().ok().flatten().map_or(0, |cost| cost.total);
            }
        }
        let limit = if names > MAX_NAMES {
            format!("{MAX_NAMES} different policies")
        } else if bytes > MAX_BYTES {
            format!("{} MiB of components", MAX_BYTES / MIB)
        } else if cost > MAX_COST {
            format!("{MAX_COST} units of cost to compile")
        } else {
            return Ok(());
        };
        Err(format!("with this policy the file is past its limit of {limit}; name fewer or smaller ones"))
    }

    /// Compiles the component, and asks it to describe itself. This blocks.
    pub fn info(&self) -> Result<Info, PolicyError> {
        let described =
            self.code.compiled().and_then(|compiled| Blank::new(compiled, &Host::live())?.describe());
        described.map_err(|refusal| refusal.of(self.origin()))
    }
}

/// Reads one byte past the limit at most.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let limit = Policy::MAX_BYTES as u64 + 1;
    let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize);
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest() && self.settings == other.settings
    }
}

impl Eq for Policy {}

impl fmt::Debug for Policy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Policy")
            .field("origin", &self.origin)
            .field("digest", &self.digest())
            .field("settings", &format_args!("{}", self.settings))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_follows_the_bytes_and_the_settings_but_not_the_origin() {
        let standard = Policy::standard("rate").unwrap();
        let copy = Policy::from_bytes(standard.bytes()).unwrap();
        assert_eq!(copy.fingerprint(), standard.fingerprint());
        assert_ne!(copy.settings(serde_json::json!({ "rest": "1s" })).fingerprint(), standard.fingerprint());
        assert_ne!(Policy::standard("window").unwrap().fingerprint(), standard.fingerprint());
    }
}
