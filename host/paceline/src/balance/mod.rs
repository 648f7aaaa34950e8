//! Pools of endpoints, balanced by a policy.

mod health;

pub use health::Health;
