//! What the breaker remembers. Release 1 saved the same words, with zeros where [`Shared`] has more to say.

use paceline_policy::{Instant, Memo};

/// The state of one breaker.
#[derive(Clone, Copy)]
pub struct Circuit {
    /// In a row. Zero in a tenant's memo says that its last call succeeded, unless it is `probing`.
    pub failures: u32,
    pub failed_at: Instant,
    /// While it is open, when the next probe may go.
    pub next_probe: Instant,
    /// A probe is out, and has until `next_probe` to report.
    pub probing: bool,
}

impl Circuit {
    pub const CLOSED: Self =
        Self { failures: 0, failed_at: Instant::MIN, next_probe: Instant::MIN, probing: false };

    pub fn is_healthy(&self) -> bool {
        self.failures == 0 && !self.probing
    }
}

impl Memo for Circuit {
    fn pack(self) -> [u64; 4] {
        (self.failures, self.failed_at, self.next_probe, self.probing).pack()
    }

    fn unpack(words: [u64; 4]) -> Self {
        let [failures, failed_at, next_probe, probing] = words;
        let (failures, failed_at, next_probe, probing) =
            Memo::unpack([failures, failed_at, next_probe, probing & 1]);
        Self { failures, failed_at, next_probe, probing }
    }
}

/// The breaker that all tenants share. It has no memo unless the latest call of any tenant failed.
#[derive(Clone, Copy)]
pub struct Shared {
    pub circuit: Circuit,
    /// None if the latest failure named no tenant. The breaker then treats all tenants alike.
    pub tenants: Option<Tenants>,
}

/// What the shared breaker knows of the tenants, since the latest success of any.
#[derive(Clone, Copy)]
pub struct Tenants {
    /// How many healthy tenants have begun to fail.
    pub newly_failing: u16,
    /// How many tenants have given a hint, since the latest failure with none.
    pub hinted: u16,
    /// When a tenant with no failure on record may next make a trial call. Never before [`Tenants::NEW`]'s.
    pub next_trial: Instant,
}

impl Tenants {
    /// Its `next_trial` is the earliest that does not pack as none.
    pub const NEW: Self = Self { newly_failing: 0, hinted: 0, next_trial: Instant::from_nanos(2) };
}

/// `newly_failing` and `hinted` have the high half of the first word, and `next_trial` all but the low bit of the last.
impl Memo for Shared {
    fn pack(self) -> [u64; 4] {
        let mut words = self.circuit.pack();
        if let Some(tenants) = self.tenants {
            words[0] |= u64::from(tenants.newly_failing) << 32 | u64::from(tenants.hinted) << 48;
            words[3] |= tenants.next_trial.as_nanos() & !1;
        }
        words
    }

    fn unpack(words: [u64; 4]) -> Self {
        let (newly_failing, hinted) = ((words[0] >> 32) as u16, (words[0] >> 48) as u16);
        let next_trial = Instant::from_nanos(words[3] & !1);
        let tenants = (next_trial != Instant::MIN).then_some(Tenants { newly_failing, hinted, next_trial });
        Self { circuit: Circuit::unpack(words), tenants }
    }
}
