//! Scope `all`: a breaker for each tenant, and a shared one for an outage of them all.
//!
//! The shared breaker counts only the first few failures of each tenant, so no one tenant can open it, and any
//! success closes it. While it is open, it looks for that success where it is likeliest:
//!
//! - A tenant whose last call succeeded goes on, until too many such tenants have failed.
//! - A tenant with no failure on record gets a trial call, out of a small budget. The latest to succeed goes first.
//! - The failing tenants share one probe, which goes to the one that has gone longest without a call.

use paceline_policy::{Admission, Context, Finished, Instant, Scope, Span};

use crate::circuit::{Circuit, Shared, Tenants};
use crate::{Breaker, wait};

/// A tenant counts for at most this fraction of the failures that open the shared breaker, rounded up.
const TENANTS_TO_OPEN: u32 = 3;
/// A failing tenant lets others probe first for at most this fraction of `open_for`.
const YIELD_DIVISOR: u32 = 30;
/// The same for a healthy tenant and a trial. It is less, so that a trial still comes before the probe.
const TRIAL_YIELD_DIVISOR: u32 = 1000;
/// No pause of one tenant ends when another's probe does, so it asks again, at first after this long.
const FIRST_POLL: Span = Span::from_secs(1);

impl Breaker {
    /// The scope of the memo and the pauses of the call's tenant. None for a call with no subject that no run made.
    pub(crate) fn tenant_scope(&self, cx: &Context) -> Option<Scope> {
        if !self.is_quota || !cx.group().is_empty() {
            return Some(Scope::Group);
        }
        (!cx.key().is_empty()).then_some(Scope::Key)
    }

    /// Asks the tenant's own breaker, and then the shared one.
    pub(crate) fn admit_tenant(&self, now: Instant, cx: &mut Context) -> Admission {
        let scope = self.tenant_scope(cx);
        let own = scope.and_then(|scope| Some((scope, cx.recall::<Circuit>(scope)?)));
        let open = own.filter(|(_, own)| self.is_open(own));
        if let Some((scope, own)) = open.filter(|(_, own)| own.next_probe > now) {
            return wait(scope, own.next_probe, own.probing);
        }
        let answer = self.admit_shared(scope, own.map(|(_, own)| own), now, cx);
        if let (Admission::Go, Some((scope, own))) = (&answer, open) {
            self.write(scope, self.probing(own, now), cx);
        }
        answer
    }

    /// Asks the shared breaker about the tenant that has the memo `own` in `scope`.
    fn admit_shared(
        &self,
        scope: Option<Scope>,
        own: Option<Circuit>,
        now: Instant,
        cx: &mut Context,
    ) -> Admission {
        let Some(Shared { circuit, tenants }) = cx.recall(Scope::All) else { return Admission::Go };
        let Some(mut tenants) = tenants else { return self.admit_in(Scope::All, now, cx) };
        let spares_healthy = u32::from(tenants.newly_failing) < self.shared_threshold().min(u16::MAX.into());
        if circuit.failures < self.shared_threshold()
            || spares_healthy && own.is_some_and(|own| own.is_healthy())
        {
            return Admission::Go;
        }

        let earliest = circuit.next_probe.min(tenants.next_trial);
        if earliest > now && !spares_healthy {
            return wait(Scope::All, earliest, circuit.probing);
        }
        let own = own.unwrap_or(Circuit::CLOSED);
        let is_trial = scope.is_some() && own.failures == 0;
        let scope = scope.unwrap_or(Scope::Key);
        let turn = match is_trial {
            true if own.probing => tenants.next_trial.max(own.next_probe),
            // Only a trial that had to be waited for is contested, and only healthy tenants can be ranked.
            true if own.next_probe == Instant::MIN || tenants.next_trial <= circuit.failed_at => {
                tenants.next_trial
            }
            true => tenants.next_trial + self.trial_yield_time(&own, &circuit),
            false => (circuit.next_probe + self.yield_time(&own, &circuit)).max(own.next_probe),
        };
        if turn > now {
            return wait(scope, turn.min(now + self.poll_interval(now, &circuit)), circuit.probing);
        }

        if is_trial {
            let full_budget = now - self.open_for * (self.failures.get() - 1);
            tenants.next_trial = tenants.next_trial.max(full_budget) + self.open_for;
            self.write(scope, self.probing(own, now), cx);
        }
        self.write_shared(self.probing(circuit, now), tenants, cx);
        Admission::Go
    }

    /// Counts a call of the tenant in `scope` toward its own breaker and the shared one.
    pub(crate) fn count_for_tenant(&self, scope: Scope, run: &Finished, cx: &mut Context) {
        let (own, shared) = (cx.recall::<Circuit>(scope), cx.recall::<Shared>(Scope::All));
        let is_late = own.is_some_and(|own| self.began_before_opening(&own, run));
        if !self.fail_on.contains(&run.outcome()) {
            if !is_late {
                self.write(scope, Circuit { next_probe: run.ended(), ..Circuit::CLOSED }, cx);
            }
            if shared.is_some() {
                cx.forget(Scope::All);
            }
            return;
        }
        if is_late {
            return;
        }
        let was_healthy = own.is_some_and(|own| own.is_healthy());
        let was_hinted = own.is_some_and(|own| self.is_waiting_out_a_hint(&own, run.ended()));
        let own = self.after_failure(own.unwrap_or(Circuit::CLOSED), run);
        self.write(scope, own, cx);

        let mut tenants = shared.and_then(|shared| shared.tenants).unwrap_or(Tenants::NEW);
        tenants.newly_failing = tenants.newly_failing.saturating_add(was_healthy.into());
        tenants.hinted = run.hint().map_or(0, |_| tenants.hinted.saturating_add((!was_hinted).into()));
        // One tenant's Retry-After may be about its own account, so it takes several in a row to hold the rest.
        let run = &run.with_hint(run.hint().filter(|_| u32::from(tenants.hinted) >= TENANTS_TO_OPEN));

        let before = shared.map_or(Circuit::CLOSED, |shared| shared.circuit);
        let mut circuit = self.after_failure(before, run);
        if own.failures > self.failures.get().div_ceil(TENANTS_TO_OPEN) {
            circuit.failures = before.failures;
        }
        // Once the trials are used up this is an outage, and its Retry-After holds for every tenant.
        if let Some(hint) = run.hint().filter(|_| tenants.next_trial > run.ended()) {
            tenants.next_trial = tenants.next_trial.max(run.ended() + hint);
        }
        if circuit.failures > 0 {
            self.write_shared(circuit, tenants, cx);
        }
    }

    fn is_waiting_out_a_hint(&self, own: &Circuit, now: Instant) -> bool {
        own.failures > 0 && !own.probing && own.next_probe > now.max(own.failed_at + self.open_for)
    }

    /// How long a healthy tenant leaves a due trial to others: the longer ago it succeeded, the longer.
    fn trial_yield_time(&self, own: &Circuit, shared: &Circuit) -> Span {
        let age = (shared.failed_at - own.next_probe).as_secs_f64();
        (self.open_for / TRIAL_YIELD_DIVISOR).mul_f64(age / (age + self.open_for.as_secs_f64()))
    }

    /// At least two, so that one tenant is never enough.
    fn shared_threshold(&self) -> u32 {
        self.failures.get().max(2)
    }

    /// How long a failing tenant leaves a due probe to others: the later it failed, the longer. The host alone
    /// could give every probe to the same broken tenant.
    fn yield_time(&self, own: &Circuit, shared: &Circuit) -> Span {
        let rested = (shared.next_probe - own.failed_at).max(self.open_for);
        (self.open_for / YIELD_DIVISOR).mul_f64(self.open_for.as_secs_f64() / rested.as_secs_f64())
    }

    /// The longest that a tenant waits without asking whether another's success has closed the shared breaker.
    fn poll_interval(&self, now: Instant, shared: &Circuit) -> Span {
        let longest = self.open_for + self.open_for / YIELD_DIVISOR;
        let probe_age = now - (shared.next_probe - self.probe_timeout);
        if shared.probing { probe_age.max(FIRST_POLL).min(longest) } else { longest }
    }

    fn write_shared(&self, circuit: Circuit, tenants: Tenants, cx: &mut Context) {
        let shared = Shared { circuit, tenants: Some(tenants) };
        cx.remember(Scope::All, shared, circuit.next_probe + self.forget_after);
    }
}
