//! The `on-change` dedup policy.

use paceline_policy::{Cause, Context, Dedup, Event, Instant, Plan, Priority, Span, Urgency, export};
use schemars::JsonSchema;
use serde::Deserialize;

/// After so many fresh runs with no success, a change right after a run is taken for that run's own write.
const TRUSTED_FRESH_RUNS: u32 = 5;
const ECHO_WINDOW: Span = Span::from_secs(1);
const FIRST_EARLY_GAP: Span = Span::from_secs(1);
const LONGEST_EARLY_GAP: Span = Span::from_secs(1000);

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct OnChange {
    /// Causes that need no run.
    ignore: Vec<Cause>,
    /// Causes that cut a backoff short and start the failure count again.
    fresh_on: Vec<Cause>,
    /// Causes that cut a backoff short and keep the failure count.
    early_on: Vec<Cause>,
    /// How long events must pause before a run.
    quiet: Span,
    /// The longest that events may put a run off. Ten times `quiet` unless set.
    max_wait: Option<Span>,
}

impl Default for OnChange {
    fn default() -> Self {
        Self {
            ignore: Vec::new(),
            fresh_on: vec![Cause::Created, Cause::Changed, Cause::Deleted],
            early_on: vec![Cause::Metadata, Cause::Related],
            quiet: Span::ZERO,
            max_wait: None,
        }
    }
}

impl Dedup for OnChange {
    fn stateless(&self) -> bool {
        true
    }

    fn on_event(&self, event: &Event, _: &mut Context) -> Option<Plan> {
        let urgency = self.urgency(event)?;
        let suspected = urgency == Urgency::Fresh && looks_like_own_write(event);
        let urgency = if suspected { Urgency::Early } else { urgency };

        let priority = match (event.cause(), urgency) {
            (Cause::Listed | Cause::Resync, _) => Priority::Low,
            (_, Urgency::Fresh) => Priority::High,
            _ => Priority::Normal,
        };

        let after_quiet = event.now() + self.quiet;
        let ceiling = event.pending_since().unwrap_or(event.now()) + self.max_wait.unwrap_or(self.quiet * 10);
        let spaced = if urgency == Urgency::Early { next_early_run(event) } else { None };
        let due = after_quiet.min(ceiling).max(spaced.unwrap_or(Instant::MIN));

        // A repeat matters if it restarts the quiet time, if it may come late enough to be trusted, or if
        // the spacing counts from a run that is still going.
        let debounces = !self.quiet.is_zero() && (after_quiet < ceiling || event.pending_since().is_none());
        let spacing_moves = spaced.is_some() && event.last_run() >= Some(event.now());
        let repeats_matter = debounces || suspected || spacing_moves;

        Some(Plan::new(due, urgency).priority(priority).absorbs_repeats(!repeats_matter))
    }
}

impl OnChange {
    fn urgency(&self, event: &Event) -> Option<Urgency> {
        match event.cause() {
            cause if self.ignore.contains(&cause) => None,
            cause if event.self_caused() && cause != Cause::Deleted => Some(Urgency::Wait),
            cause if self.fresh_on.contains(&cause) => Some(Urgency::Fresh),
            cause if self.early_on.contains(&cause) => Some(Urgency::Early),
            _ => Some(Urgency::Wait),
        }
    }
}

fn looks_like_own_write(event: &Event) -> bool {
    event.fresh_runs() >= TRUSTED_FRESH_RUNS
        && !matches!(event.cause(), Cause::Created | Cause::Deleted)
        && event.last_run().is_some_and(|ended| event.now() - ended <= ECHO_WINDOW)
}

/// The gaps between the early runs of a failing key grow fourfold.
fn next_early_run(event: &Event) -> Option<Instant> {
    let earlier_gaps = event.early_runs().checked_sub(1).filter(|_| event.failures() > 0)?;
    let gap = FIRST_EARLY_GAP.doubled(earlier_gaps.saturating_mul(2));
    Some(event.last_run()? + gap.min(LONGEST_EARLY_GAP))
}

export!(OnChange: dedup);

#[cfg(test)]
mod tests;
