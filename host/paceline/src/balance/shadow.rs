//! A second policy that is asked about every pick, and never obeyed.

use super::roster::Roster;
use crate::model::{Instant, truncated};
use crate::policy::{Guest, Policy, PolicyError, PoolView};
use crate::status::{Comparison, Disagreement, PolicyStatus, ShadowStatus};

const SHOWN_KEY_BYTES: usize = 256;

pub(super) struct Shadow {
    policy: Policy,
    /// Why it did not start on the present members, if it did not.
    guest: Result<Guest, PolicyError>,
    comparison: Comparison,
}

impl Shadow {
    /// Carries on from `old`, whose comparison it keeps if it is the same policy.
    pub fn new(policy: &Policy, mut guest: Result<Guest, PolicyError>, old: Option<&mut Self>) -> Self {
        let mut comparison = Comparison::default();
        if let Some(old) = old {
            if let (Ok(guest), Ok(old_guest)) = (&mut guest, &mut old.guest) {
                guest.inherit(old_guest);
            }
            if old.policy == *policy {
                comparison = std::mem::take(&mut old.comparison);
            }
        }
        Self { policy: policy.clone(), guest, comparison }
    }

    /// None if it gives no answer.
    pub fn pick(
        &mut self,
        now: Instant,
        hash_key: Option<&[u8]>,
        affinity: Option<u32>,
        view: &mut PoolView,
    ) -> Option<Option<u32>> {
        self.guest.as_mut().ok()?.pick(now, hash_key, affinity, view).ok()
    }

    pub fn compare(
        &mut self,
        hash_key: Option<&[u8]>,
        real: Option<u32>,
        answer: Option<Option<u32>>,
        roster: &Roster,
    ) {
        self.comparison.asked += 1;
        match answer {
            None => self.comparison.unanswered += 1,
            Some(shadow) if shadow == real => self.comparison.agreed += 1,
            Some(shadow) => {
                self.comparison.other += 1;
                let name = |index: Option<u32>| {
                    index.map_or("no member", |index| roster.entries[index as usize].member.name()).into()
                };
                let key =
                    truncated(&String::from_utf8_lossy(hash_key.unwrap_or_default()), SHOWN_KEY_BYTES).into();
                self.comparison.last = Some(Disagreement { key, real: name(real), shadow: name(shadow) });
            }
        }
    }

    pub fn status(&self) -> ShadowStatus {
        let policy = match &self.guest {
            Ok(guest) => PolicyStatus::of(guest),
            Err(error) => PolicyStatus {
                origin: self.policy.origin().into(),
                digest: self.policy.digest().into(),
                last_fault: Some(error.reason().into()),
                ..PolicyStatus::default()
            },
        };
        ShadowStatus { policies: vec![policy], comparison: self.comparison.clone() }
    }
}
