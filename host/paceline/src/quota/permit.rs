use std::fmt;
use std::time::Duration;

use super::Quotas;
use super::ledger::{Caller, Pass, Report};
use crate::model::Outcome;

/// Leave to make one call now. Its quotas have been charged.
///
/// [`report`](Self::report) tells their policies how the call went. A permit that is dropped in a run reports
/// that run's outcome when the run ends. One that is dropped elsewhere reports nothing.
pub struct Permit {
    quotas: Quotas,
    pass: Option<Pass>,
    /// The key and the id of the run that took it.
    run: Option<(Caller, u64)>,
}

impl Permit {
    pub(super) fn new(quotas: &Quotas, pass: Pass, run: Option<(Caller, u64)>) -> Self {
        Self { quotas: quotas.clone(), pass: Some(pass), run }
    }

    /// Says how the call went, with the other side's Retry-After if it gave one.
    pub fn report(mut self, outcome: Outcome, retry_after: Option<Duration>) {
        let Some(pass) = self.pass.take() else { return };
        let report = Report { outcome, hint: retry_after, error: None };
        self.quotas.with(|state, now| state.ledger.report(now, pass, Some(&report)));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(pass) = self.pass.take() else { return };
        self.quotas.with(|state, now| {
            let run =
                self.run.as_ref().and_then(|(key, id)| state.runs.get_mut(key).filter(|run| run.id == *id));
            match run {
                Some(run) => run.unreported.push(pass),
                None => state.ledger.report(now, pass, None),
            }
        });
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Permit").finish_non_exhaustive()
    }
}
