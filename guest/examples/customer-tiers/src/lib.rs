//! A dedup policy that reads a label: paying customers go first, and the changes of others are batched.

use std::collections::BTreeMap;

use paceline_policy::{Cause, Context, Dedup, Event, Plan, Priority, Span, Urgency, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct CustomerTiers {
    /// The label that names an object's tier.
    label: String,
    /// The tiers, by the label's value.
    tiers: BTreeMap<String, Tier>,
    /// For an object with any other value, or none.
    others: Tier,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Tier {
    /// Its place among the keys that are due.
    priority: Priority,
    /// How long after its first event a run is due.
    delay: Span,
}

impl Default for CustomerTiers {
    fn default() -> Self {
        Self { label: "tier".into(), tiers: BTreeMap::new(), others: Tier::default() }
    }
}

impl Dedup for CustomerTiers {
    fn on_event(&self, event: &Event, cx: &mut Context) -> Option<Plan> {
        let tier = cx.label(&self.label).and_then(|name| self.tiers.get(&name)).unwrap_or(&self.others);
        // No tier lets a controller's own writes cut its backoff short.
        let urgency = match event.cause() {
            Cause::Deleted => Urgency::Fresh,
            Cause::Created | Cause::Changed if !event.self_caused() => Urgency::Fresh,
            _ => Urgency::Wait,
        };
        let due = event.pending_since().unwrap_or(event.now()) + tier.delay;
        // The due time counts from the first event, so a repeat with the same labels adds nothing.
        Some(Plan::new(due, urgency).priority(tier.priority).absorbs_repeats(true))
    }
}

export!(CustomerTiers: dedup);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at};

    use super::*;

    #[test]
    fn an_unknown_tier_is_treated_as_the_others() {
        let settings = r#"{ "tiers": { "gold": { "priority": "high" } }, "others": { "delay": "1m" } }"#;
        let policy: CustomerTiers = testing::dedup(settings).unwrap();
        let plan = |tier| {
            let event = Event::new(at("0s"), Cause::Changed);
            let plan = policy.on_event(&event, Context::fake().set_label("tier", tier)).unwrap();
            (plan.priority, plan.due)
        };
        assert_eq!(plan("gold"), (Priority::High, at("0s")));
        assert_eq!(plan("tin"), (Priority::Normal, at("1m")));
    }
}
