use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::SmolStr;

use super::judge::Judge;
use crate::config::{Config, StoreUrl};
use crate::policy::{Chain, Host, Policy, PolicyError, Slot};

/// The quotas of one policy file, with their policies started.
pub struct Prepared {
    pub(super) quotas: BTreeMap<SmolStr, Rules>,
}

/// What one policy file says about one quota.
pub(super) struct Rules {
    pub judge: Judge,
    pub store: Option<StoreUrl>,
    pub fallback: Option<Judge>,
    pub shadow: Option<Judge>,
    pub max_delay: Duration,
    /// Counts as a new policy even if it equals the old one.
    pub forced: bool,
}

impl Rules {
    /// Whether a run's take is in the run's group, and not its subject's.
    pub fn groups_by_tenant(&self) -> bool {
        let mut chains = self.fallback.iter().chain([&self.judge]).map(Judge::chain);
        chains.clone().any(Chain::has_tenants) && chains.all(Chain::allows_tenants)
    }
}

impl Prepared {
    /// Compiles, configures and probes. It is slow, so hold no lock.
    pub fn new(config: &Config, host: &Host) -> Result<Self, PolicyError> {
        let host = config.host(host);
        let start = |policies: &[Policy]| {
            Chain::start(policies, Slot::Quota, &host).map(|chain| Judge::new(chain, policies, &host))
        };
        let optional = |policies: &[Policy]| (!policies.is_empty()).then(|| start(policies)).transpose();
        let mut quotas = BTreeMap::new();
        for (name, quota) in &config.quotas {
            let rules = Rules {
                judge: start(&quota.policies)?,
                store: quota.store.clone(),
                fallback: optional(&quota.fallback)?,
                shadow: optional(config.shadow.quotas.get(name).map_or(&[], Vec::as_slice))?,
                max_delay: config.max_delay,
                forced: false,
            };
            quotas.insert(SmolStr::new(name), rules);
        }
        Ok(Self { quotas })
    }

    /// Keeps every quota in this process, as a simulation must.
    #[cfg(feature = "internals")]
    #[must_use]
    pub fn without_stores(mut self) -> Self {
        for rules in self.quotas.values_mut() {
            (rules.store, rules.fallback) = (None, None);
        }
        self
    }

    /// Swaps this quota's policy in even if it has not changed.
    #[cfg(feature = "internals")]
    #[must_use]
    pub fn forced(mut self, name: &str) -> Self {
        if let Some(rules) = self.quotas.get_mut(name) {
            rules.forced = true;
        }
        self
    }
}

impl Rules {
    /// Whether both would give the same answers. A shadow gives none.
    pub fn decide_like(&self, other: &Self) -> bool {
        self.judge.same_policies(&other.judge)
            && same_policies(self.fallback.as_ref(), other.fallback.as_ref())
            && self.same_store(other)
            && self.max_delay == other.max_delay
    }

    pub fn same_shadow(&self, other: &Self) -> bool {
        same_policies(self.shadow.as_ref(), other.shadow.as_ref())
    }

    pub fn same_store(&self, other: &Self) -> bool {
        self.store.as_ref().map(StoreUrl::expose) == other.store.as_ref().map(StoreUrl::expose)
    }

    /// The one that is obeyed, the local share and the shadow.
    pub fn judges(&mut self) -> [Option<&mut Judge>; 3] {
        [Some(&mut self.judge), self.fallback.as_mut(), self.shadow.as_mut()]
    }
}

fn same_policies(one: Option<&Judge>, other: Option<&Judge>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.same_policies(other),
        (one, other) => one.is_none() && other.is_none(),
    }
}
