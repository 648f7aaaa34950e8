//! The ways in which a decision can fail.

use wasmtime::Trap;

use super::limits::{KIB, Limits, MIB, STACK_BYTES};
use super::log::shown;

/// Why a guest gave no usable answer. It has been logged and counted; the caller applies its fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Fault {
    /// A panic, or any trap that is not listed below.
    #[error("the policy trapped")]
    Trap,
    /// An endless loop, or too much work.
    #[error("the policy ran out of fuel")]
    Fuel,
    /// Deep recursion.
    #[error("the policy overflowed its stack")]
    Stack,
    /// Too much memory, or too large a table.
    #[error("the policy grew too large")]
    Growth,
    /// Too many import calls, or too many bytes at once.
    #[error("the policy asked too much of the host")]
    Flood,
    /// A WASI function that the sandbox does not grant.
    #[error("the policy reached outside the sandbox")]
    Forbidden,
    /// A memo is too large, or there is no room for it.
    #[error("the policy's memos are too large")]
    Memos,
    /// An answer that the WIT rules out.
    #[error("the policy gave an invalid answer")]
    Answer,
    /// The guest was not asked, since this key made it trap a while ago.
    #[error("the policy trapped on this key a while ago")]
    Quarantined,
    /// The guest was not asked, since it has no usable instance.
    #[error("the policy is being restarted")]
    Rebuilding,
}

/// A fault, with words for the operator. Imports raise it to trap the guest.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub(super) struct Mishap {
    pub fault: Fault,
    /// Completes "the policy …".
    pub what: String,
}

impl Fault {
    /// Any outside text in `what` must have been through [`shown`].
    #[cold]
    pub(super) fn because(self, what: impl Into<String>) -> Mishap {
        Mishap { fault: self, what: what.into() }
    }
}

impl Mishap {
    /// Explains an error from a call. `fuel` names the setting that paid for it, and its value.
    #[cold]
    pub fn from_trap(error: wasmtime::Error, fuel: (&str, u64), limits: &Limits) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(mishap) => return mishap,
            Err(error) => error,
        };
        let cause = error.root_cause().to_string();
        match error.downcast_ref::<Trap>() {
            Some(Trap::OutOfFuel) => Fault::Fuel.because(format!(
                "ran out of fuel: it loops, or needs more than [sandbox] {} = {}",
                fuel.0, fuel.1
            )),
            Some(Trap::Interrupt) => {
                Fault::Fuel.because("ran out of time: it loops, or its parts pass too much text")
            }
            Some(Trap::StackOverflow) => {
                Fault::Stack.because(format!("overflowed its stack of {} KiB", STACK_BYTES / KIB))
            }
            Some(Trap::UnreachableCodeReached) => Fault::Trap.because("panicked"),
            // wasmtime keeps the type of this error to itself.
            None if cause.contains("too much data is being copied") => Fault::Flood
                .because(format!("handed the host more than {} MiB at once", limits.transfer_bytes() / MIB)),
            _ => Fault::Trap.because(format!("trapped: {}", shown(&cause))),
        }
    }
}
