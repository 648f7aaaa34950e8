//! What a run does: take its tokens, then start the command or send the POST.

use std::sync::Arc;

use paceline::quota::Quota;
use paceline::{Cause, Done, Failure, Run};

use super::command::Command;
use super::http::Http;
use crate::console::Stream;

pub enum Action {
    Command(Command),
    Http(Http),
}

#[derive(Clone)]
pub struct Reconciler {
    action: Arc<Action>,
    quotas: Arc<[String]>,
}

impl Reconciler {
    pub fn new(action: Action, mut quotas: Vec<String>) -> Self {
        quotas.sort();
        quotas.dedup();
        Self { action: Arc::new(action), quotas: quotas.into() }
    }

    /// One run. A command gets `input` on its standard input. `gone` says that the object no longer exists.
    pub async fn reconcile(self, run: Run, input: Option<Vec<u8>>, gone: bool) -> Result<Done, Failure> {
        // Each run adds to the log, which must not outgrow a slow reader.
        Stream::Errors.wait_for_room().await;
        Stream::Output.wait_for_room().await;
        if !self.quotas.is_empty() {
            // A permit that nobody reports hears how the run went.
            let _permit = run.take(self.quotas.iter().map(Quota::named))?;
        }
        match &*self.action {
            Action::Command(command) => command.reconcile(run, input, gone).await,
            Action::Http(http) => http.reconcile(run, input, gone).await,
        }
    }
}

/// The cause of the event that a run serves, or `timer` for a retry or a requeue.
pub fn cause_name(run: &Run) -> &'static str {
    run.cause().map_or("timer", Cause::as_str)
}
