//! What one configuration changes in another. `apply` replaces the whole file, so an operator needs to see
//! what went back to its default as much as what was meant to change.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::slice;
use std::time::Duration;

use super::wire::Difference;
use crate::config::Config;
use crate::policy::Policy;

/// In order of setting.
pub(super) fn differences(old: &Config, new: &Config) -> Vec<Difference> {
    let mut pairs: BTreeMap<String, [Option<Value>; 2]> = BTreeMap::new();
    for (side, config) in [old, new].into_iter().enumerate() {
        for (setting, value) in Settings::of(config).0 {
            pairs.entry(setting).or_default()[side] = Some(value);
        }
    }
    let changed = pairs.into_iter().filter(|(_, [from, to])| from != to);
    changed
        .map(|(setting, values)| {
            let [mut from, mut to] = values.each_ref().map(|value| Some(value.as_ref()?.words(false)));
            if from == to {
                [from, to] = values.each_ref().map(|value| Some(value.as_ref()?.words(true)));
            }
            Difference { setting, from, to }
        })
        .collect()
}

#[derive(PartialEq)]
enum Value<'a> {
    Plain(String),
    Policies(&'a [Policy]),
    /// A store's URL as it is shown, and as it is used.
    Secret(String, &'a str),
}

impl Value<'_> {
    /// `exactly` tells apart what would otherwise read the same, such as a rebuilt `.wasm` file.
    fn words(&self, exactly: bool) -> String {
        let policy = |policy: &Policy| {
            let mut words = policy.origin().to_owned();
            if exactly {
                words += &format!(" ({:.19})", policy.digest());
            }
            if policy.given_settings().as_object().is_some_and(|settings| !settings.is_empty()) {
                words += &format!(" {}", policy.given_settings());
            }
            words
        };
        match self {
            Self::Plain(words) | Self::Secret(words, _) => words.clone(),
            Self::Policies(policies) => policies.iter().map(policy).collect::<Vec<_>>().join(" + "),
        }
    }
}

/// By their names in the policy file.
#[derive(Default)]
struct Settings<'a>(Vec<(String, Value<'a>)>);

impl<'a> Settings<'a> {
    fn of(config: &'a Config) -> Self {
        let mut all = Self::default();
        if config.workers > 0 {
            all.plain("workers", config.workers);
        }
        all.plain("max_keys", config.max_keys);
        all.span("max_delay", config.max_delay);
        config.timeout.into_iter().for_each(|timeout| all.span("timeout", timeout));
        if !config.cancel_on.is_empty() {
            all.plain(
                "cancel_on",
                config.cancel_on.iter().map(|cause| cause.as_str()).collect::<Vec<_>>().join(", "),
            );
        }
        all.policies("dedup", slice::from_ref(&config.dedup));
        all.policies("limit", &config.limit);
        all.policies("backoff", slice::from_ref(&config.backoff));
        all.policies("balance", slice::from_ref(&config.balance));
        for (name, quota) in &config.quotas {
            all.policies(format!("quota.{name}"), &quota.policies);
            all.policies(format!("quota.{name}.fallback"), &quota.fallback);
            if let Some(store) = &quota.store {
                all.0.push((format!("quota.{name}.store"), Value::Secret(store.to_string(), store.expose())));
            }
        }

        let shadow = &config.shadow;
        all.policies("shadow.dedup", shadow.dedup.as_slice());
        all.policies("shadow.limit", &shadow.limit);
        all.policies("shadow.backoff", shadow.backoff.as_slice());
        all.policies("shadow.balance", shadow.balance.as_slice());
        shadow.quotas.iter().for_each(|(name, chain)| all.policies(format!("shadow.quota.{name}"), chain));

        let health = &config.health;
        all.plain("health.failures", health.failures);
        all.span("health.eject_for", health.eject_for);
        all.span("health.max_eject_for", health.max_eject_for);
        all.plain("health.max_ejected", health.max_ejected);
        all.plain("health.panic_below", health.panic_below);
        all.span("health.slow_start", health.slow_start);

        let sandbox = &config.sandbox;
        all.plain("sandbox.fuel", sandbox.fuel);
        all.plain("sandbox.setup_fuel", sandbox.setup_fuel);
        all.plain("sandbox.memory_mib", sandbox.memory_mib);
        all.plain("sandbox.import_calls", sandbox.import_calls);
        all.plain("sandbox.memos", sandbox.memos);
        all.plain("sandbox.memo_kib", sandbox.memo_kib);
        all.plain("sandbox.all_memos_mib", sandbox.all_memos_mib);

        config.host_labels.iter().for_each(|(name, value)| all.plain(format!("host_labels.{name}"), value));
        all
    }

    fn plain(&mut self, setting: impl Into<String>, value: impl Display) {
        self.0.push((setting.into(), Value::Plain(value.to_string())));
    }

    fn span(&mut self, setting: &str, span: Duration) {
        self.plain(setting, humantime::format_duration(span));
    }

    fn policies(&mut self, setting: impl Into<String>, policies: &'a [Policy]) {
        if !policies.is_empty() {
            self.0.push((setting.into(), Value::Policies(policies)));
        }
    }
}
