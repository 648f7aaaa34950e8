//! A ConfigMap's entries, as a policy file and the files beside it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use paceline::config::Config;
use sha2::{Digest, Sha256};

/// The entry that holds the policy file.
const POLICY_FILE: &str = "paceline.toml";

#[derive(PartialEq, Eq)]
pub(super) struct Files(BTreeMap<String, Vec<u8>>);

/// Why the files give no `Config`.
pub(super) struct Unloadable {
    pub reason: String,
    /// The same files may load later, as when a registry is away.
    pub is_temporary: bool,
}

impl Files {
    pub fn of(map: &ConfigMap) -> Self {
        let texts = map.data.iter().flatten().map(|(name, text)| (name.clone(), text.clone().into_bytes()));
        let binaries = map.binary_data.iter().flatten().map(|(name, bytes)| (name.clone(), bytes.0.clone()));
        Self(texts.chain(binaries).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It is stored in the cluster, so every release must agree on it.
    pub fn fingerprint(&self) -> String {
        let parts = self.0.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes.as_slice()]);
        let hash = parts.fold(Sha256::new(), |hash, part| hash.chain_update(Sha256::digest(part)));
        hex::encode(&hash.finalize()[..8])
    }

    /// Pulls and compiles the policies, off the async threads.
    pub async fn load(self) -> Result<Config, Unloadable> {
        let parsed = tokio::task::spawn_blocking(move || self.parse()).await;
        parsed.map_err(|error| Unloadable { reason: error.to_string(), is_temporary: false })?
    }

    fn parse(&self) -> Result<Config, Unloadable> {
        let Some(text) = self.0.get(POLICY_FILE) else {
            let entries = Vec::from_iter(self.0.keys());
            let reason = format!("it has no entry {POLICY_FILE}; its entries are {entries:?}");
            return Err(Unloadable { reason, is_temporary: false });
        };
        Config::parse(POLICY_FILE, text, &self.0)
            .map_err(|error| Unloadable { reason: error.to_string(), is_temporary: error.is_temporary() })
    }
}
