//! The glue between the SDK's types and the component's imports and exports.

mod convert;
mod exports;
pub mod generated;
mod imports;

pub use exports::Component;
pub(crate) use imports::{Host, HostPool};
