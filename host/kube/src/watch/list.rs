//! The list with which a watch begins, in pages or as a stream.

use std::time::Duration;

use kube::Resource;
use kube::api::{ListMeta, ListParams, VersionMatch, WatchEvent, WatchParams};
use kube::runtime::watcher::{self, Event, InitialListStrategy, ListSemantic};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::Instant;

use super::Watch;
use super::answer::Answer;
use crate::problem::Problem;

/// Longer than the minute after which the API server gives a list up by itself.
const MAX_LIST_TIMEOUT: Duration = Duration::from_secs(80);
const END_OF_LIST_ANNOTATION: &str = "k8s.io/initial-events-end";

#[derive(Deserialize)]
struct Page<K> {
    metadata: ListMeta,
    items: Option<Vec<K>>,
}

/// Lists the objects that `config` selects, at most `limit` to a page.
pub(crate) fn list_params(config: &watcher::Config, limit: Option<u32>) -> ListParams {
    ListParams {
        label_selector: config.label_selector.clone(),
        field_selector: config.field_selector.clone(),
        limit,
        ..ListParams::default()
    }
}

impl<K: Resource + DeserializeOwned> Watch<K> {
    /// Emits `Init` and each object, and gives the version to watch from.
    pub(super) async fn list(&mut self, emit: &mut impl FnMut(Event<K>)) -> Result<String, Problem> {
        emit(Event::Init);
        let listed = match self.config.initial_list_strategy {
            InitialListStrategy::ListWatch => self.list_in_pages(emit).await,
            InitialListStrategy::StreamingList => self.list_as_stream(emit).await,
        };
        if listed.as_ref().is_err_and(|problem| problem.is_timeout) {
            self.list_timeout = (self.list_timeout * 2).min(MAX_LIST_TIMEOUT);
        } else if listed.is_ok() {
            self.list_timeout = super::ANSWER_TIMEOUT;
        }
        // Only the expiry of a watch is routine. Lists that keep expiring midway leave the source blind.
        listed.map_err(|problem| Problem { is_expired: false, ..problem })
    }

    /// Fails as an expiry if the server is behind `held`. One that was restored from a backup accepts a watch from
    /// a version that it has yet to reach, and sends nothing until it gets there.
    pub(super) async fn check_version(&self, held: &str) -> Result<(), Problem> {
        let request = self.requests.list_metadata(&list_params(&self.config, Some(1)));
        let answer = match Answer::to(&self.client, "list", request, self.list_timeout).await {
            // A client that lists as a stream may have no permission for this, and its watch works all the same.
            Err(problem) if !problem.is_transient() => return Ok(()),
            answer => answer?,
        };
        let page: Page<IgnoredAny> = serde_json::from_slice(&answer.read_to_end(self.list_timeout).await?)
            .map_err(|error| Problem::unreadable("list", &error))?;
        let current = page.metadata.resource_version.unwrap_or_default();
        // The versions of an aggregated API need not be numbers, and then have no order.
        match (current.parse::<u128>(), held.parse()) {
            (Ok(current), Ok(held)) if current < held => {
                let reason = format!(
                    "the API server has gone back from version {held} to {current}, as after a restore; listing again"
                );
                Err(Problem { is_expired: true, ..Problem::other("resume the watch of", reason) })
            }
            _ => Ok(()),
        }
    }

    async fn list_in_pages(&mut self, emit: &mut impl FnMut(Event<K>)) -> Result<String, Problem> {
        let mut params = list_params(&self.config, self.config.page_size);
        if self.config.list_semantic == ListSemantic::Any {
            params = params.at("0").matching(VersionMatch::NotOlderThan);
        }
        loop {
            let request = if K::metadata_api() {
                self.requests.list_metadata(&params)
            } else {
                self.requests.list(&params)
            };
            let answer = Answer::to(&self.client, "list", request, self.list_timeout).await?;
            let bytes = answer.read_to_end(self.list_timeout).await?;
            let Page { metadata, items } =
                serde_json::from_slice(&bytes).map_err(|error| Problem::unreadable("list", &error))?;
            for object in items.into_iter().flatten() {
                emit(Event::InitApply(object));
            }
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = metadata.resource_version.filter(|version| !version.is_empty());
                return version.ok_or_else(|| Problem::other("list", "the answer has no resourceVersion"));
            }
        }
    }

    async fn list_as_stream(&mut self, emit: &mut impl FnMut(Event<K>)) -> Result<String, Problem> {
        let params = WatchParams { send_initial_events: true, ..self.watch_params() };
        let mut answer = self.open_watch(&params, "0", self.list_timeout).await?;
        while let Some(line) = answer.next_line(Instant::now(), self.list_timeout).await? {
            match serde_json::from_slice(&line).map_err(|error| Problem::unreadable("watch", &error))? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => emit(Event::InitApply(object)),
                WatchEvent::Bookmark(end)
                    if end.metadata.annotations.contains_key(END_OF_LIST_ANNOTATION) =>
                {
                    return Ok(end.metadata.resource_version);
                }
                WatchEvent::Bookmark(_) | WatchEvent::Deleted(_) => {}
                WatchEvent::Error(status) => return Err(Problem::new("watch", &kube::Error::Api(status))),
            }
        }
        Err(Problem::other("watch", "the watch was closed before it had listed every object"))
    }
}
