//! Policies, and the sandbox that they run in.
//!
//! A [`Policy`] is a WebAssembly component and its settings. It sees only the decision in hand: no files,
//! network or environment. [`Limits`] bounds what one decision may cost. A policy that oversteps them,
//! traps or answers nonsense stops nothing: a native fallback decides while its instance is replaced.

// From the outside in:
//   chain, guest   what the rest of the library calls: decisions, with faults contained
//   recipe, blank  instantiating, configuring and probing
//   instance       one Store: typed calls and validated answers
//   frame, context, wasi, memos, log   what a guest can reach during a call
//   code, cost, compile, link   measuring, compiling, and checking imports and exports
mod bindings;
mod blank;
mod chain;
mod code;
mod compile;
mod context;
mod cost;
mod error;
mod fault;
mod frame;
mod guest;
mod host;
mod info;
mod instance;
mod limits;
mod link;
mod log;
mod memos;
mod pool;
mod recipe;
mod slot;
mod source;
mod standard;
mod wasi;

pub use error::{PolicyError, PolicyErrorKind};
pub use info::Info;
pub use limits::Limits;
pub use slot::{Slot, UnknownSlot};
pub use source::Policy;

#[allow(unused_imports, reason = "which of these are used depends on the features")]
pub(crate) use shared::*;

mod shared {
    pub use super::chain::Chain;
    pub use super::fault::Fault;
    pub use super::guest::{Guest, GuestStats};
    pub use super::host::{Host, Wall};
    pub use super::memos::{MEMO_PARTS, Memo, SavedMemos, ScopedMemos};
    pub use super::pool::{Load, MemberInfo, PoolView};
}

/// What paceline's own crates share. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use super::shared::*;
    pub use super::standard::standard_names;
}
