//! The `immediate` dedup policy.

use paceline_policy::{Context, Dedup, Event, Plan, Urgency, export};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Immediate {}

impl Dedup for Immediate {
    fn stateless(&self) -> bool {
        true
    }

    fn on_event(&self, event: &Event, _: &mut Context) -> Option<Plan> {
        Some(Plan::new(event.now(), Urgency::Early).absorbs_repeats(true))
    }
}

export!(Immediate: dedup);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at};
    use paceline_policy::{Cause, Priority};

    use super::*;

    #[test]
    fn even_its_own_status_write_runs_a_failing_key_now() {
        let event =
            Event::new(at("3s"), Cause::Status).with_self_caused(true).with_failures(9).with_early_runs(9);
        let plan = Immediate {}.on_event(&event, &mut Context::fake()).unwrap();
        assert_eq!((plan.due, plan.urgency, plan.priority), (at("3s"), Urgency::Early, Priority::Normal));
    }

    #[test]
    fn it_has_no_settings() {
        let error = testing::dedup::<Immediate>(r#"{ "quiet": "1s" }"#).err().unwrap();
        assert_eq!(error, "unknown setting `quiet`; there are none");
    }
}
