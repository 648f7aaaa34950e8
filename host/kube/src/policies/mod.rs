//! Policies from a ConfigMap.

mod files;
mod last_good;
mod probation;
mod versions;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use paceline::config::Config;
use paceline::{Handle, SwapError};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::replica::Replica;
use files::{Files, Unloadable};
use last_good::LastGood;
pub(crate) use probation::PROBATION;
use probation::{Probation, Verdict};

/// How often to try again while a registry is away.
const RETRY: Duration = Duration::from_secs(15);
/// How often to look for versions that other replicas have rolled back.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const ROLLED_BACK_BEFORE: &str =
    "a replica rolled it back, because a policy kept faulting; edit it to try again";

/// Keeps a controller on the policies of a ConfigMap.
pub(crate) struct Policies {
    replica: Arc<Replica>,
    handle: Handle,
    name: String,
    /// The program's own policies and settings, which hold wherever the ConfigMap is silent.
    own: Config,
    last_good: LastGood,
    /// The last good copy, as last read.
    copy: ConfigMap,
    probation: Probation,
    /// The ConfigMap's entries, as last seen.
    seen: Option<Files>,
    /// What may load later: the last good copy, the latest version, or both in that order.
    postponed: Vec<ConfigMap>,
    retry_at: Instant,
}

/// That a registry is away is reported on the first only.
#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    First,
    Again,
}

impl Policies {
    pub fn new(replica: Arc<Replica>, name: String, probation: Duration) -> Self {
        let handle = replica.handle.clone();
        Self {
            own: handle.config(),
            copy: ConfigMap::default(),
            last_good: LastGood::new(replica.clone(), &name),
            probation: Probation::new(handle.clone(), probation),
            replica,
            handle,
            name,
            seen: None,
            postponed: Vec::new(),
            retry_at: Instant::now(),
        }
    }

    /// Cancels `loaded` once the controller has the best policies that the cluster holds, and then applies
    /// each change. Once the controller has `stopped`, it records any last rollback, and ends.
    pub async fn follow(mut self, loaded: CancellationToken, stopped: CancellationToken) {
        let (mut versions, watching) = versions::watch(&self.replica, &self.name);
        let following = async {
            self.start(versions.recv().await.flatten()).await;
            loaded.cancel();
            let (keeping, mut copies) = (self.last_good.keep_up(), pin!(self.last_good.poll(POLL_INTERVAL)));
            let applying = async {
                loop {
                    tokio::select! {
                        Some(version) = versions.recv() => self.consider(version).await,
                        Some(copy) = copies.next() => self.follow_rollbacks(copy).await,
                        verdict = self.probation.verdict() => self.heed(verdict).await,
                        () = sleep_until(self.retry_at), if !self.postponed.is_empty() => self.retry().await,
                    }
                }
            };
            tokio::join!(keeping, applying);
        };
        stopped.run_until_cancelled(async { tokio::join!(watching, following) }).await;

        if let Some(verdict) = self.probation.look() {
            self.heed(verdict).await;
        }
        self.last_good.flush().await;
    }

    async fn start(&mut self, first: Option<ConfigMap>) {
        // The copy goes first, so that it is what a rejection or a rollback leaves in force.
        self.copy = self.last_good.read().await;
        let is_news =
            |copy: &ConfigMap| first.as_ref().is_none_or(|first| Files::of(first) != Files::of(copy));
        if let Some(copy) = self.usable_copy().filter(is_news) {
            self.attempt(&copy, Attempt::First).await;
        }
        self.consider(first).await;
        match self.probation.in_force() {
            Some(version) if !self.is_copy(version) => {}
            Some(copy) => warn!("starting on the last good policies, from {}", self.source(&copy.name_any())),
            None => warn!("no policies from the cluster have loaded; starting on the program's own"),
        }
    }

    fn usable_copy(&self) -> Option<ConfigMap> {
        let is_usable = !Files::of(&self.copy).is_empty() && !self.is_rolled_back(&self.copy);
        is_usable.then(|| self.copy.clone())
    }

    fn is_rolled_back(&self, version: &ConfigMap) -> bool {
        self.last_good.is_rolled_back(&self.copy, version)
    }

    /// Leaves a version that another replica has rolled back. A standby never sees a policy fault, and would
    /// otherwise take over on it after its own probation had ended.
    async fn follow_rollbacks(&mut self, copy: ConfigMap) {
        self.copy = copy;
        let Some(bad) = self.probation.in_force().filter(|version| self.is_rolled_back(version)).cloned()
        else {
            return;
        };
        let source = self.source(&bad.name_any());
        let good = self.usable_copy();
        let replacement = match &good {
            Some(good) => Files::of(good).load(self.own.clone()).await.ok(),
            None => Some(self.own.clone()),
        };
        // A replacement that does not load or apply now is tried again at the next poll.
        let Some(config) = replacement else { return };
        let config = self.with_quotas_in_use(config).await;
        let origin =
            good.as_ref().map_or("the program's own policies".into(), |good| self.source(&good.name_any()));
        if self.handle.apply(config.clone(), &origin).await.is_err() {
            return;
        }
        self.probation.clear();
        if let Some(good) = good {
            self.probation.begin(self.own.clone(), config, good);
        }
        self.handle.reject(&source, &ROLLED_BACK_BEFORE);
        self.announce(&bad, Some(ROLLED_BACK_BEFORE)).await;
    }

    /// Adds each quota in force that the controller would refuse to drop, because runs take from it.
    async fn with_quotas_in_use(&self, mut config: Config) -> Config {
        let mut dropped = self.handle.config().quotas;
        dropped.retain(|name, _| !config.quotas.contains_key(name));
        config.quotas.extend(dropped.clone());
        for name in dropped.keys() {
            let mut without = config.clone();
            without.quotas.remove(name);
            if !matches!(self.handle.dry_run(without.clone()).await, Err(SwapError::Config(_))) {
                config = without;
            }
        }
        config
    }

    async fn consider(&mut self, version: Option<ConfigMap>) {
        let files = version.as_ref().map(Files::of);
        if files.is_some() && files == self.seen {
            return;
        }
        self.seen = files;
        // A rollback that has only just happened decides whether this version may load.
        if let Some(verdict) = self.probation.look() {
            self.heed(verdict).await;
        }
        self.postponed.retain(|postponed| postponed.name_any() != self.name);
        match version {
            Some(version) => self.attempt(&version, Attempt::First).await,
            None => warn!("{} does not exist; its policies will apply when it does", self.source(&self.name)),
        }
    }

    async fn retry(&mut self) {
        for version in std::mem::take(&mut self.postponed) {
            self.attempt(&version, Attempt::Again).await;
        }
    }

    async fn attempt(&mut self, version: &ConfigMap, attempt: Attempt) {
        let loaded = if self.is_rolled_back(version) {
            Err(Unloadable { reason: ROLLED_BACK_BEFORE.into(), is_temporary: false })
        } else {
            Files::of(version).load(self.own.clone()).await
        };
        let rejection = match loaded {
            Ok(config) => self.apply(config, version).await.err(),
            Err(Unloadable { mut reason, is_temporary }) => {
                if is_temporary {
                    self.postponed.push(version.clone());
                    self.retry_at = Instant::now() + RETRY;
                    if attempt == Attempt::Again {
                        return;
                    }
                    reason += &format!("; trying again every {RETRY:?}");
                }
                self.handle.reject(&self.source(&version.name_any()), &reason);
                Some(reason)
            }
        };
        if !self.is_copy(version) {
            self.announce(version, rejection.as_deref()).await;
        }
    }

    /// The controller logs the result, either way.
    async fn apply(&mut self, config: Config, version: &ConfigMap) -> Result<(), String> {
        // Once this is in force, nothing tells what an earlier rollback undid.
        if let Some(verdict) = self.probation.look() {
            self.heed(verdict).await;
        }
        let (replaced, source) = (self.handle.config(), self.source(&version.name_any()));
        self.handle.apply(config.clone(), &source).await.map_err(|error| error.to_string())?;
        self.postponed.clear();
        self.probation.begin(replaced, config, version.clone());
        self.last_good.note_applied(version.clone());
        Ok(())
    }

    async fn heed(&self, verdict: Verdict) {
        match verdict {
            // Another replica may have copied a newer version since this one read it.
            Verdict::Passed(version) if self.is_copy(&version) => {}
            Verdict::Passed(version) => self.last_good.note_passed(*version),
            Verdict::RolledBack { versions, reason } => {
                self.last_good.note_rolled_back(&versions, self.probation.in_force().cloned());
                for version in &versions {
                    self.announce(version, Some(&format!("rolled back, because {reason}"))).await;
                }
            }
        }
    }

    async fn announce(&self, map: &ConfigMap, rejection: Option<&str>) {
        let version = map.resource_version().unwrap_or_default();
        let (kind, reason, note) = match rejection {
            None => (EventType::Normal, "PoliciesApplied", format!("applied version {version}")),
            Some(why) => {
                (EventType::Warning, "PoliciesRejected", format!("rejected version {version}: {why}"))
            }
        };
        self.replica.announce(&map.object_ref(&()), kind, "ApplyPolicies", reason, &note).await;
    }

    fn is_copy(&self, version: &ConfigMap) -> bool {
        version.name_any() != self.name
    }

    fn source(&self, name: &str) -> String {
        format!("ConfigMap {}/{name}", self.replica.namespace)
    }
}
