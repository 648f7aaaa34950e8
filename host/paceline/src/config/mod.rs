//! The policy file: which policy fills each slot, with what settings, and a watch on changes to it.
//!
//! ```
//! # use std::collections::BTreeMap;
//! # use paceline::config::Config;
//! let text = r#"
//!     workers = 8
//!
//!     [backoff]
//!     policy = "exponential"
//!     settings = { base = "5s", max = "30m" }
//! "#;
//! let config = Config::parse("paceline.toml", text.as_bytes(), &BTreeMap::new())?;
//! assert_eq!(config.workers, 8);
//! # Ok::<(), paceline::config::ConfigError>(())
//! ```

#[cfg(feature = "internals")]
mod bundle;
mod document;
mod draft;
mod error;
mod locate;
mod lookout;
#[cfg(feature = "oci")]
mod oci;
mod ranges;
mod saved;
mod source;
mod span;
mod spec;
mod store_url;
mod watch;
mod wording;
mod workers;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

pub(crate) use document::Document;
pub use error::ConfigError;
pub(crate) use saved::SavedConfig;
pub(crate) use span::Span;
pub use store_url::{StoreUrl, StoreUrlError};
pub(crate) use watch::Watcher;
pub(crate) use workers::{SLOW_RUN, worker_limit};

use crate::balance::Health;
use crate::model::Cause;
use crate::policy::{Host, Limits, Policy, Slot};

/// What paceline's own crates share. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use toml::Spanned;

    pub use super::bundle::Bundle;
    pub use super::document::Document;
    #[cfg(feature = "oci")]
    pub use super::oci::{RegistryError, push};
    pub use super::span::Span;
    pub use super::spec::{Links, PolicySpec, QuotaSpec};
    pub use super::watch::Watcher;
    pub use super::workers::{SLOW_RUN, worker_limit};
    use super::{Config, Host};

    /// `base`, with the sandbox limits and labels of `config`.
    pub fn host_for(config: &Config, base: &Host) -> Host {
        config.host(base)
    }
}

/// All that a policy file says. Load one, or change the fields of [`Config::default`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// How many runs may go on at once. The default, 0, means that it is not set: then four may, not counting
    /// those that have gone on for 30 s, and 64 in all.
    pub workers: usize,
    /// The longest that any policy may put a key off.
    pub max_delay: Duration,
    /// A run that takes longer than this fails.
    pub timeout: Option<Duration>,
    /// Events with these causes cancel their key's run in flight, unless the controller caused them itself. That
    /// is no failure, and the key runs again.
    pub cancel_on: Vec<Cause>,
    /// The most keys that the controller holds. Events for further keys are refused.
    pub max_keys: usize,
    /// Decides whether an event needs a run.
    pub dedup: Policy,
    /// Decide whether a run may start. All must say go, or none is charged.
    pub limit: Vec<Policy>,
    /// Decides when to try again.
    pub backoff: Policy,
    /// Decides where a call goes.
    pub balance: Policy,
    /// Budgets for outgoing calls, by name.
    pub quotas: BTreeMap<String, QuotaConfig>,
    /// Policies that are asked and compared, but never obeyed.
    pub shadow: Shadows,
    /// When a pool ejects a member.
    pub health: Health,
    /// What one policy may use.
    pub sandbox: Limits,
    /// What policies may ask about this process, such as its zone.
    pub host_labels: BTreeMap<String, String>,
}

/// One named quota.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QuotaConfig {
    /// All must say go, or none is charged.
    pub policies: Vec<Policy>,
    /// Where a fleet keeps this budget. Without one, it belongs to the process.
    pub store: Option<StoreUrl>,
    /// This process's share while the store is away. With none, takes are refused then.
    pub fallback: Vec<Policy>,
}

impl QuotaConfig {
    /// A quota that belongs to this process.
    pub fn new(policies: impl IntoIterator<Item = Policy>) -> Self {
        Self { policies: policies.into_iter().collect(), store: None, fallback: Vec::new() }
    }
}

/// Candidates for each slot, which are asked the same questions as the policies in force.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Shadows {
    /// Compared with [`Config::dedup`].
    pub dedup: Option<Policy>,
    /// Compared, as one chain, with [`Config::limit`].
    pub limit: Vec<Policy>,
    /// Compared with [`Config::backoff`].
    pub backoff: Option<Policy>,
    /// Compared with [`Config::balance`].
    pub balance: Option<Policy>,
    /// Compared with the quota of the same name.
    pub quotas: BTreeMap<String, Vec<Policy>>,
}

impl Default for Config {
    /// What an empty policy file says.
    fn default() -> Self {
        Self {
            workers: 0,
            max_delay: Duration::from_secs(7 * 24 * 60 * 60),
            timeout: None,
            cancel_on: Vec::new(),
            max_keys: 20_000_000,
            dedup: default_policy(Slot::Dedup),
            limit: vec![default_policy(Slot::Limit)],
            backoff: default_policy(Slot::Backoff),
            balance: default_policy(Slot::Balance),
            quotas: BTreeMap::new(),
            shadow: Shadows::default(),
            health: Health::default(),
            sandbox: Limits::default(),
            host_labels: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Reads a policy file and the policies that it names, and starts each once to see that it accepts its
    /// slot and settings. It blocks while they compile.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Document::read(path)?.config()
    }

    /// As [`Config::load`], for a policy file that is not on disk. Errors call it `name`, and the `.wasm`
    /// paths in it are looked up in `files`, with or without a leading `./`.
    pub fn parse(name: &str, bytes: &[u8], files: &BTreeMap<String, Vec<u8>>) -> Result<Self, ConfigError> {
        Document::parse(name, bytes, files)?.config()
    }

    /// `base`, with this file's sandbox limits and labels.
    pub(crate) fn host(&self, base: &Host) -> Host {
        let mut host = base.clone();
        host.limits = self.sandbox.clone();
        host.labels = self.host_labels.iter().collect();
        host
    }
}

fn default_policy(slot: Slot) -> Policy {
    let name = match slot {
        Slot::Dedup => "on-change",
        Slot::Limit | Slot::Quota => "rate",
        Slot::Backoff => "exponential",
        Slot::Balance => "round-robin",
    };
    Policy::standard(name).expect("the default policies are embedded")
}
