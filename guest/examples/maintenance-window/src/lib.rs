//! A limit that reads the wall clock: runs start only in a daily window, except the clean-up of an object
//! that has been deleted.

use paceline_policy::{Admission, Context, Limit, Pause, Scope, Slot, Span, Start, export};
use schemars::JsonSchema;
use serde::Deserialize;

const DAY: Span = Span::from_hours(24);

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct MaintenanceWindow {
    /// How long after midnight UTC the window opens.
    opens: Span,
    /// How long it stays open. It may run past midnight.
    lasts: Span,
}

impl Default for MaintenanceWindow {
    fn default() -> Self {
        Self { opens: Span::from_hours(2), lasts: Span::from_hours(2) }
    }
}

impl Limit for MaintenanceWindow {
    fn configure(&mut self, _: Slot, _: &mut Context) -> Result<(), String> {
        if self.opens >= DAY {
            return Err("`opens` must be under 24h".into());
        }
        if self.lasts.is_zero() {
            return Err("`lasts` must be above zero, or nothing would ever run".into());
        }
        Ok(())
    }

    fn admit(&self, start: &Start, cx: &mut Context) -> Admission {
        // Unlike the cause, `live` is also false when a failed clean-up is retried.
        if !start.live() {
            return Admission::Go;
        }
        let since_opening = within_a_day(within_a_day(cx.wall_clock()) + DAY - self.opens);
        if since_opening < self.lasts {
            return Admission::Go;
        }
        // A pause of everything would hold back deletions too. So each key waits by itself, and its
        // deletion wakes it.
        let opening = start.now() + (DAY - since_opening);
        Admission::Wait(Pause::new(Scope::Key, opening).wake_on_event())
    }
}

fn within_a_day(span: Span) -> Span {
    Span::from_nanos(span.as_nanos() % DAY.as_nanos())
}

export!(MaintenanceWindow: limit);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{self, at, span};

    use super::*;

    /// The answer of a window from 23:00 to 01:00, at this time of some day.
    fn admit(time: &str, live: bool) -> Admission {
        let policy: MaintenanceWindow = testing::limit(r#"{ "opens": "23h", "lasts": "2h" }"#).unwrap();
        let start = Start::new(at(time)).with_live(live);
        policy.admit(&start, Context::fake().set_wall_clock(DAY * 20_000 + span(time)))
    }

    #[test]
    fn a_window_may_span_midnight() {
        assert_eq!(admit("23h", true), Admission::Go);
        assert_eq!(admit("59m", true), Admission::Go);
        assert_eq!(admit("1h", true), Admission::Wait(Pause::new(Scope::Key, at("23h")).wake_on_event()));
    }

    #[test]
    fn a_deleted_object_does_not_wait() {
        assert_eq!(admit("12h", false), Admission::Go);
    }
}
