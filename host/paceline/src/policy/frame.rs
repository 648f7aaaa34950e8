//! The data of a Store: the call in hand, and what it has used so far.

use std::time::Duration;

use arcstr::ArcStr;
use fastrand::Rng;
use wasmtime::ResourceLimiter;

use super::bindings::context::GroupUse;
use super::fault::{Fault, Mishap};
use super::host::Host;
use super::limits::{BYTES_PER_IMPORT_CALL, GROWTH_PER_DECISION, MIB, SETUP_IMPORT_FACTOR, TABLE_ELEMENTS};
use super::log::Said;
use super::memos::{Draft, Memos};
use super::pool::PoolView;
use crate::model::{About, Instant, KeyState, Labels};

pub(super) struct Frame {
    pub host: Host,
    /// The key, the group and the time, with the memos written so far.
    pub draft: Draft,
    pub labels: Labels,
    pub error: Option<ArcStr>,
    pub key_state: KeyState,
    pub requests: Requests,
    /// What it declared in `configure`.
    pub group_use: Option<GroupUse>,
    pub pool: PoolView,
    pub said: Said,
    /// These two pass from a trapped instance to the next.
    pub memos: Memos,
    pub random: Rng,
    /// WASI has a generator of its own, so that seeding a hash map does not shift a policy's jitter.
    pub wasi_random: Rng,
    pub memory_bytes: usize,
    table_elements: usize,
    imports_left: u64,
    growth_left: usize,
}

/// What a policy has added to its answer through `context`, in the decision in hand.
#[derive(Default)]
pub(super) struct Requests {
    pub hastens: bool,
    pub gives_up: bool,
    pub earliest: Option<Duration>,
    pub advances: u32,
}

impl Frame {
    pub fn new(host: &Host) -> Self {
        let mut random = Rng::with_seed(host.seed);
        Self {
            host: host.clone(),
            draft: Draft::default(),
            labels: Labels::default(),
            error: None,
            key_state: KeyState::default(),
            requests: Requests::default(),
            group_use: None,
            pool: PoolView::default(),
            said: Said::default(),
            memos: Memos::new(&host.limits),
            wasi_random: random.fork(),
            random,
            memory_bytes: 0,
            table_elements: 0,
            imports_left: 0,
            growth_left: 0,
        }
    }

    /// Readies it for a decision, which is about no key for a balancer.
    #[inline]
    pub fn begin_decision(&mut self, about: Option<About<'_>>, now: Instant) {
        self.draft.begin(about, now);
        self.labels.clone_from(about.map_or(Labels::NONE, |about| about.labels));
        // Keys often share one text, and counting its owners costs more than comparing.
        let error = about.and_then(|about| about.error);
        if self.error.as_ref() != error {
            self.error = error.cloned();
        }
        self.key_state = about.map(|about| about.state).unwrap_or_default();
        self.requests = Requests::default();
        self.imports_left = self.host.limits.import_calls.get().into();
        self.growth_left = GROWTH_PER_DECISION;
    }

    pub fn begin_setup(&mut self) {
        self.begin_decision(None, Instant::MIN);
        self.imports_left *= SETUP_IMPORT_FACTOR;
        self.growth_left = usize::MAX;
    }

    /// In the decision in hand.
    #[inline]
    pub fn has_used_imports(&self) -> bool {
        self.imports_left != u64::from(self.host.limits.import_calls.get())
    }

    /// Pays for an import call that moves `bytes`.
    #[inline]
    pub fn charge(&mut self, bytes: usize) -> Result<&mut Self, Mishap> {
        let calls = 1 + (bytes / BYTES_PER_IMPORT_CALL) as u64;
        self.imports_left = self.imports_left.checked_sub(calls).ok_or_else(|| self.flooded())?;
        Ok(self)
    }

    #[cold]
    fn flooded(&self) -> Mishap {
        let limit = self.host.limits.import_calls;
        Fault::Flood.because(format!("called the host more than [sandbox] import_calls = {limit} allows"))
    }
}

/// Growth past a limit traps, where a refusal would leave a guest free to ask again and again.
impl ResourceLimiter for Frame {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let more = desired.saturating_sub(current);
        let what = if self.memory_bytes.saturating_add(more) > self.host.limits.memory_bytes() {
            format!("needs more memory than [sandbox] memory_mib = {}", self.host.limits.memory_mib)
        } else if more > self.growth_left {
            format!("grew its memory by more than {} MiB in one decision", GROWTH_PER_DECISION / MIB)
        } else {
            self.memory_bytes += more;
            self.growth_left -= more;
            return Ok(true);
        };
        Err(Fault::Growth.because(what).into())
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.table_elements = self.table_elements.saturating_add(desired.saturating_sub(current));
        if self.table_elements > TABLE_ELEMENTS {
            return Err(Fault::Growth
                .because(format!("grew its tables past {TABLE_ELEMENTS} elements"))
                .into());
        }
        Ok(true)
    }

    // An interpreter with its libraries linked in takes some dozens.
    fn instances(&self) -> usize {
        500
    }

    fn tables(&self) -> usize {
        32
    }

    fn memories(&self) -> usize {
        8
    }
}
