//! A second policy that is asked about every pick, and never obeyed.

use super::status::{PolicyStatus, ShadowStatus};
use crate::model::Instant;
use crate::policy::{Guest, Policy, PolicyError, PoolView};

pub(super) struct Shadow {
    policy: Policy,
    /// Why it did not start on the present members, if it did not.
    guest: Result<Guest, String>,
    compared: u64,
    disagreements: u64,
}

impl Shadow {
    /// Carries on from `old`, whose counts it keeps if it is the same policy.
    pub fn new(policy: &Policy, mut started: Result<Guest, PolicyError>, old: Option<&mut Self>) -> Self {
        let (mut compared, mut disagreements) = (0, 0);
        if let Some(old) = old {
            if let (Ok(guest), Ok(old_guest)) = (&mut started, &mut old.guest) {
                guest.inherit(old_guest);
            }
            if old.policy == *policy {
                (compared, disagreements) = (old.compared, old.disagreements);
            }
        }
        let guest = started.map_err(|error| error.to_string());
        Self { policy: policy.clone(), guest, compared, disagreements }
    }

    pub fn compare(
        &mut self,
        now: Instant,
        hash_key: Option<&[u8]>,
        affinity: Option<u32>,
        view: &mut PoolView,
        chosen: Option<u32>,
    ) {
        let Ok(guest) = &mut self.guest else { return };
        self.compared += 1;
        self.disagreements += u64::from(guest.pick(now, hash_key, affinity, view).ok() != Some(chosen));
    }

    pub fn status(&self) -> ShadowStatus {
        ShadowStatus {
            policy: PolicyStatus::new(&self.policy, self.guest.as_ref().ok()),
            compared: self.compared,
            disagreements: self.disagreements,
            error: self.guest.as_ref().err().cloned(),
        }
    }
}
