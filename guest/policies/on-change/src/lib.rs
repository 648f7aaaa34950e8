//! The `on-change` dedup policy.
//!
//! An *echo* is an event that the key's own run may have caused, and any other event is *news*. This file gives
//! each its urgency and priority. `damping` decides how long an echo, or too much news, must wait.

mod damping;

use paceline_policy::{
    Cause, Context, Dedup, Event, Instant, Outcome, Plan, Priority, Slot, Span, Urgency, export,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// After so many fresh runs with no success, a change right after a run is taken for that run's own write.
const TRUSTED_FRESH_RUNS: u32 = 5;
const ECHO_WINDOW: Span = Span::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct OnChange {
    /// Causes that need no run.
    ignore: Vec<Cause>,
    /// Causes that cut a backoff short and start the failure count again.
    fresh_on: Vec<Cause>,
    /// Causes that cut a backoff short and keep the failure count. `status` does so unlisted too, unless the event
    /// is an echo or the key has given up.
    early_on: Vec<Cause>,
    /// How long events must pause before a run.
    quiet: Span,
    /// The causes that `quiet` applies to. All of them unless set.
    quiet_on: Option<Vec<Cause>>,
    /// The longest that events may put a run off. Ten times `quiet` unless set.
    max_wait: Option<Span>,
    /// An unchanged object that is listed this soon after a success needs no run. Off unless set.
    skip_listed_within: Option<Span>,
}

impl Default for OnChange {
    fn default() -> Self {
        Self {
            ignore: Vec::new(),
            fresh_on: vec![Cause::Created, Cause::Changed, Cause::Deleted],
            early_on: vec![Cause::Metadata, Cause::Related],
            quiet: Span::ZERO,
            quiet_on: None,
            max_wait: None,
            skip_listed_within: None,
        }
    }
}

impl Dedup for OnChange {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        if self.quiet_on.is_some() && self.quiet.is_zero() {
            return Err("`quiet_on` does nothing without `quiet`".into());
        }
        Ok(())
    }

    fn stateless(&self) -> bool {
        true
    }

    fn on_event(&self, event: &Event, cx: &mut Context) -> Option<Plan> {
        if self.ignore.contains(&event.cause()) || self.is_skipped_listing(event) {
            return None;
        }
        let (urgency, is_echo) = self.classify(event, cx);
        let priority = match (event.cause(), urgency) {
            (Cause::Listed | Cause::Resync, _) => Priority::Low,
            (_, Urgency::Fresh) => Priority::High,
            // Or a key's own writes would lift its retries and polls out of the low level.
            _ if is_echo => cx.follow_up_priority(),
            _ => Priority::Normal,
        };

        let (debounced, repeats_debounce) = self.debounce(event, cx);
        let is_failing = event.failures() > 0;
        let due = match urgency {
            Urgency::Early if is_failing => damping::early_run_due(event, is_echo, debounced, cx),
            Urgency::Wait if is_echo && !is_failing => damping::healthy_echo_due(event, debounced, cx),
            _ => debounced,
        };
        // News of a cause outside `quiet_on` must not wait behind a debounced plan that is more urgent.
        let is_waiting = is_echo || (is_failing && urgency == Urgency::Wait);
        if !is_waiting && !self.is_debounced(event) && event.pending_since().is_some() {
            cx.hasten();
        }

        // The repeat of an unmarked echo may come late enough to be news, which is never held back as much.
        let is_held_back = is_failing || due > debounced || priority == Priority::Low;
        let may_become_news = is_echo && !event.self_caused() && (is_held_back || urgency == Urgency::Early);
        // A swap of `backoff` can give retries to a key that had given up.
        let may_become_early = event.cause() == Cause::Status && !is_echo && urgency == Urgency::Wait;
        let repeats_matter = repeats_debounce || may_become_news || (may_become_early && is_failing);

        Some(Plan::new(due, urgency).priority(priority).absorbs_repeats(!repeats_matter))
    }
}

impl OnChange {
    /// The host sends a listed object whose version differs under another cause, so this one is unchanged.
    fn is_skipped_listing(&self, event: &Event) -> bool {
        let (Some(within), Some(ended)) = (self.skip_listed_within, event.last_run()) else { return false };
        // During a run `last_run` is `now`, and that run has not succeeded yet.
        let has_succeeded = event.failures() == 0 && ended < event.now();
        event.cause() == Cause::Listed && has_succeeded && event.now() - ended <= within
    }

    /// The event's urgency, and whether it is damped as an echo.
    fn classify(&self, event: &Event, cx: &Context) -> (Urgency, bool) {
        let follows_a_run = event.last_run().is_some_and(|ended| event.now() - ended <= ECHO_WINDOW);
        let is_failing = event.failures() > 0;
        match event.cause() {
            cause if event.self_caused() && cause != Cause::Deleted => (Urgency::Wait, true),
            Cause::Status if follows_a_run && !is_failing => (Urgency::Wait, true),
            cause if self.fresh_on.contains(&cause) => {
                let is_own_write = follows_a_run
                    && event.fresh_runs() >= TRUSTED_FRESH_RUNS
                    && !matches!(cause, Cause::Created | Cause::Deleted);
                if is_own_write { (Urgency::Early, true) } else { (Urgency::Fresh, false) }
            }
            cause if self.early_on.contains(&cause) => {
                let is_echo = matches!(cause, Cause::Status | Cause::Related) && follows_a_run && is_failing;
                // An early run would undo the shared budget, or the other side's request to slow down.
                let must_wait =
                    is_echo && (cx.awaits_budget() || cx.last_outcome() == Some(Outcome::Throttled));
                (if must_wait { Urgency::Wait } else { Urgency::Early }, is_echo)
            }
            Cause::Status if follows_a_run => (Urgency::Wait, true),
            Cause::Status if !(is_failing && cx.gave_up()) => (Urgency::Early, false),
            _ => (Urgency::Wait, false),
        }
    }

    fn is_debounced(&self, event: &Event) -> bool {
        self.quiet_on.as_ref().is_none_or(|causes| causes.contains(&event.cause()))
    }

    /// When `quiet` lets the key run, and whether a repeat of the event would put that off.
    fn debounce(&self, event: &Event, cx: &Context) -> (Instant, bool) {
        if self.quiet.is_zero() || !self.is_debounced(event) {
            return (event.pending_since().unwrap_or(event.now()), false);
        }
        // A plan that is due may be that of a cause outside `quiet_on`, which must not be put off.
        if self.quiet_on.is_some()
            && let Some(due) = cx.plan_due().filter(|&due| due <= event.now())
        {
            return (due, false);
        }
        let after_quiet = event.now() + self.quiet;
        let ceiling = event.pending_since().unwrap_or(event.now()) + self.max_wait.unwrap_or(self.quiet * 10);
        (after_quiet.min(ceiling), after_quiet < ceiling || event.pending_since().is_none())
    }
}

export!(OnChange: dedup);

#[cfg(test)]
mod tests;
