//! The successive versions of one ConfigMap.

use futures_util::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::runtime::watcher::{self, Event as Seen};

use crate::watch::Watch;

/// A stream inside, so that a wait which is cancelled does not cut the watch's backoff short.
pub(super) struct Versions(BoxStream<'static, Option<ConfigMap>>);

impl Versions {
    pub fn of(api: Api<ConfigMap>, name: &str) -> Self {
        let only_it = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let versions = stream::unfold(Watch::new(api, only_it), |mut watch| async move {
            Some((next_version(&mut watch).await, watch))
        });
        Self(versions.boxed())
    }

    /// None when there is no such ConfigMap.
    pub async fn next(&mut self) -> Option<ConfigMap> {
        self.0.next().await.flatten()
    }
}

async fn next_version(watch: &mut Watch<ConfigMap>) -> Option<ConfigMap> {
    let mut listed = None;
    loop {
        match watch.next().await {
            Seen::Init => listed = None,
            Seen::InitApply(map) => listed = Some(map),
            Seen::InitDone => return listed,
            Seen::Apply(map) => return Some(map),
            Seen::Delete(_) => return None,
        }
    }
}
