//! The same metrics for a policy wherever it runs.

use super::page::Page;
use crate::policy::Slot;
use crate::status::{PolicyStatus, ShadowStatus};

/// A slot of one controller, quota or pool.
pub struct Seat<'a> {
    pub owner: &'a str,
    pub slot: Slot,
}

impl Seat<'_> {
    /// The counters do not name the policy. A swap then resets a series, which `rate` sees through, and does
    /// not begin a new one, whose first faults `rate` would miss.
    pub fn write(&self, page: &mut Page, role: &str, chain: &[PolicyStatus]) {
        if chain.is_empty() {
            return;
        }
        let mut series = page.series([("owner", self.owner), ("slot", self.slot.as_str()), ("role", role)]);
        let sum = |count: fn(&PolicyStatus) -> u64| chain.iter().map(count).fold(0, u64::saturating_add);
        series.counter("paceline_policy_decisions", "Questions put to policies.", sum(|of| of.decisions));
        series.counter(
            "paceline_policy_faults",
            "Traps, broken limits and invalid answers.",
            sum(|of| of.faults),
        );
        series.counter(
            "paceline_policy_fallbacks",
            "Questions that a policy left unanswered.",
            sum(|of| of.fallbacks),
        );
        series.counter("paceline_policy_fuel", "Fuel that policies have burnt.", sum(|of| of.fuel));
        for (link, policy) in chain.iter().enumerate() {
            series
                .with("link", &link.to_string())
                .with("policy", &policy.name)
                .with("version", &policy.version)
                .with("digest", &policy.digest)
                .gauge("paceline_policy_info", "Always 1, for each policy that runs.", 1);
        }
    }

    pub fn write_shadow(&self, page: &mut Page, shadow: Option<&ShadowStatus>) {
        let Some(ShadowStatus { policies, comparison, .. }) = shadow else { return };
        self.write(page, "shadow", policies);
        let mut series = page.series([("owner", self.owner), ("slot", self.slot.as_str())]);
        for (verdict, count) in [
            ("agreed", comparison.agreed),
            ("sooner", comparison.sooner),
            ("later", comparison.later),
            ("other", comparison.other),
            ("unanswered", comparison.unanswered),
        ] {
            series.with("verdict", verdict).counter(
                "paceline_shadow_answers",
                "How a shadow's answers compare with those that were obeyed.",
                count,
            );
        }
    }
}
