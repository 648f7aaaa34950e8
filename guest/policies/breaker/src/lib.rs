//! The `breaker` limit and quota policy.
//!
//! With `scope` at `group` or `key`, each of those has one plain breaker, which is in this file. The default,
//! `all`, is in [`tenants`]: it gives each tenant such a breaker, and adds one that they share.

mod circuit;
mod tenants;

use std::num::NonZeroU32;

use paceline_policy::{
    Admission, Context, Feedback, Finished, GroupUse, Instant, Limit, Outcome, Pause, Scope, Slot, Span,
    Start, export,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::circuit::Circuit;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Breaker {
    /// How many failures in a row open it.
    failures: NonZeroU32,
    /// How long it stays open before a probe, unless a hint says longer.
    open_for: Span,
    /// How long to wait for a probe's outcome before the next probe.
    probe_timeout: Span,
    /// The outcomes that are failures. Any other closes it.
    fail_on: Vec<Outcome>,
    /// What has a breaker of its own: each group, each key or subject, or with `all` each tenant, and then an
    /// outage of several tenants opens it for all.
    scope: Scope,
    /// After this long with no call, it is closed and its failures are forgotten.
    forget_after: Span,
    #[serde(skip)]
    is_quota: bool,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failures: const { NonZeroU32::new(5).unwrap() },
            open_for: Span::from_secs(30),
            probe_timeout: Span::from_mins(1),
            fail_on: vec![Outcome::Failed, Outcome::Throttled],
            scope: Scope::All,
            forget_after: Span::from_hours(1),
            is_quota: false,
        }
    }
}

impl Breaker {
    fn is_open(&self, circuit: &Circuit) -> bool {
        circuit.failures >= self.failures.get()
    }

    /// Whether the call was already out when the breaker opened, and so is no probe.
    fn began_before_opening(&self, circuit: &Circuit, run: &Finished) -> bool {
        self.is_open(circuit) && run.ended() - run.took() <= circuit.failed_at
    }

    fn probing(&self, circuit: Circuit, now: Instant) -> Circuit {
        Circuit { next_probe: now + self.probe_timeout, probing: true, ..circuit }
    }

    fn after_failure(&self, circuit: Circuit, run: &Finished) -> Circuit {
        Circuit {
            failures: circuit.failures.saturating_add(1),
            failed_at: run.ended(),
            next_probe: run.ended() + self.open_for.max(run.hint().unwrap_or_default()),
            probing: false,
        }
    }

    fn write(&self, scope: Scope, circuit: Circuit, cx: &mut Context) {
        cx.remember(scope, circuit, circuit.next_probe + self.forget_after);
    }

    /// Asks the plain breaker of `scope`.
    fn admit_in(&self, scope: Scope, now: Instant, cx: &mut Context) -> Admission {
        let Some(circuit) = cx.recall(scope).filter(|circuit| self.is_open(circuit)) else {
            return Admission::Go;
        };
        if circuit.next_probe > now {
            return wait(scope, circuit.next_probe, circuit.probing);
        }
        self.write(scope, self.probing(circuit, now), cx);
        Admission::Go
    }

    /// Counts a call toward the plain breaker of `scope`, which has no memo while it has no failures.
    fn count_in(&self, scope: Scope, run: &Finished, cx: &mut Context) {
        let circuit = cx.recall::<Circuit>(scope);
        if circuit.is_some_and(|circuit| self.began_before_opening(&circuit, run)) {
            return;
        }
        if self.fail_on.contains(&run.outcome()) {
            self.write(scope, self.after_failure(circuit.unwrap_or(Circuit::CLOSED), run), cx);
        } else if circuit.is_some() {
            cx.forget(scope);
        }
    }
}

/// A pause that the report of a probe may end, if one is out.
fn wait(scope: Scope, until: Instant, probing: bool) -> Admission {
    let pause = Pause::new(scope, until);
    Admission::Wait(if probing { pause.wake_on_finish() } else { pause })
}

impl Limit for Breaker {
    fn configure(&mut self, slot: Slot, cx: &mut Context) -> Result<(), String> {
        if self.fail_on.is_empty() || self.fail_on.contains(&Outcome::Succeeded) {
            return Err("`fail_on` must list at least one outcome, and not `succeeded`".into());
        }
        if self.open_for.is_zero() || self.probe_timeout.is_zero() || self.forget_after.is_zero() {
            return Err("`open_for`, `probe_timeout` and `forget_after` must be longer than 0s".into());
        }
        self.is_quota = slot == Slot::Quota;
        match self.scope {
            Scope::All => cx.declare_group_use(GroupUse::Tenants),
            Scope::Key => cx.declare_group_use(GroupUse::Unused),
            Scope::Group => {}
        }
        Ok(())
    }

    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        match self.scope {
            Scope::All => self.admit_tenant(start.now(), cx),
            scope => self.admit_in(scope, start.now(), cx),
        }
    }
}

impl Feedback for Breaker {
    fn on_finish(&self, run: &Finished, cx: &mut Context) {
        if self.scope == Scope::All
            && let Some(scope) = self.tenant_scope(cx)
        {
            self.count_for_tenant(scope, run, cx);
        } else {
            self.count_in(self.scope, run, cx);
        }
    }
}

export!(Breaker: limit, feedback);

#[cfg(test)]
mod tests;
