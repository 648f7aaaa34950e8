//! A copy of the last policies that passed their probation, for a pod that starts under bad ones.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tokio::sync::watch;
use tracing::info;

use super::files::Files;
use crate::problem::Problem;
use crate::replica::{MAX_CONFLICTS, REQUEST_TIMEOUT, Replica};

/// The fingerprints of versions that some replica rolled back. A policy may fault on only one replica's keys,
/// and on a standby it is never asked, so the others cannot go by their own probation alone.
const ROLLED_BACK_ANNOTATION: &str = "paceline/rolled-back";
const MOST_ROLLED_BACK: usize = 32;

/// A replica that lags may write an older version over a newer one. It puts that right when it catches up.
pub(super) struct LastGood {
    replica: Arc<Replica>,
    name: String,
    findings: watch::Sender<Findings>,
}

/// What this replica has found, and may not have written yet.
#[derive(Clone, Default)]
struct Findings {
    passed: Option<ConfigMap>,
    /// Better than no copy, or than one that was rolled back.
    stand_in: Option<ConfigMap>,
    rolled_back: Vec<String>,
}

impl LastGood {
    pub fn new(replica: Arc<Replica>, source: &str) -> Self {
        Self { replica, name: format!("{source}-last-good"), findings: watch::Sender::default() }
    }

    /// Retries until it has an answer: to start without the copy would drop its quotas and limits.
    pub async fn read(&self) -> ConfigMap {
        read(&self.replica, &self.name).await
    }

    /// The copy, read again at each interval. It is polled, so that it needs no permission to be watched.
    pub fn poll(&self, interval: Duration) -> impl Stream<Item = ConfigMap> + use<> {
        stream::unfold((self.replica.clone(), self.name.clone()), move |(replica, name)| async move {
            tokio::time::sleep(interval).await;
            Some((read(&replica, &name).await, (replica, name)))
        })
    }

    /// Whether this replica has rolled `version` back, or `copy` says that another has.
    pub fn is_rolled_back(&self, copy: &ConfigMap, version: &ConfigMap) -> bool {
        let fingerprint = Files::of(version).fingerprint();
        marks(copy).contains(&fingerprint) || self.findings.borrow().rolled_back.contains(&fingerprint)
    }

    /// Records this replica's rollbacks now, for a shutdown.
    pub async fn flush(&self) {
        let findings = self.findings.borrow().clone();
        if findings.rolled_back.is_empty() {
            return;
        }
        let mut retry = self.replica.retry_for_config_map(&self.name);
        while let Err(problem) = write(&self.replica, &self.name, &findings).await {
            retry.failed(&problem).await;
        }
    }

    pub fn note_applied(&self, version: ConfigMap) {
        self.findings.send_modify(|findings| findings.stand_in = Some(version));
    }

    pub fn note_passed(&self, version: ConfigMap) {
        self.findings.send_modify(|findings| findings.passed = Some(version));
    }

    pub fn note_rolled_back(&self, versions: &[ConfigMap], in_force: Option<ConfigMap>) {
        self.findings.send_modify(|findings| {
            remember(&mut findings.rolled_back, versions.iter().map(|bad| Files::of(bad).fingerprint()));
            findings.stand_in = in_force;
        });
    }

    /// Writes the findings as they change, so that a write which fails holds up no swap.
    pub fn keep_up(&self) -> impl Future<Output = ()> + use<> {
        let (replica, name, findings) = (self.replica.clone(), self.name.clone(), self.findings.clone());
        let mut news = findings.subscribe();
        news.mark_changed();
        async move {
            let mut retry = replica.retry_for_config_map(&name);
            let mut conflicts = 0;
            while news.changed().await.is_ok() {
                let latest = news.borrow_and_update().clone();
                if let Err(problem) = write(&replica, &name, &latest).await {
                    conflicts += u32::from(problem.is_conflict());
                    if !problem.is_conflict() || conflicts > MAX_CONFLICTS {
                        retry.report(&problem);
                    }
                    retry.back_off().await;
                    news.mark_changed();
                    continue;
                }
                retry.succeeded();
                conflicts = 0;
                // Written once only: by this replica's next write, another may have copied a newer version.
                findings.send_if_modified(|findings| {
                    findings.passed.take_if(|passed| latest.passed.as_ref() == Some(passed));
                    false
                });
            }
        }
    }
}

async fn read(replica: &Replica, name: &str) -> ConfigMap {
    let mut retry = replica.retry_for_config_map(name);
    loop {
        match replica.read(name).await {
            Ok(copy) => {
                retry.succeeded();
                return copy;
            }
            Err(problem) => retry.failed(&problem).await,
        }
    }
}

fn marks(copy: &ConfigMap) -> Vec<String> {
    let marks = copy.annotations().get(ROLLED_BACK_ANNOTATION).map(String::as_str).unwrap_or_default();
    marks.split_terminator(',').map(String::from).collect()
}

async fn write(replica: &Replica, name: &str, findings: &Findings) -> Result<(), Problem> {
    let kept = replica.read(name).await?;
    let mut rolled_back = marks(&kept);
    remember(&mut rolled_back, findings.rolled_back.iter().cloned());
    let is_usable = |version: &&ConfigMap| {
        let files = Files::of(version);
        !files.is_empty() && !rolled_back.contains(&files.fingerprint())
    };

    let mut copy = kept.clone();
    let preferred = [findings.passed.as_ref(), Some(&kept), findings.stand_in.as_ref()];
    let good = preferred.into_iter().flatten().find(is_usable);
    (copy.data, copy.binary_data) =
        good.map(|good| (good.data.clone(), good.binary_data.clone())).unwrap_or_default();
    if !rolled_back.is_empty() {
        copy.annotations_mut().insert(ROLLED_BACK_ANNOTATION.into(), rolled_back.join(","));
    }
    if copy != kept {
        replica.write(&copy, REQUEST_TIMEOUT).await?;
    }
    if let Some(passed) = findings.passed.as_ref().filter(|passed| !is_usable(passed)) {
        let (version, namespace) = (passed.resource_version().unwrap_or_default(), &replica.namespace);
        info!(
            "not copying version {version} to ConfigMap {namespace}/{name}, since a replica rolled it back"
        );
    }
    Ok(())
}

fn remember(known: &mut Vec<String>, fingerprints: impl Iterator<Item = String>) {
    for fingerprint in fingerprints {
        if !known.contains(&fingerprint) {
            known.push(fingerprint);
        }
    }
    known.drain(..known.len().saturating_sub(MOST_ROLLED_BACK));
}
