//! Lists a resource and follows its changes, through any trouble with the API server.
//!
//! kube's watcher has no limit on a list, waits five minutes for a silent watch, reopens a closed one without
//! a pause, and does not list again after an HTTP 410. This one gives the same events.
//!
//! A quiet watch and a dead connection look alike, so each watch asks the server to end it soon. An event, or
//! an end that comes on time, shows that it works. After any trouble the next watch is shorter still, so that
//! a recovery shows quickly. The server may also have been restored from a backup meanwhile, so its version is checked.

mod answer;
mod list;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::HeaderValue;
use http::header::ACCEPT_ENCODING;
use kube::api::{WatchEvent, WatchParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use paceline::throttling::Throttling;
use paceline::{Handle, SourceHealth};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use crate::client::without_retries;
use crate::problem::{Problem, describe};
use crate::retry::Retry;
use answer::Answer;
pub(crate) use list::list_params;

/// With `GRACE`, short enough that a dead connection is replaced before the controller turns unready.
const WATCH_SECONDS: u32 = 15;
const PROBE_SECONDS: u32 = 3;
/// How long after its end was due a watch counts as silent.
const GRACE: Duration = Duration::from_secs(5);
/// For the start of an answer. The API server may keep a request in its queue for 15 s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const MIN_WATCH_GAP: Duration = Duration::from_secs(1);
const MAX_DEAD_CONNECTIONS: usize = 64;
const CONNECTION_CHECK_GAP: Duration = Duration::from_millis(50);

pub(crate) struct Watch<K> {
    client: Client,
    requests: kube::core::Request,
    config: watcher::Config,
    retry: Retry,
    health: Option<SourceHealth>,
    /// When the view of the cluster was last known to be current.
    current_at: Instant,
    /// Whether a watch has shown that it works since the last trouble.
    is_trusted: bool,
    /// Whether there has been trouble since the server was known to have reached the watch's version.
    needs_version_check: bool,
    /// Whether the pool has been cleared since a watch last worked.
    has_cleared_pool: bool,
    next_watch_at: Instant,
    /// How long a list may pause. It grows when a list times out, so that a slow one gets through.
    list_timeout: Duration,
    kind: std::marker::PhantomData<fn() -> K>,
}

impl<K: Resource + DeserializeOwned> Watch<K> {
    /// It must be called within a tokio runtime. `controller` hears when the watch is blind.
    pub fn new(
        api: Api<K>,
        config: watcher::Config,
        throttling: &Throttling,
        controller: Option<&Handle>,
    ) -> Self {
        let selectors = [&config.label_selector, &config.field_selector].into_iter().flatten();
        let name = selectors.fold(describe(&api), |name, selector| format!("{name} with {selector}"));
        Self {
            health: controller.map(|controller| controller.source(&name)),
            retry: Retry::new(name),
            requests: kube::core::Request::new(api.resource_url()),
            client: without_retries(api.into_client(), throttling.clone()),
            config,
            current_at: Instant::now(),
            is_trusted: true,
            needs_version_check: false,
            has_cleared_pool: false,
            next_watch_at: Instant::now(),
            list_timeout: ANSWER_TIMEOUT,
            kind: std::marker::PhantomData,
        }
    }

    /// Gives each event to `emit`. A list that fails midway starts again with another `Init`.
    pub async fn run(mut self, mut emit: impl FnMut(Event<K>)) -> Infallible {
        let mut version = None;
        loop {
            let result = match &mut version {
                Some(version) => self.watch(version, &mut emit).await,
                None => self.list(&mut emit).await.map(|listed| {
                    version = Some(listed);
                    self.needs_version_check = false;
                    // The backoff goes on, in case each list is followed by a watch that has expired.
                    self.note_current();
                    emit(Event::InitDone);
                }),
            };
            if let Err(problem) = result {
                version.take_if(|_| problem.is_expired);
                self.recover(problem).await;
            }
        }
    }

    /// Follows one watch to its end, and keeps `version` at the last change that it gave.
    async fn watch(&mut self, version: &mut String, emit: &mut impl FnMut(Event<K>)) -> Result<(), Problem> {
        sleep_until(self.next_watch_at).await;
        let sent = Instant::now();
        self.next_watch_at = sent + MIN_WATCH_GAP;
        let longest = if self.is_trusted { WATCH_SECONDS } else { PROBE_SECONDS };
        let seconds = self.config.timeout.filter(|&seconds| seconds > 0).unwrap_or(longest).min(longest);
        let params = WatchParams { timeout: Some(seconds), ..self.watch_params() };
        let mut answer = self.open_watch(&params, version, ANSWER_TIMEOUT).await?;

        let length = Duration::from_secs(seconds.into());
        let end_due = Instant::now() + length;
        if self.needs_version_check {
            self.check_version(version).await?;
            self.needs_version_check = false;
        }
        let early_end = loop {
            let line = match answer.next_line(end_due, GRACE).await {
                Ok(Some(line)) => line,
                // The server's clock may run a little faster than this one.
                Ok(None) if sent.elapsed() >= length.mul_f64(0.9) => {
                    self.note_working();
                    return Ok(());
                }
                Ok(None) => break Problem::other("watch", "the watch was closed early"),
                Err(problem) if problem.is_timeout => return Err(problem),
                Err(problem) => break problem,
            };
            match serde_json::from_slice(&line) {
                Ok(event) => {
                    take_event(event, version, emit)?;
                    self.note_working();
                }
                // One object that does not fit the type must not hide the changes to the others.
                Err(error) => self.retry.report(&Problem::unreadable("watch", &error)),
            }
        };
        if !self.is_trusted {
            return Err(early_end);
        }
        // Servers restart and load balancers close connections, so only a second failure is news.
        self.distrust();
        self.current_at = Instant::now();
        Ok(())
    }

    fn watch_params(&self) -> WatchParams {
        WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            bookmarks: self.config.bookmarks,
            ..WatchParams::default()
        }
    }

    async fn open_watch(
        &mut self,
        params: &WatchParams,
        version: &str,
        limit: Duration,
    ) -> Result<Answer, Problem> {
        let request = if K::metadata_api() {
            self.requests.watch_metadata(params, version)
        } else {
            self.requests.watch(params, version)
        };
        let request = request.map(|mut request| {
            // kube's decompression stops after the first event of a compressed watch.
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            request
        });
        Answer::to(&self.client, "watch", request, limit).await
    }

    fn distrust(&mut self) {
        self.is_trusted = false;
        self.needs_version_check = true;
    }

    fn note_current(&mut self) {
        self.current_at = Instant::now();
        if let Some(health) = self.health.as_ref().filter(|_| !self.is_trusted) {
            health.working();
        }
    }

    fn note_working(&mut self) {
        self.note_current();
        self.is_trusted = true;
        self.has_cleared_pool = false;
        self.retry.succeeded();
    }

    async fn recover(&mut self, problem: Problem) {
        self.retry.report(&problem);
        if problem.is_expired {
            // The server answers, so the source is blind only if the list that follows fails.
            if self.is_trusted {
                self.current_at = Instant::now();
            }
        } else if let Some(health) = &self.health {
            health.failing(self.current_at.elapsed(), format!("cannot {}: {}", problem.verb, problem.reason));
        }
        self.distrust();
        if problem.is_timeout && !self.has_cleared_pool {
            self.has_cleared_pool = true;
            clear_dead_connections(&self.client).await;
        }
        self.retry.back_off().await;
    }
}

fn take_event<K: Resource>(
    event: WatchEvent<K>,
    version: &mut String,
    emit: &mut impl FnMut(Event<K>),
) -> Result<(), Problem> {
    let (reached, event) = match event {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
            (object.resource_version(), Some(Event::Apply(object)))
        }
        WatchEvent::Deleted(object) => (object.resource_version(), Some(Event::Delete(object))),
        WatchEvent::Bookmark(bookmark) => (Some(bookmark.metadata.resource_version), None),
        WatchEvent::Error(status) => return Err(Problem::new("watch", &kube::Error::Api(status))),
    };
    if let Some(reached) = reached.filter(|reached| !reached.is_empty()) {
        *version = reached;
    }
    if let Some(event) = event {
        emit(event);
    }
    Ok(())
}

/// Uses up the idle connections of the client's pool until one answers.
///
/// What silenced one connection has often silenced the idle ones too, and each would cost a request its whole
/// timeout. A client's pool cannot be emptied, but a request that is dropped closes its connection.
async fn clear_dead_connections(client: &Client) {
    let mut checks = FuturesUnordered::new();
    for _ in 0..MAX_DEAD_CONNECTIONS {
        checks.push(client.apiserver_version());
        if timeout(CONNECTION_CHECK_GAP, checks.next()).await.is_ok() {
            return;
        }
    }
}
