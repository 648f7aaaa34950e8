//! The slow half of an update or a swap, which needs no lock.

use std::sync::Arc;
use std::time::Duration;

use super::Health;
use super::roster::Roster;
use crate::config::Config;
use crate::policy::{Guest, Host, Policy, PolicyError, Slot};

/// All that a pool has been told.
#[derive(Clone)]
pub(super) struct Setup {
    pub roster: Arc<Roster>,
    pub policy: Policy,
    pub shadow: Option<Policy>,
    pub health: Health,
    /// The policy file's `max_delay`, which bounds a member's `Retry-After` as it does a key's.
    pub max_rest: Duration,
    pub host: Host,
}

impl Setup {
    pub fn new(roster: Arc<Roster>, config: &Config, host: &Host) -> Self {
        Self {
            roster,
            policy: config.balance.clone(),
            shadow: config.shadow.balance.clone(),
            health: config.health.clone(),
            max_rest: config.max_delay,
            host: config.host(host),
        }
    }

    pub fn with_roster(&self, roster: Arc<Roster>) -> Self {
        Self { roster, ..self.clone() }
    }

    pub fn start(&self, policy: &Policy) -> Result<Guest, PolicyError> {
        // An empty pool asks no questions, so no policy has to cope with one.
        if self.roster.entries.is_empty() {
            return Guest::start(policy, Slot::Balance, &self.host);
        }
        Guest::start_balancer(policy, &self.host, self.roster.for_policy())
    }

    /// A shadow is never obeyed, so one that does not start stops nothing.
    pub fn start_shadow(&self) -> Option<Result<Guest, PolicyError>> {
        self.shadow.as_ref().map(|policy| self.start(policy))
    }
}

/// A new setup with its policies started. It is good only for the setup that it was prepared from.
pub(super) struct Change {
    pub setup: Arc<Setup>,
    /// None keeps the one that runs.
    pub guest: Option<Guest>,
    /// None keeps the one that runs, if the new setup has a shadow at all.
    pub shadow: Option<Result<Guest, PolicyError>>,
}

impl Change {
    pub fn prepare(old: &Setup, new: Setup) -> Result<Self, PolicyError> {
        let same_world = old.roster.looks_like(&new.roster)
            && old.host.limits == new.host.limits
            && old.host.labels == new.host.labels;
        let guest = if same_world && old.policy == new.policy { None } else { Some(new.start(&new.policy)?) };
        let shadow = if same_world && old.shadow == new.shadow { None } else { new.start_shadow() };
        Ok(Self { setup: Arc::new(new), guest, shadow })
    }
}
