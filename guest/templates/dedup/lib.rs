//! A dedup policy: events are gathered for a while, and one run serves them all.

use paceline_policy::{Cause, Context, Dedup, Event, Plan, Span, Urgency, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Batch {
    /// How long after the first event its run starts.
    window: Span,
}

impl Default for Batch {
    fn default() -> Self {
        Self { window: Span::from_secs(5) }
    }
}

impl Dedup for Batch {
    fn on_event(&self, event: &Event, _: &mut Context) -> Option<Plan> {
        let urgency = match event.cause() {
            Cause::Status => return None,
            Cause::Deleted => return Some(Plan::new(event.now(), Urgency::Fresh)),
            Cause::Created | Cause::Changed if !event.self_caused() => Urgency::Fresh,
            _ => Urgency::Wait,
        };
        let first = event.pending_since().unwrap_or(event.now());
        Some(Plan::new(first + self.window, urgency))
    }
}

export!(Batch: dedup);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at};

    use super::*;

    #[test]
    fn a_later_event_joins_the_batch_of_the_first() {
        let policy: Batch = testing::dedup(r#"{ "window": "10s" }"#).unwrap();
        let event = Event::new(at("7s"), Cause::Changed).with_pending_since(Some(at("2s")));
        let plan = policy.on_event(&event, &mut Context::fake()).unwrap();
        assert_eq!(plan.due, at("12s"));
    }
}
