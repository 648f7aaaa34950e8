use super::page::Page;
use super::policies::Seat;
use crate::engine::Tallies;
use crate::model::Outcome;
use crate::status::{Phase, Status};

pub fn write(page: &mut Page, status: &Status, tallies: &Tallies) {
    let mut series = page.series([("controller", &status.name)]);
    series.gauge(
        "paceline_ready",
        "1 while the controller starts runs.",
        (status.phase == Phase::Running).into(),
    );
    series.counter("paceline_events", "Events taken in, repeats included.", tallies.events);
    {
        use Outcome::*;
        for outcome in [Succeeded, Waiting, Failed, Throttled, Terminal, Deferred] {
            let runs = tallies.outcomes[outcome as usize];
            series.with("outcome", outcome.as_str()).counter("paceline_runs", "Runs that ended.", runs);
        }
    }

    let keys = &status.keys;
    series.gauge("paceline_tracked_keys", "All the keys that the controller holds.", keys.total);
    for (state, count) in [
        ("due", keys.due),
        ("running", keys.running),
        ("pending", keys.pending),
        ("backing_off", keys.backing_off),
        ("gave_up", keys.gave_up),
        ("paused", keys.paused),
        ("deferred", keys.deferred),
    ] {
        series.with("state", state).gauge("paceline_keys", "Keys in each state. The states overlap.", count);
    }
    let holds = status.holds.iter().filter(|hold| !hold.is_exception).count();
    series.gauge("paceline_holds", "Operators' holds in force.", holds);

    series.counter("paceline_swaps", "Changes of policy that took effect, rollbacks included.", status.swaps);
    series.counter("paceline_swap_rejections", "Changes of policy that were refused.", status.rejections);
    series.counter(
        "paceline_automatic_rollbacks",
        "Changes that were taken back because a new policy kept faulting.",
        status.automatic_rollbacks,
    );

    for slot in &status.slots {
        let seat = Seat { owner: &status.name, slot: slot.slot };
        seat.write(page, "active", &slot.policies);
        seat.write_shadow(page, slot.shadow.as_ref());
    }
}
