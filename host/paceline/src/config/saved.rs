//! A config as saved state keeps it, so that a restart can go back to policies whose file has been overwritten.
//!
//! These types are part of the state format. They hold no store's password.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Config, QuotaConfig, Shadows};
use crate::balance::Health;
use crate::model::Cause;
use crate::policy::{Limits, Policy};

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedConfig {
    workers: usize,
    max_delay: Duration,
    timeout: Option<Duration>,
    max_keys: usize,
    /// `dedup`, `limit`, `backoff` and `balance`.
    slots: [Vec<SavedPolicy>; 4],
    /// In the same order.
    shadows: [Vec<SavedPolicy>; 4],
    quotas: BTreeMap<String, SavedQuota>,
    /// The fields of [`Health`], in their order.
    health: (u32, Duration, Duration, f64, f64, Duration),
    /// An [`Extensible`], as JSON.
    extensible: String,
    host_labels: BTreeMap<String, String>,
    /// By digest, the components that a restart could not get from elsewhere.
    components: BTreeMap<String, Arc<[u8]>>,
}

/// The settings that are kept by name, so that a later release can have more of them with no new format.
#[derive(Serialize, Deserialize)]
struct Extensible {
    #[serde(flatten)]
    sandbox: Limits,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cancel_on: Vec<Cause>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedQuota {
    policies: Vec<SavedPolicy>,
    fallback: Vec<SavedPolicy>,
    shadow: Vec<SavedPolicy>,
    /// The URL without its credentials.
    store: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedPolicy {
    origin: String,
    digest: String,
    /// As JSON.
    settings: String,
}

impl SavedConfig {
    /// Leaves out the standard components and those of `successor`, which a restart will load anyway.
    pub fn new(config: &Config, successor: &Config) -> Self {
        let is_at_hand = |policy: &Policy| {
            Policy::standard(policy.origin()).is_ok_and(|standard| standard.digest() == policy.digest())
                || policies(successor).any(|other| other.digest() == policy.digest())
        };
        let needed = policies(config).filter(|policy| !is_at_hand(policy));
        let components = needed.map(|policy| (policy.digest().to_owned(), policy.bytes().into())).collect();
        Self { components, ..Self::without_components(config) }
    }

    /// A digest of all that `config` says.
    pub fn fingerprint(config: &Config) -> [u8; 32] {
        let bytes = postcard::to_stdvec(&Self::without_components(config)).expect("it is plain data");
        Sha256::digest(bytes).into()
    }

    /// The bytes of the components that it holds.
    pub fn component_bytes(&self) -> usize {
        self.components.values().map(|bytes| bytes.len()).sum()
    }

    fn without_components(config: &Config) -> Self {
        let save = |policies: &[Policy]| policies.iter().map(SavedPolicy::new).collect();
        let quota = |(name, quota): (&String, &QuotaConfig)| {
            let saved = SavedQuota {
                policies: save(&quota.policies),
                fallback: save(&quota.fallback),
                shadow: save(config.shadow.quotas.get(name).map_or(&[], Vec::as_slice)),
                store: quota.store.as_ref().map(ToString::to_string),
            };
            (name.clone(), saved)
        };
        let Health { failures, eject_for, max_eject_for, max_ejected, panic_below, slow_start } =
            config.health;
        let extensible = Extensible { sandbox: config.sandbox.clone(), cancel_on: config.cancel_on.clone() };
        Self {
            workers: config.workers,
            max_delay: config.max_delay,
            timeout: config.timeout,
            max_keys: config.max_keys,
            slots: slots(config).map(save),
            shadows: shadows(&config.shadow).map(save),
            quotas: config.quotas.iter().map(quota).collect(),
            health: (failures, eject_for, max_eject_for, max_ejected, panic_below, slow_start),
            extensible: serde_json::to_string(&extensible).expect("it is plain data"),
            host_labels: config.host_labels.clone(),
            components: BTreeMap::new(),
        }
    }

    /// The config again, with components and passwords from `successor`. None if a component is nowhere.
    pub fn load(&self, successor: &Config) -> Option<Config> {
        let load = |saved: &Vec<SavedPolicy>| -> Option<Vec<Policy>> {
            saved.iter().map(|policy| self.load_policy(policy, successor)).collect()
        };
        let [dedup, limit, backoff, balance] = self.shadows.each_ref().map(load);
        let mut shadow = Shadows {
            dedup: dedup?.pop(),
            limit: limit?,
            backoff: backoff?.pop(),
            balance: balance?.pop(),
            quotas: BTreeMap::new(),
        };
        let mut quotas = BTreeMap::new();
        for (name, saved) in &self.quotas {
            let mut quota = QuotaConfig::new(load(&saved.policies)?);
            quota.fallback = load(&saved.fallback)?;
            if let Some(url) = &saved.store {
                let mut stores = successor.quotas.values().filter_map(|quota| quota.store.clone());
                quota.store = Some(stores.find(|store| store.to_string() == *url).or(url.parse().ok())?);
            }
            quotas.insert(name.clone(), quota);
            if !saved.shadow.is_empty() {
                shadow.quotas.insert(name.clone(), load(&saved.shadow)?);
            }
        }
        let [dedup, limit, backoff, balance] = self.slots.each_ref().map(load);
        let (failures, eject_for, max_eject_for, max_ejected, panic_below, slow_start) = self.health;
        let Extensible { sandbox, cancel_on } = serde_json::from_str(&self.extensible).ok()?;
        Some(Config {
            workers: self.workers,
            max_delay: self.max_delay,
            timeout: self.timeout,
            cancel_on,
            max_keys: self.max_keys,
            dedup: dedup?.pop()?,
            limit: limit?,
            backoff: backoff?.pop()?,
            balance: balance?.pop()?,
            quotas,
            shadow,
            health: Health { failures, eject_for, max_eject_for, max_ejected, panic_below, slow_start },
            sandbox,
            host_labels: self.host_labels.clone(),
        })
    }

    fn load_policy(&self, saved: &SavedPolicy, successor: &Config) -> Option<Policy> {
        let policy = match self.components.get(&saved.digest) {
            Some(bytes) => Policy::from_bytes(&**bytes).ok()?,
            None => match policies(successor).find(|policy| policy.digest() == saved.digest) {
                Some(policy) => policy.clone(),
                None => Policy::standard(&saved.origin).ok()?,
            },
        };
        Some(policy.with_origin(&saved.origin).settings(serde_json::from_str(&saved.settings).ok()?))
    }
}

impl SavedPolicy {
    fn new(policy: &Policy) -> Self {
        Self {
            origin: policy.origin().into(),
            digest: policy.digest().into(),
            settings: policy.given_settings().to_string(),
        }
    }
}

fn slots(config: &Config) -> [&[Policy]; 4] {
    use std::slice::from_ref;
    [from_ref(&config.dedup), &config.limit, from_ref(&config.backoff), from_ref(&config.balance)]
}

fn shadows(shadow: &Shadows) -> [&[Policy]; 4] {
    [shadow.dedup.as_slice(), &shadow.limit, shadow.backoff.as_slice(), shadow.balance.as_slice()]
}

fn policies(config: &Config) -> impl Iterator<Item = &Policy> {
    let quotas = config.quotas.values().flat_map(|quota| quota.policies.iter().chain(&quota.fallback));
    let of_slots = slots(config).into_iter().chain(shadows(&config.shadow)).flatten();
    of_slots.chain(quotas).chain(config.shadow.quotas.values().flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_comes_back_whole_although_its_component_is_gone_and_its_password_was_not_saved() {
        let store = if cfg!(feature = "redis") { "store = 'redis://:hunter2@127.0.0.1/3'" } else { "" };
        let quota = format!("[quota.api]\npolicy = 'window'\n{store}\n[shadow.quota.api]\npolicy = 'rate'\n");
        let text = format!(
            "workers = 3\ntimeout = '9s'\ncancel_on = ['deleted']\n\
             health.failures = 2\nsandbox.memos = 77\nhost_labels.zone = 'a'\n\
             [backoff]\npolicy = './own.wasm'\nsettings = {{ slow = '1h' }}\n[shadow.dedup]\n{quota}"
        );
        let files =
            BTreeMap::from([("own.wasm".into(), Policy::standard("fast-slow").unwrap().bytes().into())]);
        let config = Config::parse("old.toml", text.as_bytes(), &files).unwrap();
        let successor = Config::parse("new.toml", quota.as_bytes(), &BTreeMap::new()).unwrap();

        let bytes = postcard::to_stdvec(&SavedConfig::new(&config, &successor)).unwrap();
        assert!(!bytes.windows(7).any(|window| window == b"hunter2"));
        let loaded = postcard::from_bytes::<SavedConfig>(&bytes).unwrap().load(&successor).unwrap();
        assert_eq!(loaded, config);
        assert_eq!(loaded.backoff.origin(), config.backoff.origin());
        assert_ne!(SavedConfig::fingerprint(&config), SavedConfig::fingerprint(&successor));
    }
}
