//! Budgets for outgoing calls.
//!
//! A policy file names each quota and gives it a policy. A caller takes from one or several, gets a
//! [`Permit`], makes its call, and reports how it went.
//!
//! ```no_run
//! # use paceline::{Outcome, config::Config, quota::{Quota, Quotas}};
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let quotas = Quotas::shared();
//! quotas.apply(&Config::load("paceline.toml")?)?;
//!
//! let permit = quotas.wait_for(Quota::named("orders").subject("account-1")).await?;
//! // The call goes here.
//! permit.report(Outcome::Succeeded, None);
//! # Ok(()) }
//! ```
//!
//! - A take is charged to all of its quotas, or to none.
//! - Those who wait are served oldest first, and one that cannot be served holds up no other subject.
//! - A grant that waits for its caller is set aside, and charged when it is used. So however late the
//!   caller comes, the calls keep to the policy.

mod account;
mod book;
mod error;
mod judge;
#[cfg(feature = "tower")]
mod layer;
mod ledger;
mod line;
mod live;
mod out;
mod permit;
mod quotas;
mod request;
mod rules;
mod shadow;
mod status;
mod store;

pub(crate) use account::Account;
pub use error::TakeError;
#[cfg(feature = "tower")]
pub use layer::{QuotaLayer, QuotaService, RequestError};
pub use permit::Permit;
pub use quotas::Quotas;
pub use request::Quota;
pub use status::{QuotaStatus, StoreStatus};

/// Quotas with no I/O and no clock. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use super::ledger::{AccountId, Caller, Holdup, Ledger, Pass, Report};
    pub use super::rules::Prepared;
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Grant;
