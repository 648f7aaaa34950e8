//! What a policy may use.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;

/// Native stack for a guest's calls.
pub(super) const STACK_BYTES: usize = 256 * KIB;
/// Fuel does not pay for the page faults of new memory, so one decision gets only this much of it.
pub(super) const GROWTH_PER_DECISION: usize = 4 * MIB;
/// Over all of an instance's tables.
pub(super) const TABLE_ELEMENTS: usize = 100_000;
/// An import counts as one more call for each so many bytes that it moves.
pub(super) const BYTES_PER_IMPORT_CALL: usize = 256;
/// How many times `import_calls` a call off the lock may make.
pub(super) const SETUP_IMPORT_FACTOR: u64 = 100;
/// The step of the clock that bounds a call into a composed component.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// How many ticks a call with this much fuel may last: a second, and far longer than the fuel itself would.
pub(super) const fn ticks_for(fuel: u64) -> u64 {
    10 + fuel / 10_000_000
}

/// What a policy may use: the policy file's `[sandbox]` table. Each policy has these to itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// For one decision. A unit is about one WebAssembly instruction, or one byte copied.
    pub fuel: NonZeroU64,
    /// For each of instantiation, `describe`, `configure` and `set-members`, which hold no lock.
    pub setup_fuel: NonZeroU64,
    /// The memory of one instance, in MiB.
    pub memory_mib: NonZeroU32,
    /// Calls to the host in one decision. A call counts once more for each 256 bytes that it moves.
    pub import_calls: NonZeroU32,
    /// How many memos a policy may keep.
    pub memos: NonZeroU32,
    /// The size of one memo, in KiB.
    pub memo_kib: NonZeroU32,
    /// The size of all memos together, in MiB, not counting the first 32 bytes of each.
    pub all_memos_mib: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        const {
            Self {
                fuel: NonZeroU64::new(5_000_000).unwrap(),
                setup_fuel: NonZeroU64::new(4_000_000_000).unwrap(),
                memory_mib: NonZeroU32::new(128).unwrap(),
                import_calls: NonZeroU32::new(20_000).unwrap(),
                memos: NonZeroU32::new(25_000_000).unwrap(),
                memo_kib: NonZeroU32::new(256).unwrap(),
                all_memos_mib: NonZeroU32::new(256).unwrap(),
            }
        }
    }
}

impl Limits {
    pub(super) fn memory_bytes(&self) -> usize {
        (self.memory_mib.get() as usize).saturating_mul(MIB)
    }

    pub(super) fn memo_bytes(&self) -> usize {
        (self.memo_kib.get() as usize).saturating_mul(KIB)
    }

    pub(super) fn all_memo_bytes(&self) -> usize {
        (self.all_memos_mib.get() as usize).saturating_mul(MIB)
    }

    /// The most that a guest may hand over at once, as an answer or as an import's arguments.
    pub(super) fn transfer_bytes(&self) -> usize {
        self.memo_bytes().max(MIB)
    }
}
