//! One shard's state in a ConfigMap.
//!
//! A new holder first writes its claim on the ConfigMap. Every write names the version that it replaces,
//! so a former holder's meets a conflict, finds the other claim, and is dropped.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use paceline::State;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tracing::{info, warn};

use super::checkpoint::SHORT_TENURE;
use super::fence::Fence;
use super::packing::{self, Packed};
use crate::problem::Problem;
use crate::replica::{MAX_CONFLICTS, REQUEST_TIMEOUT, Replica};
use crate::retry::Retry;

const CLAIM_ANNOTATION: &str = "paceline/claim";
/// How many holders in a row, the present one included, have neither released the shard nor lasted.
const SHORT_TENURES_ANNOTATION: &str = "paceline/short-tenures";
const ENTRY: &str = "state.gz";
/// The shard is served by nobody while a claim or a last save is retried.
const LONGEST_DELAY: Duration = Duration::from_secs(8);

pub(super) struct SavedState {
    replica: Arc<Replica>,
    claim: String,
    /// As last written or read. None once another replica has claimed it.
    map: Option<ConfigMap>,
    written: Option<Arc<State>>,
    outgrown: bool,
    /// Until when a death of this holder counts as a short tenure.
    short_until: Instant,
    retry: Retry,
}

impl SavedState {
    /// Shuts former holders out, and gives what they saved. Never returns once the fence has passed.
    pub async fn claim(replica: Arc<Replica>, shard: usize, fence: &Fence) -> (Self, Option<State>) {
        let name = format!("{}-state-{shard}", replica.controller);
        let claim = format!("{}_{:08x}", replica.identity, fastrand::u32(..));
        let new_retry = || replica.retry_for_config_map(&name).at_most(LONGEST_DELAY);
        let mut retry = new_retry().needed_by(&replica.handle);
        let attempt = || async {
            let mut map = replica.read(&name).await?;
            // If the Lease still holds after the read, no successor's claim is in what was read.
            if !fence.allows_work() {
                return pending().await;
            }
            map.annotations_mut().insert(CLAIM_ANNOTATION.into(), claim.clone());
            let count = short_tenures(&map).saturating_add(1);
            map.annotations_mut().insert(SHORT_TENURES_ANNOTATION.into(), count.to_string());
            replica.write(&map, REQUEST_TIMEOUT).await
        };
        let mut conflicts = 0;
        let map = loop {
            match attempt().await {
                Ok(map) => break map,
                Err(problem) if problem.is_conflict() && conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    retry.back_off().await;
                }
                Err(problem) => retry.failed(&problem).await,
            }
        };
        retry.succeeded();
        let retry = new_retry();
        let state = unpack(&replica, &map).await;
        (
            Self {
                replica,
                claim,
                map: Some(map),
                written: None,
                outgrown: false,
                short_until: Instant::now() + SHORT_TENURE,
                retry,
            },
            state,
        )
    }

    /// Whether the last two holders both died soon after they had claimed it.
    pub fn holders_keep_dying(&self) -> bool {
        self.map.as_ref().is_some_and(|map| short_tenures(map) > 2)
    }

    /// Writes the state if it has changed. If that fails, it backs off and gives false.
    pub async fn save(&mut self, state: State) -> bool {
        let Err(problem) = self.try_save(Arc::new(state)).await else { return true };
        self.retry.failed(&problem).await;
        false
    }

    /// The last save. A Lease is often lost to an outage, which ends with nobody else having claimed.
    pub async fn save_through_outage(&mut self, state: State) {
        let state = Arc::new(state);
        self.short_until = Instant::now();
        while let Err(problem) = self.try_save(state.clone()).await {
            self.retry.report(&problem);
            if !problem.is_transient() {
                return;
            }
            self.retry.back_off().await;
        }
    }

    async fn try_save(&mut self, state: Arc<State>) -> Result<(), Problem> {
        let Some(map) = &self.map else { return Ok(()) };
        if short_tenures(map) > 0 && Instant::now() >= self.short_until {
            self.written = None;
        }
        let (new, old) = (state.clone(), self.written.clone());
        let pack = move || old.is_none_or(|old| !old.same_as(&new)).then(|| packing::pack(&new));
        let Ok(Some(packed)) = spawn_blocking(pack).await else { return Ok(()) };
        self.report_size(&packed, state.len()).await;
        self.write(packed.bytes).await?;
        self.written = Some(state);
        self.retry.succeeded();
        Ok(())
    }

    async fn write(&mut self, bytes: Vec<u8>) -> Result<(), Problem> {
        let entries = BTreeMap::from([(ENTRY.into(), ByteString(bytes))]);
        // A write that fails may have taken effect all the same.
        self.written = None;
        let mut conflicts = 0;
        while let Some(map) = &self.map {
            let mut changed = ConfigMap { binary_data: Some(entries.clone()), ..map.clone() };
            changed.annotations_mut().insert(CLAIM_ANNOTATION.into(), self.claim.clone());
            if Instant::now() >= self.short_until {
                changed.annotations_mut().remove(SHORT_TENURES_ANNOTATION);
            }
            match self.replica.write(&changed, REQUEST_TIMEOUT).await {
                Ok(written) => {
                    self.map = Some(written);
                    break;
                }
                Err(problem)
                    if conflicts < MAX_CONFLICTS
                        && (problem.is_conflict() || problem.code == Some(404) && map.uid().is_some()) =>
                {
                    conflicts += 1;
                }
                Err(problem) => return Err(problem),
            }
            // With no claim at all, it was deleted or replaced by hand.
            let current = self.replica.read(&changed.name_any()).await?;
            let is_ours =
                current.annotations().get(CLAIM_ANNOTATION).is_none_or(|claim| *claim == self.claim);
            if !is_ours {
                info!(
                    "another replica has claimed ConfigMap {}; this one saves no more there",
                    changed.name_any()
                );
            }
            self.map = is_ours.then_some(current);
        }
        Ok(())
    }

    async fn report_size(&mut self, packed: &Packed, keys: usize) {
        let was_outgrown = std::mem::replace(&mut self.outgrown, packed.cut.is_some());
        let (Some(cut), Some(map), false) = (&packed.cut, &self.map, was_outgrown) else { return };
        let note = format!(
            "the state of {keys} keys has outgrown ConfigMap {}, so {cut}; use more shards",
            map.name_any()
        );
        warn!("{note}");
        self.replica
            .announce(&map.object_ref(&()), EventType::Warning, "SaveState", "StateTooLarge", &note)
            .await;
    }
}

fn short_tenures(map: &ConfigMap) -> u32 {
    map.annotations().get(SHORT_TENURES_ANNOTATION).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// State that is damaged, or from a newer version, is copied aside and gives a cold start.
async fn unpack(replica: &Replica, map: &ConfigMap) -> Option<State> {
    let ByteString(bytes) = map.binary_data.as_ref()?.get(ENTRY).filter(|entry| !entry.0.is_empty())?.clone();
    let why = match spawn_blocking(move || packing::unpack(&bytes)).await.ok()? {
        Ok(state) => return Some(state),
        Err(why) => why,
    };
    let (name, aside) = (map.name_any(), format!("{}-unreadable", map.name_any()));
    let note =
        format!("cannot read the state in ConfigMap {name}: {why}; copying it to {aside} and starting cold");
    warn!("{note}");
    let copy = async {
        let copy = ConfigMap { binary_data: map.binary_data.clone(), ..replica.read(&aside).await? };
        replica.write(&copy, REQUEST_TIMEOUT).await
    };
    if let Err(problem) = copy.await {
        replica.retry_for_config_map(&aside).report(&problem);
    }
    replica
        .announce(&map.object_ref(&()), EventType::Warning, "RestoreState", "StateUnreadable", &note)
        .await;
    None
}
