use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::watch;

use crate::problem::Problem;
use crate::replica::{REQUEST_TIMEOUT, Replica};

/// A copy of the last policies that a replica applied, for a pod that starts under bad ones.
///
/// A replica that lags may write an older version over a newer one. It puts that right when it catches up.
pub(super) struct LastGood {
    replica: Arc<Replica>,
    name: String,
    offered: watch::Sender<Option<ConfigMap>>,
}

impl LastGood {
    pub fn new(replica: Arc<Replica>, source: &str) -> Self {
        Self { replica, name: format!("{source}-last-good"), offered: watch::Sender::new(None) }
    }

    /// Retries until it has an answer: to start without the copy would drop its quotas and limits.
    pub async fn read(&self) -> ConfigMap {
        let mut retry = self.replica.retry_for_config_map(&self.name);
        loop {
            match self.replica.read(&self.name).await {
                Ok(copy) => return copy,
                Err(problem) => retry.failed(&problem).await,
            }
        }
    }

    pub fn offer(&self, good: ConfigMap) {
        self.offered.send_replace(Some(good));
    }

    /// Writes the latest offer, so that a write which fails holds up no swap.
    pub fn keep_up(&self) -> impl Future<Output = ()> + use<> {
        let (replica, name, mut offered) =
            (self.replica.clone(), self.name.clone(), self.offered.subscribe());
        offered.mark_changed();
        async move {
            let mut retry = replica.retry_for_config_map(&name);
            while offered.changed().await.is_ok() {
                let Some(good) = offered.borrow_and_update().clone() else { continue };
                let Err(problem) = copy(&replica, &name, good).await else {
                    retry.succeeded();
                    continue;
                };
                if !problem.is_conflict() {
                    retry.report(&problem);
                }
                retry.back_off().await;
                offered.mark_changed();
            }
        }
    }
}

async fn copy(replica: &Replica, name: &str, good: ConfigMap) -> Result<(), Problem> {
    let kept = replica.read(name).await?;
    if (&kept.data, &kept.binary_data) != (&good.data, &good.binary_data) {
        replica
            .write(&ConfigMap { data: good.data, binary_data: good.binary_data, ..kept }, REQUEST_TIMEOUT)
            .await?;
    }
    Ok(())
}
