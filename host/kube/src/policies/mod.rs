//! Policies from a ConfigMap.

mod files;
mod last_good;
mod probation;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use paceline::Handle;
use paceline::config::Config;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::replica::Replica;
use files::{Files, Unloadable};
use last_good::LastGood;
pub(crate) use probation::PROBATION;
use probation::{Probation, Verdict};
use versions::Versions;

/// How often to try again while a registry is away.
const RETRY: Duration = Duration::from_secs(15);

/// Keeps a controller on the policies of a ConfigMap.
pub(crate) struct Policies {
    replica: Arc<Replica>,
    handle: Handle,
    name: String,
    last_good: LastGood,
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
    pub fn new(replica: Arc<Replica>, handle: Handle, name: String, probation: Duration) -> Self {
        Self {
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
    /// each change. It never ends.
    pub async fn follow(mut self, loaded: CancellationToken) {
        let mut versions = Versions::of(self.replica.api(), &self.name);
        self.start(versions.next().await).await;
        loaded.cancel();

        let keeping = self.last_good.keep_up();
        let following = async {
            loop {
                tokio::select! {
                    version = versions.next() => self.consider(version).await,
                    verdict = self.probation.verdict() => self.heed(verdict).await,
                    () = sleep_until(self.retry_at), if !self.postponed.is_empty() => self.retry().await,
                }
            }
        };
        tokio::join!(keeping, following);
    }

    async fn start(&mut self, first: Option<ConfigMap>) {
        // The copy goes first, so that it is what a rejection or a rollback leaves in force.
        let copy = self.last_good.read().await;
        let copied = Files::of(&copy);
        if !copied.is_empty() && first.as_ref().is_none_or(|first| Files::of(first) != copied) {
            self.attempt(&copy, Attempt::First).await;
        }
        self.consider(first).await;
        match self.probation.in_force() {
            Some(version) if !self.is_copy(version) => {}
            Some(copy) => warn!("starting on the last good policies, from {}", self.source(&copy.name_any())),
            None => warn!("no policies from the cluster have loaded; starting on the program's own"),
        }
    }

    async fn consider(&mut self, version: Option<ConfigMap>) {
        let files = version.as_ref().map(Files::of);
        if files.is_some() && files == self.seen {
            return;
        }
        self.seen = files;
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
        let rejection = match Files::of(version).load().await {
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
