//! Policies from a ConfigMap.

mod last_good;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::events::EventType;
use kube::runtime::watcher::{self, Event as Seen};
use kube::{Resource, ResourceExt};
use paceline::Handle;
use paceline::config::Config;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::replica::Replica;
use crate::watch::Watch;
use last_good::LastGood;

/// The entry that holds the policy file. It names the others as files beside it.
const POLICY_FILE: &str = "paceline.toml";
/// A little longer than the controller's own.
const PROBATION: Duration = Duration::from_secs(11 * 60);

type Files = BTreeMap<String, Vec<u8>>;

/// Keeps a controller on the policies of a ConfigMap.
pub(crate) struct Policies {
    replica: Arc<Replica>,
    handle: Handle,
    name: String,
    last_good: LastGood,
    /// What was last applied or rejected.
    judged: Option<Files>,
    in_force: Option<ConfigMap>,
    probation: Option<Probation>,
}

/// The time after a change in which the controller may take it back, because a new policy keeps faulting.
struct Probation {
    until: Instant,
    rollbacks_before: u64,
    replaced: Option<ConfigMap>,
}

struct Versions {
    watch: Watch<ConfigMap>,
    listed: Option<ConfigMap>,
}

impl Policies {
    /// Cancels `loaded` once the controller has the best policies that the cluster holds, and then applies
    /// each change. It never ends.
    pub async fn follow(replica: Arc<Replica>, handle: Handle, name: String, loaded: CancellationToken) {
        let only_it = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut versions = Versions { watch: Watch::new(replica.api(), only_it), listed: None };
        let mut policies = Self::start(replica, handle, name, versions.next().await).await;
        loaded.cancel();

        let keeping = policies.last_good.keep_up();
        let following = async {
            loop {
                tokio::select! {
                    version = versions.next() => drop(policies.consider(version).await),
                    why = rollback(&policies.handle, policies.probation.as_ref()) => policies.note_rollback(&why).await,
                }
            }
        };
        tokio::join!(keeping, following);
    }

    async fn start(replica: Arc<Replica>, handle: Handle, name: String, first: Option<ConfigMap>) -> Self {
        let last_good = LastGood::new(replica.clone(), &name);
        let copy = last_good.read().await;
        let (judged, in_force, probation) = Default::default();
        let mut policies = Self { replica, handle, name, last_good, judged, in_force, probation };

        // The copy goes first, so that it is what a rejection or a rollback leaves in force.
        let (copied, copy_source) = (files_of(&copy), policies.source(&copy.name_any()));
        let differs = !copied.is_empty() && first.as_ref().is_none_or(|first| files_of(first) != copied);
        if differs && policies.apply(copied, &copy_source).await.is_ok() {
            policies.in_force = Some(copy);
        }
        match (policies.consider(first).await, &policies.in_force) {
            (true, _) => {}
            (false, Some(_)) => warn!("starting on the last good policies, from {copy_source}"),
            (false, None) => warn!("the cluster holds no good policies; starting on the program's own"),
        }
        policies
    }

    /// Whether this version was new, and was applied.
    async fn consider(&mut self, version: Option<ConfigMap>) -> bool {
        let source = self.source(&self.name);
        let Some(map) = version else {
            warn!("{source} does not exist; its policies will apply when it does");
            return false;
        };
        let files = files_of(&map);
        if self.judged.as_ref() == Some(&files) {
            return false;
        }
        self.judged = Some(files.clone());
        let before = self.handle.status();
        let result = self.apply(files, &source).await;
        if result.is_ok() {
            let replaced = self.in_force.replace(map.clone());
            if self.handle.status().swaps > before.swaps {
                let (until, rollbacks_before) = (Instant::now() + PROBATION, before.automatic_rollbacks);
                self.probation = Some(Probation { until, rollbacks_before, replaced });
            }
            self.last_good.offer(map.clone());
        }
        self.announce(&map, result.as_ref().err().map(String::as_str)).await;
        result.is_ok()
    }

    async fn note_rollback(&mut self, why: &str) {
        let replaced = self.probation.take().and_then(|probation| probation.replaced);
        replaced.iter().for_each(|good| self.last_good.offer(good.clone()));
        if let Some(bad) = std::mem::replace(&mut self.in_force, replaced) {
            self.announce(&bad, Some(&format!("rolled back, because {why}"))).await;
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

    /// The controller logs the result, either way.
    async fn apply(&self, files: Files, source: &str) -> Result<(), String> {
        let parsed = tokio::task::spawn_blocking(move || parse(&files)).await;
        let config = parsed.unwrap_or_else(|error| Err(error.to_string()));
        let config = config.inspect_err(|why| self.handle.reject(source, why))?;
        self.handle.apply(config, source).await.map_err(|error| error.to_string())
    }

    fn source(&self, name: &str) -> String {
        format!("ConfigMap {}/{name}", self.replica.namespace)
    }
}

impl Versions {
    /// None when there is no such ConfigMap.
    async fn next(&mut self) -> Option<ConfigMap> {
        loop {
            match self.watch.next().await {
                Seen::Init => self.listed = None,
                Seen::InitApply(map) => self.listed = Some(map),
                Seen::InitDone => return self.listed.take(),
                Seen::Apply(map) => return Some(map),
                Seen::Delete(_) => return None,
            }
        }
    }
}

/// Completes with the reason if the controller takes the last change back.
async fn rollback(handle: &Handle, probation: Option<&Probation>) -> String {
    while let Some(probation) = probation.filter(|probation| Instant::now() < probation.until) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let status = handle.status();
        if status.automatic_rollbacks > probation.rollbacks_before {
            return status.last_rejection.map(|rejection| rejection.reason).unwrap_or_default();
        }
    }
    std::future::pending().await
}

fn files_of(map: &ConfigMap) -> Files {
    let texts = map.data.iter().flatten().map(|(name, text)| (name.clone(), text.clone().into_bytes()));
    let binaries = map.binary_data.iter().flatten().map(|(name, bytes)| (name.clone(), bytes.0.clone()));
    texts.chain(binaries).collect()
}

fn parse(files: &Files) -> Result<Config, String> {
    let Some(text) = files.get(POLICY_FILE) else {
        return Err(format!(
            "it has no entry {POLICY_FILE}; its entries are {:?}",
            Vec::from_iter(files.keys())
        ));
    };
    Config::parse(POLICY_FILE, text, files).map_err(|error| error.to_string())
}
