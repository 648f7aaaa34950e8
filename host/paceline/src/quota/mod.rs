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
//! - Those who wait are served as the queue serves keys: by priority, then groups in turn, then the oldest. One
//!   that cannot be served holds up no other subject.
//! - A grant that waits for its caller is set aside, and charged when it is used. So however late the
//!   caller comes, the calls keep to the policy.
//! - What was granted lately is charged to whatever policy or store comes next, so no change refills a quota.

mod account;
mod book;
mod error;
mod history;
mod judge;
#[cfg(feature = "tower")]
mod layer;
mod ledger;
mod line;
mod live;
mod order;
mod out;
mod permit;
mod quotas;
mod replay;
mod request;
mod rules;
mod saved;
mod shadow;
mod status;
mod store;
mod usage;

pub(crate) use account::Account;
pub use error::TakeError;
pub(crate) use history::Granted;
#[cfg(feature = "tower")]
pub use layer::{QuotaLayer, QuotaService, RequestError};
pub(crate) use ledger::{Rank, Source};
pub use permit::Permit;
pub use quotas::Quotas;
pub use request::Quota;
pub(crate) use saved::SavedQuotas;
pub use status::{QuotaStatus, StoreStatus};

/// Quotas with no I/O and no clock. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use super::ledger::{AccountId, Caller, Holdup, Ledger, Pass, Rank, Report};
    pub use super::rules::Prepared;
    pub use super::saved::SavedQuotas;
}
