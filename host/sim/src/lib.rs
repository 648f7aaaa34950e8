//! paceline's queue and sandbox on a virtual clock.
//!
//! A [`Scenario`] is a policy file with events, a scripted reconciler and expectations. It runs the same
//! engine and the same WebAssembly policies as a live controller, so a test of hours of pacing takes
//! milliseconds, and gives the same result each time.
//!
//! ```
//! let scenario = paceline_sim::Scenario::parse(r#"
//!     duration = "1m"
//!     backoff = { policy = "exponential", settings = { base = "10s", jitter = 0 } }
//!     events = [{ key = "shop/web", cause = "created", at = "0s" }]
//!     reconciler = [{ outcome = "failed" }]
//!     expect = [{ starts = ["0s", "10s", "30s"] }]
//! "#)?;
//! let report = scenario.run()?;
//! assert!(report.passed(), "{report}");
//! # Ok::<(), paceline_sim::Error>(())
//! ```

#![cfg_attr(
    not(feature = "internals"),
    allow(dead_code, unused_imports, reason = "some items serve only the command")
)]

mod driver;
mod error;
mod replay;
mod run;
mod scenario;
mod tally;
mod view;

pub use error::Error;
pub use paceline::{Cause, Outcome};
pub use run::Run;
pub use scenario::{Report, Scenario};

/// What the `paceline` command needs. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::replay::{Comparison, Contender, Options, Recording};
    pub use crate::view::json::write_run;
}
