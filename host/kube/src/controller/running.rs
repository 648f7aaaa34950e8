//! The order in which a controller's parts start and stop.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, OptionFuture, select_all};
use paceline::{Done, Failure, Handle, Run};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Controller;
use crate::error::{Error, require};
use crate::fleet::{Fleet, Leases, Ownership};
use crate::policies::Policies;
use crate::replica::Replica;
use crate::source::{Object, Source};

impl<K: Object> Controller<K> {
    /// Starts with the policies, so that they judge every event and receive the saved memos. Then come
    /// the watches, and last the Leases, so that a replica which cannot list takes no shard.
    pub(super) async fn run_keys<Reconciled>(
        self,
        reconcile: impl Fn(Run) -> Reconciled + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        Reconciled: Future<Output = Result<Done, Failure>> + Send + 'static,
    {
        let Self { source, leases, save_every, policies, .. } = self;
        leases.map_or(Ok(()), Leases::check)?;
        if let Some(every) = save_every {
            require(every >= Duration::from_secs(1), "the interval between saves", "at least 1s", every)?;
        }
        let controller = self.builder.wait_for_sync().build().await?;
        let handle = controller.handle();
        let replica = Arc::new(Replica::new(self.client, handle.name(), self.namespace, self.replica_name));
        let in_fleet = leases.is_some() || save_every.is_some();
        if in_fleet || policies.is_some() {
            replica.check_name()?;
        }
        let shards = leases.map_or(1, Leases::count);
        let ownership = in_fleet.then(|| Ownership::new(handle.clone(), shards, source.inventory()));
        let ownership = OptionFuture::from(ownership).await.map(Arc::new);
        self.on_start.into_iter().for_each(|receive| receive(handle.clone()));

        let [loaded, listed, stopping] = [(); 3].map(|()| CancellationToken::new());
        let policies =
            policies.map(|name| Policies::new(replica.clone(), handle.clone(), name, self.probation));
        let feeding = feed(source, handle, ownership.clone(), listed.clone());
        // Tasks of their own, so that a long list delays no timer. Dropping the set ends them.
        let mut watching = JoinSet::new();
        match policies {
            Some(policies) => drop(watching.spawn(policies.follow(loaded.clone()))),
            None => loaded.cancel(),
        }
        watching.spawn(loaded.cancelled_owned().then(|()| feeding));

        let fleet =
            ownership.clone().map(|ownership| Fleet::new(replica, ownership, save_every, stopping.clone()));
        let taking_part = async {
            if let Some(fleet) = fleet
                && stopping.run_until_cancelled(listed.cancelled()).await.is_some()
            {
                fleet.run(leases).await;
            }
        };
        let confined = move |run: Run| match ownership.as_ref().map(|ownership| ownership.fence_of(run.key()))
        {
            Some(fence) => Either::Left(fence.confine(reconcile(run))),
            None => Either::Right(reconcile(run)),
        };
        let running = controller.run(confined, async {
            select_all(self.shutdown).await;
            stopping.cancel();
        });
        tokio::select! {
            (result, ()) = async { tokio::join!(running, taking_part) } => Ok(result?),
            // A mapper or an observer panicked. To go on would be to go on blind.
            Some(Err(error)) = watching.join_next() => resume_unwind(error.into_panic()),
        }
    }
}

async fn feed<K: Object>(
    source: Source<K>,
    handle: Handle,
    ownership: Option<Arc<Ownership>>,
    listed: CancellationToken,
) {
    let Some(ownership) = ownership else { match source.feed(handle).await {} };
    let synced = || {
        handle.synced();
        listed.cancel();
    };
    source.feed_to(handle.name(), move |event| ownership.send(event), synced).await;
}

/// Completes on SIGTERM or Ctrl-C.
pub(super) async fn signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        return tokio::select! {
            _ = terminate.recv() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        };
    }
    if let Err(error) = tokio::signal::ctrl_c().await {
        tracing::warn!("cannot listen for signals: {error}");
        std::future::pending().await
    }
}
