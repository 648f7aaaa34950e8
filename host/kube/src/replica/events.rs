//! What a replica tells the operator through Kubernetes Events.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use paceline::internals::truncated;
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

use super::{REQUEST_TIMEOUT, Replica};
use crate::problem::call;
use crate::retry::Retry;

const MAX_NOTE_BYTES: usize = 1024;
const MAX_WAITING: usize = 64;
const MAX_ATTEMPTS: u32 = 5;
/// How long the work that an Event reports waits for it, so that a shutdown right after does not lose it.
const WAIT: Duration = Duration::from_secs(1);

/// Publishes Events in order and in the background, so that trouble with them holds nothing up.
pub(super) struct Publisher(mpsc::Sender<Waiting>);

struct Waiting {
    recorder: Recorder,
    event: Event,
    about: ObjectReference,
    /// Dropped when the Event has been published or given up.
    _done: oneshot::Sender<()>,
}

impl Publisher {
    pub fn start(namespace: &str) -> Self {
        let (sender, mut queue) = mpsc::channel::<Waiting>(MAX_WAITING);
        let mut retry = Retry::new(format!("events.events.k8s.io in namespace {namespace}"));
        tokio::spawn(async move {
            while let Some(waiting) = queue.recv().await {
                publish(&waiting, &mut retry).await;
            }
        });
        Self(sender)
    }
}

async fn publish(Waiting { recorder, event, about, .. }: &Waiting, retry: &mut Retry) {
    for _ in 0..MAX_ATTEMPTS {
        match call("create", REQUEST_TIMEOUT, recorder.publish(event, about)).await {
            Ok(()) => return retry.succeeded(),
            Err(problem) if problem.is_transient() => retry.failed(&problem).await,
            Err(problem) => return retry.report(&problem),
        }
    }
}

impl Replica {
    /// Publishes a Kubernetes Event. A failure is only logged.
    pub async fn announce(
        &self,
        about: &ObjectReference,
        type_: EventType,
        action: &str,
        reason: &str,
        note: &str,
    ) {
        let note = format!("{}: {note}", self.identity);
        let note = Some(truncated(&note, MAX_NOTE_BYTES).into());
        let event = Event { type_, reason: reason.into(), note, action: action.into(), secondary: None };
        let reporter =
            Reporter { controller: self.controller.clone(), instance: Some(self.identity.clone()) };
        // A recorder folds events that differ only in their note into the first, so each gets its own.
        let recorder = Recorder::new(self.client.clone(), reporter);
        let (_done, done) = oneshot::channel();
        if self.events.0.try_send(Waiting { recorder, event, about: about.clone(), _done }).is_err() {
            debug!("dropping the Event {reason}, since {MAX_WAITING} others are waiting");
        }
        let _ = tokio::time::timeout(WAIT, done).await;
    }
}
