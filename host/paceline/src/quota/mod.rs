//! Budgets for outgoing calls.

mod request;

pub use request::Quota;
