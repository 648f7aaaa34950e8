//! The instance that takes over after a trap.

use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, JoinHandle};

use crate::policy::instance::Instance;
use crate::policy::recipe::Recipe;

/// An instance, or why there is none.
type Built = Result<Box<Instance>, String>;

pub(super) enum Spare {
    Built(Built),
    Building(JoinHandle<Built>),
}

impl Spare {
    /// Starts on a new instance. Freeing the `worn` one can take milliseconds, so that moves off the lock too.
    pub fn order(recipe: &Arc<Recipe>, worn: Option<Box<Instance>>) -> Self {
        let (inline, recipe) = (recipe.host.rebuild_inline, recipe.clone());
        let build = move || {
            drop(worn);
            recipe.build().map(Box::new).map_err(|refusal| refusal.reason)
        };
        if inline {
            return Self::Built(build());
        }
        match thread::Builder::new().name("paceline-rebuild".into()).spawn(build) {
            Ok(thread) => Self::Building(thread),
            Err(error) => Self::Built(Err(format!("cannot start a thread: {error}"))),
        }
    }

    /// Takes the result if it is there, after which the caller orders the next. Never waits.
    pub fn take(&mut self) -> Poll<Built> {
        if matches!(self, Self::Building(thread) if !thread.is_finished()) {
            return Poll::Pending;
        }
        Poll::Ready(match std::mem::replace(self, Self::Built(Err(String::new()))) {
            Self::Built(built) => built,
            Self::Building(thread) => thread.join().unwrap_or_else(|_| Err("its thread panicked".into())),
        })
    }
}
