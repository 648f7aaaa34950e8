//! Write a paceline policy: a struct of settings, one trait and one macro.
//!
//! ```
//! use paceline_policy::{Backoff, Context, Finished, Span, Timer, export};
//! use schemars::JsonSchema;
//! use serde::Deserialize;
//!
//! #[derive(Deserialize, JsonSchema)]
//! struct Linear {
//!     /// Added to the delay by each failure.
//!     step: Span,
//! }
//!
//! impl Backoff for Linear {
//!     fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer> {
//!         if run.succeeded() {
//!             return run.hint().map(Timer::after);
//!         }
//!         Some(Timer::after(cx.jitter(self.step * run.failures(), 0.1)))
//!     }
//! }
//!
//! export!(Linear: backoff);
//! ```
//!
//! | slot | trait | question |
//! | --- | --- | --- |
//! | `dedup` | [`Dedup`] | Does this event need a run, and when? |
//! | `limit`, `quota` | [`Limit`], and optionally [`Feedback`] | May this run start, or this call go out? |
//! | `backoff` | [`Backoff`] | A run ended: when is the next one? |
//! | `balance` | [`Balance`] | Which endpoint gets this call? |
//!
//! The struct's fields are the policy's [`Settings`]. The host may replace an instance at any time, so what
//! must last goes in a [`Memo`]. The `testing` module runs a policy under plain `cargo test`.

mod backoff;
mod balance;
#[cfg(target_family = "wasm")]
mod bindings;
mod context;
mod dedup;
mod export;
mod limit;
mod memo;
mod record;
mod schema;
mod settings;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod time;
mod types;

pub use backoff::{Backoff, Timer};
pub use balance::{Balance, Excluded, Load, Member, Pool, Request};
pub use context::{Context, GroupUse, Level, Trigger};
pub use dedup::{Dedup, Event, Plan, Urgency};
pub use limit::{Admission, Feedback, Limit, Pause, Start};
pub use memo::{Memo, Word};
pub use settings::Settings;
pub use time::{Instant, Span};
pub use types::{Cause, Finished, Outcome, Priority, Scope, Slot};

/// What [`export!`] expands to. No part of the API.
#[doc(hidden)]
pub mod __private {
    #[cfg(target_family = "wasm")]
    pub use crate::bindings::{Component, generated};
    pub use crate::schema::schema;
}
