//! Asks a guest, and deals with what goes wrong.

use std::task::Poll;

use super::Guest;
use super::spare::Spare;
use crate::model::Instant;
use crate::policy::fault::{Fault, Mishap};
use crate::policy::instance::Instance;
use crate::policy::log::{Said, shown};

impl Guest {
    /// A [`Guest::call`] that counts as a decision.
    #[inline]
    pub(super) fn ask<Answer>(
        &mut self,
        key: Option<&[u8]>,
        now: Instant,
        question: impl FnOnce(&mut Instance) -> Result<Answer, Mishap>,
    ) -> Result<Answer, Fault> {
        self.stats.decisions += 1;
        let answer = self.call(key, now, question);
        self.stats.fallbacks += u64::from(answer.is_err());
        answer
    }

    /// A trap is held against `key`.
    #[inline]
    pub(super) fn call<Answer>(
        &mut self,
        key: Option<&[u8]>,
        now: Instant,
        question: impl FnOnce(&mut Instance) -> Result<Answer, Mishap>,
    ) -> Result<Answer, Fault> {
        self.latest = self.latest.max(now);
        if self.history.quarantines(key, self.latest) {
            return Err(Fault::Quarantined);
        }
        if self.active.trapped && !self.switch_to_spare() {
            return Err(Fault::Rebuilding);
        }
        let answer = question(&mut self.active);
        self.stats.fuel = self.stats.fuel.saturating_add(self.active.fuel_used);
        let answer = answer.map_err(|mishap| self.contain(key, mishap))?;
        self.history.answered();
        if !self.active.frame().said.is_empty() {
            self.pass_on_log();
        }
        Ok(answer)
    }

    #[cold]
    fn contain(&mut self, key: Option<&[u8]>, mishap: Mishap) -> Fault {
        self.discard();
        // What it logged leads up to the report, and is as needless as the report the second time.
        if self.reported.contains(&mishap.fault) {
            self.active.frame_mut().said = Said::default();
        }
        self.pass_on_log();
        self.report(key, &mishap);
        if self.active.trapped {
            self.history.trapped(key, self.latest);
            self.switch_to_spare();
        }
        mishap.fault
    }

    #[cold]
    fn switch_to_spare(&mut self) -> bool {
        if !self.history.allows_new_instance(self.latest) {
            return false;
        }
        let Poll::Ready(built) = self.spare.take() else { return false };
        let worn = match built {
            Ok(fresh) => {
                let mut worn = std::mem::replace(&mut self.active, fresh);
                let (to, from) = (self.active.frame_mut(), worn.frame_mut());
                to.memos.trade(&mut from.memos);
                to.random = from.random.clone();
                to.draft.discard();
                to.said = Said::default();
                Some(worn)
            }
            Err(reason) => {
                self.report(None, &Fault::Rebuilding.because(format!("could not be restarted: {reason}")));
                self.history.trapped(None, self.latest);
                None
            }
        };
        self.spare = Spare::order(&self.recipe, worn);
        !self.active.trapped
    }

    fn report(&mut self, key: Option<&[u8]>, mishap: &Mishap) {
        self.stats.faults += 1;
        self.stats.last_fault = Some(mishap.what.clone());
        if self.reported.contains(&mishap.fault) {
            return;
        }
        self.reported.push(mishap.fault);
        let key = key.map(|key| tracing::field::display(shown(&String::from_utf8_lossy(key))));
        tracing::warn!(
            slot = %self.recipe.slot,
            policy = %shown(self.policy().origin()),
            key,
            "the policy {mishap}. The fallback decides when it cannot; more faults of this kind are counted, not logged",
        );
    }

    #[cold]
    fn pass_on_log(&mut self) {
        let said = std::mem::take(&mut self.active.frame_mut().said);
        self.log.pass_on(said, self.latest, self.recipe.slot, &self.info.name);
    }
}
