//! How a run ended, as the queue and the log are told.

use std::any::Any;
use std::time::Duration;

use arcstr::ArcStr;
use tracing::Span;

use super::{Done, Failure};
use crate::model::{Instant, Outcome, Printable, Rounded, truncated};
use crate::queue::{Ending, Started};

/// Runs are logged under their own target, so that a filter can ask for the successful ones.
const RUNS: &str = "paceline::runs";
/// Each failing key keeps its error, so a longer one is cut.
const MOST_ERROR_BYTES: usize = 2048;

/// How the reconciler's future came to an end.
pub enum End {
    Returned(Result<Done, Failure>),
    Panicked(Box<dyn Any + Send>),
    TimedOut(Duration),
    Cancelled,
}

pub struct Finished {
    pub ending: Ending,
    pub panicked: bool,
    pub timed_out: bool,
    pub span: Span,
    /// When it ended, if its worker then had to wait. The wait must not make the run look slow.
    pub held_up_since: Option<Instant>,
}

/// Turns failures into text, with no allocation for one that reads as the last did.
#[derive(Default)]
pub struct ErrorTexts {
    buffer: String,
    last: ArcStr,
}

/// At the level of a failure, so that no filter shows one without its key.
#[inline]
pub fn span(controller: &str, started: &Started) -> Span {
    tracing::warn_span!(
        target: RUNS,
        "run",
        controller = %Printable(controller),
        key = ?started.key,
        why = %started.why.as_str(),
        cause = started.cause.map(tracing::field::display),
        failures = started.failures,
    )
}

impl End {
    /// `was_refused` says whether the run's last take from a quota was.
    #[inline]
    pub fn into_ending(self, was_refused: impl FnOnce() -> bool, texts: &mut ErrorTexts) -> Ending {
        let failure = match self {
            Self::Returned(Ok(Done { outcome, hint, gone })) => {
                return Ending { outcome, hint, error: None, gone };
            }
            Self::Returned(Err(_)) if was_refused() => return Outcome::Deferred.into(),
            Self::Returned(Err(failure)) => failure,
            Self::Panicked(panic) => {
                let message =
                    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Failure::new(format!("the reconciler panicked: {}", message.unwrap_or("no message")))
            }
            Self::TimedOut(after) => Failure::new(format!("timed out after {}", Rounded(after))),
            Self::Cancelled => return Outcome::Cancelled.into(),
        };
        Ending { outcome: failure.outcome, hint: failure.hint, error: Some(texts.of(&failure)), gone: false }
    }

    /// The end of a run that was cancelled and returned all the same. Blocking work that notices gives up with an
    /// error or a success that means nothing, but the other side's request to slow down stands.
    pub fn after_cancellation(self) -> Self {
        match self {
            Self::Returned(Err(ref failure)) if failure.outcome == Outcome::Throttled => self,
            Self::Returned(_) => Self::Cancelled,
            _ => self,
        }
    }
}

impl ErrorTexts {
    fn of(&mut self, failure: &Failure) -> ArcStr {
        self.buffer.clear();
        self.buffer.shrink_to(MOST_ERROR_BYTES);
        failure.describe(&mut self.buffer);
        let text = truncated(&self.buffer, MOST_ERROR_BYTES);
        if self.last != text {
            self.last = text.into();
        }
        self.last.clone()
    }
}

impl Finished {
    pub fn log(&self, took: Duration, timer: Option<Duration>) {
        let span = &self.span;
        let Ending { outcome, error, .. } = &self.ending;
        if *outcome == Outcome::Cancelled {
            return tracing::info!(target: RUNS, parent: span, "cancelled after {}", Rounded(took));
        }
        let next = std::fmt::from_fn(|out| match (timer, outcome) {
            (Some(delay), _) => write!(out, "; next run in {}", Rounded(delay)),
            (None, Outcome::Succeeded) => Ok(()),
            (None, Outcome::Deferred) => write!(out, "; in line for its quotas"),
            (None, _) => write!(out, "; no retry until an event"),
        });
        match error {
            Some(error) => {
                tracing::warn!(target: RUNS, parent: span, "{outcome}: {}{next}", Printable(error))
            }
            None => tracing::debug!(target: RUNS, parent: span, "{outcome} after {}{next}", Rounded(took)),
        }
    }
}
