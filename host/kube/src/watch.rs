use std::fmt::Debug;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::problem::{Problem, describe};
use crate::retry::Retry;

/// A watch that reconnects says nothing until an object changes, so this long without an error counts
/// as a recovery. It is longer than the client's timeout for connecting.
const QUIET: Duration = Duration::from_secs(60);
const EXPIRED: u16 = 410;

/// kube's watcher, with its errors reported and retried.
///
/// kube's own `default_backoff` starts again at every `Init`, which precedes every failed list.
pub(crate) struct Watch<K> {
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    retry: Retry,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watch<K> {
    pub fn new(api: Api<K>, config: watcher::Config) -> Self {
        Self { retry: Retry::new(describe(&api)), events: watcher::watcher(api, config).boxed() }
    }

    pub async fn next(&mut self) -> Event<K> {
        loop {
            let Ok(next) = tokio::time::timeout(QUIET, self.events.next()).await else {
                self.retry.succeeded();
                continue;
            };
            match next.expect("a watcher never ends").map_err(Problem::from) {
                Ok(event @ (Event::Init | Event::InitApply(_))) => return event,
                Ok(event) => {
                    self.retry.succeeded();
                    return event;
                }
                // Routine: the watcher lists again.
                Err(problem) if problem.code == Some(EXPIRED) => self.retry.back_off().await,
                Err(problem) => self.retry.failed(&problem).await,
            }
        }
    }
}
