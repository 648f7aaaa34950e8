use std::error::Error as StdError;
use std::fmt::Debug;
use std::sync::Arc;

use kube::runtime::controller::Action;
use kube::runtime::finalizer::{Error, Event};
use kube::{Api, Resource};
use paceline::{Done, Outcome};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// kube's [`finalizer`](kube::runtime::finalizer()), for a reconciler that returns [`Done`].
///
/// The first run only adds the finalizer, and the `metadata` event that this causes brings the first
/// [`Event::Apply`]. The finalizer is removed when [`Event::Cleanup`] succeeds; after [`Done::waiting`]
/// it stays, and the clean-up runs again.
pub async fn finalizer<K, E, Reconciled>(
    api: &Api<K>,
    name: &str,
    object: Arc<K>,
    reconcile: impl FnOnce(Event<K>) -> Reconciled,
) -> Result<Done, Error<E>>
where
    K: Resource + Clone + DeserializeOwned + Serialize + Debug,
    E: StdError + 'static,
    Reconciled: Future<Output = Result<Done, E>>,
{
    let mut done = Done::ok();
    let result = kube::runtime::finalizer(api, name, object, |event| async {
        done = reconcile(event).await.map_err(Unfinished::Failed)?;
        if done.outcome() == Outcome::Waiting { Err(Unfinished::Waiting) } else { Ok(Action::await_change()) }
    })
    .await;
    match result {
        Ok(_) | Err(Error::ApplyFailed(Unfinished::Waiting) | Error::CleanupFailed(Unfinished::Waiting)) => {
            Ok(done)
        }
        Err(Error::ApplyFailed(Unfinished::Failed(error))) => Err(Error::ApplyFailed(error)),
        Err(Error::CleanupFailed(Unfinished::Failed(error))) => Err(Error::CleanupFailed(error)),
        Err(Error::AddFinalizer(error)) => Err(Error::AddFinalizer(error)),
        Err(Error::RemoveFinalizer(error)) => Err(Error::RemoveFinalizer(error)),
        Err(Error::UnnamedObject) => Err(Error::UnnamedObject),
        Err(Error::InvalidFinalizer) => Err(Error::InvalidFinalizer),
    }
}

/// Only an error makes kube's helper keep the finalizer.
#[derive(Debug, thiserror::Error)]
enum Unfinished<E> {
    #[error("waiting")]
    Waiting,
    #[error(transparent)]
    Failed(E),
}
