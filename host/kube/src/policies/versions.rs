//! The successive versions of one ConfigMap.

use std::convert::Infallible;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::{self, Event as Seen};
use tokio::sync::mpsc;

use crate::replica::Replica;
use crate::watch::Watch;

/// Gives each version, or none when there is no such ConfigMap, for as long as the future is polled.
pub(super) fn watch(
    replica: &Replica,
    name: &str,
) -> (mpsc::UnboundedReceiver<Option<ConfigMap>>, impl Future<Output = Infallible> + use<>) {
    let only_it = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let watch = Watch::new(replica.api(), only_it, &replica.throttling, Some(&replica.handle));
    let ((sender, versions), mut listed) = (mpsc::unbounded_channel(), None);
    let watching = watch.run(move |seen| {
        let version = match seen {
            Seen::Init => return listed = None,
            Seen::InitApply(map) => return listed = Some(map),
            Seen::InitDone => listed.take(),
            Seen::Apply(map) => Some(map),
            Seen::Delete(_) => None,
        };
        let _ = sender.send(version);
    });
    (versions, watching)
}
