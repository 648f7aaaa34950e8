//! The admin endpoint, the operator's commands and the metrics, against running controllers.

mod access;
mod apply;
mod bad_input;
mod embedded;
#[allow(dead_code, reason = "the sandbox's suite uses the rest")]
#[path = "../sandbox/guests.rs"]
mod guests;
mod keys;
mod metrics;
mod process;
mod rig;
mod runbook;
mod trials;
