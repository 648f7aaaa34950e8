//! A ConfigMap's entries, as a policy file and the files beside it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use paceline::config::internals::Document;
use paceline::config::{Config, ConfigError};
use serde::de::IgnoredAny;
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

    /// Pulls and compiles the policies, off the async threads. What the file leaves out is as in `own`, the
    /// program's own config.
    pub async fn load(self, own: Config) -> Result<Config, Unloadable> {
        let parsed = tokio::task::spawn_blocking(move || self.parse(own)).await;
        parsed.map_err(|error| Unloadable { reason: error.to_string(), is_temporary: false })?
    }

    fn parse(&self, own: Config) -> Result<Config, Unloadable> {
        let Some(text) = self.0.get(POLICY_FILE) else {
            let entries = Vec::from_iter(self.0.keys());
            let reason = format!("it has no entry {POLICY_FILE}; its entries are {entries:?}");
            return Err(Unloadable { reason, is_temporary: false });
        };
        let unloadable =
            |error: ConfigError| Unloadable { reason: error.to_string(), is_temporary: error.is_temporary() };
        let document = Document::parse(POLICY_FILE, text, &self.0).map_err(unloadable)?;
        let named: BTreeMap<String, IgnoredAny> = toml::from_str(document.text())
            .map_err(|error| Unloadable { reason: error.to_string(), is_temporary: false })?;
        Ok(inherit(document.config().map_err(unloadable)?, own, |key| named.contains_key(key)))
    }
}

/// Gives `config` the value of `own` for each top-level key and each quota that its file does not name.
fn inherit(mut config: Config, own: Config, is_named: impl Fn(&str) -> bool) -> Config {
    macro_rules! inherit {
        ($($key:ident),*) => {$(
            if !is_named(stringify!($key)) {
                config.$key = own.$key;
            }
        )*};
    }
    inherit!(
        workers,
        max_delay,
        timeout,
        cancel_on,
        max_keys,
        dedup,
        limit,
        backoff,
        balance,
        shadow,
        health,
        sandbox,
        host_labels
    );
    for (name, quota) in own.quotas {
        config.quotas.entry(name).or_insert(quota);
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_replaces_what_it_names_and_nothing_else() {
        let quota =
            |name, burst| format!("[quota.{name}]\nsettings.overall = {{ every = '1h', burst = {burst} }}\n");
        let parse = |text: &str| Config::parse(POLICY_FILE, text.as_bytes(), &BTreeMap::new()).unwrap();
        let kept = "workers = 2\nmax_keys = 9\n[limit]\nsettings.per_key = {}\n";
        let own = parse(&format!("timeout = '1m'\n{kept}{}{}", quota("a", 1), quota("b", 1)));

        let file = format!("\u{feff}timeout = '2m'\n{}{}", quota("b", 2), quota("c", 2));
        let loaded = Files(BTreeMap::from([(POLICY_FILE.into(), file.into())])).parse(own).ok().unwrap();
        let expected = format!("timeout = '2m'\n{kept}{}{}{}", quota("a", 1), quota("b", 2), quota("c", 2));
        assert_eq!(loaded, parse(&expected));
    }
}
