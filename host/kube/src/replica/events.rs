//! What a replica tells the operator through Kubernetes Events.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use paceline::internals::truncated;

use super::{REQUEST_TIMEOUT, Replica};
use crate::problem::call;

const MAX_NOTE_BYTES: usize = 1024;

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
        match call("create", REQUEST_TIMEOUT, recorder.publish(&event, about)).await {
            Ok(()) => self.event_problems.lock().succeeded(),
            Err(problem) => self.event_problems.lock().report(&problem),
        }
    }
}
