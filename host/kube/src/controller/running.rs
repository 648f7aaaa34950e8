//! The order in which a controller's parts start and stop.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select_all};
use paceline::{Done, Failure, Handle, Run};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Controller;
use crate::error::{Error, require};
use crate::fleet::{Fleet, Leases, Ownership};
use crate::policies::Policies;
use crate::replica::Replica;
use crate::source::{Feed, Object};

/// How long a shutdown waits to record a rollback that has only just happened.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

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
        let mut shutdown = select_all(self.shutdown);
        let controller = tokio::select! {
            built = self.builder.wait_for_sync().build() => built?,
            _ = &mut shutdown => return Ok(()),
        };
        let handle = controller.handle();
        let replica = Arc::new(Replica::new(
            self.client,
            self.throttling,
            handle.clone(),
            self.namespace,
            self.replica_name,
        ));
        let in_fleet = leases.is_some() || save_every.is_some();
        if in_fleet || policies.is_some() {
            replica.check_name()?;
        }
        let shards = leases.map_or(1, Leases::count);
        let [loaded, listed, stopping, stopped] = [(); 4].map(|()| CancellationToken::new());
        let (feeding, ownership) = if in_fleet {
            let feed = source.attach(handle.clone());
            let ownership = Arc::new(Ownership::new(handle.clone(), shards, feed.listing()).await);
            (
                Either::Left(feed_shards(feed, handle.clone(), ownership.clone(), listed.clone())),
                Some(ownership),
            )
        } else {
            (Either::Right(source.feed(handle.clone())), None)
        };
        self.on_start.into_iter().for_each(|receive| receive(handle.clone()));

        // Tasks of their own, so that a long list delays no timer. Dropping the set ends them.
        let (mut watching, policies_done) = (JoinSet::new(), CancellationToken::new());
        let when_policies_are_done = policies_done.clone().drop_guard();
        if let Some(name) = policies {
            let policies = Policies::new(replica.clone(), name, self.probation);
            watching.spawn(
                policies.follow(loaded.clone(), stopped.clone()).map(|()| drop(when_policies_are_done)),
            );
        } else {
            loaded.cancel();
            drop(when_policies_are_done);
        }
        watching.spawn(async move {
            loaded.cancelled().await;
            match feeding.await {}
        });

        let fleet =
            ownership.clone().map(|ownership| Fleet::new(replica, ownership, save_every, stopping.clone()));
        let taking_part = async {
            if let Some(fleet) = fleet
                && stopping.run_until_cancelled(listed.cancelled()).await.is_some()
            {
                fleet.run(leases).await;
            }
        };
        let confined = move |run: Run| match &ownership {
            Some(ownership) => {
                let key = run.key().to_owned();
                Either::Left(ownership.confine(&key, reconcile(run)))
            }
            None => Either::Right(reconcile(run)),
        };
        let running = controller.run(confined, async {
            shutdown.await;
            stopping.cancel();
        });
        let panicked = async {
            while let Some(ended) = watching.join_next().await {
                ended?;
            }
            Ok::<_, tokio::task::JoinError>(())
        };
        let result = tokio::select! {
            (result, ()) = async { tokio::join!(running, taking_part) } => result,
            // A mapper or an observer panicked. To go on would be to go on blind.
            Err(error) = panicked => resume_unwind(error.into_panic()),
        };
        stopped.cancel();
        let _ = tokio::time::timeout(LAST_WRITE_TIMEOUT, policies_done.cancelled()).await;
        Ok(result?)
    }
}

async fn feed_shards<K: Object>(
    feed: Feed<K>,
    handle: Handle,
    ownership: Arc<Ownership>,
    listed: CancellationToken,
) -> Infallible {
    let synced = || {
        handle.synced();
        listed.cancel();
    };
    feed.run(move |event| ownership.send(event), synced).await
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
