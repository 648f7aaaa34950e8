//! Pools of endpoints, whose members and policy change while calls go on.
//!
//! A policy chooses among the members. The host decides which of them it may choose, whatever it does:
//!
//! - A member that is marked down, or that this call has tried, is never picked.
//! - An update or a swap takes effect whole, between two picks, or returns an error and changes nothing.
//! - Load, health and the place in the rotation belong to a member's name, and last as long as it stays.
//! - When the policy faults, a round robin serves the call.
//!
//! ```
//! use paceline::Outcome;
//! use paceline::balance::{Member, Pool};
//!
//! let pool = Pool::builder("api").build()?;
//! pool.update([Member::new("192.0.2.1:80").with_weight(2), Member::new("192.0.2.2:80")])?;
//!
//! let pick = pool.pick()?;
//! println!("calling {}", pick.member().address());
//! pick.finish(Outcome::Succeeded);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod affinity;
mod availability;
mod balancer;
mod builder;
mod call;
mod change;
mod diversions;
mod error;
mod health;
mod latency;
mod member;
#[cfg(feature = "internals")]
mod offline;
mod pick;
mod pool;
mod registry;
mod roster;
mod seats;
#[cfg(feature = "tower")]
pub mod service;
mod shadow;
mod standing;
mod status;

pub use builder::PoolBuilder;
pub use call::Call;
pub use error::{PickError, SetupError, UpdateError};
pub use health::Health;
pub use member::{Member, MemberState};
pub use pick::Pick;
pub use pool::Pool;
#[cfg(feature = "admin")]
pub(crate) use registry::pools;
pub use status::{MemberStatus, PoolStatus};

/// A pool's logic with no lock, no I/O and no clock. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use super::balancer::{Balancer, Ticket};
}
