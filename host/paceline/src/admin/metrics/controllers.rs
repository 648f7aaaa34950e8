use std::collections::BTreeMap;

use super::page::Page;
use super::policies::Seat;
use crate::engine::Tallies;
use crate::model::Outcome;
use crate::status::Status;

pub fn write(page: &mut Page, status: &Status, tallies: &Tallies) {
    let mut series = page.series([("controller", &status.name)]);
    let help = "1 while the controller starts runs, and none of its sources is blind.";
    series.gauge("paceline_ready", help, status.is_ready().into());
    // Two sources with one name would make two series that a scrape cannot tell apart.
    let mut failing = BTreeMap::new();
    for source in &status.sources {
        let longest = failing.entry(&source.name).or_insert(None);
        *longest = source.failing_for.max(*longest);
    }
    for (name, failing_for) in failing {
        series.with("source", name).seconds_gauge(
            "paceline_source_blind_seconds",
            "How long the source has been unable to hear of changes, or 0.",
            failing_for.unwrap_or_default().as_secs_f64(),
        );
    }
    series.gauge("paceline_stuck_runs", "Runs in flight for five minutes or more.", status.stuck_runs.len());
    series.counter("paceline_long_runs", "Runs that went on for five minutes.", tallies.stuck_runs);
    series.gauge(
        "paceline_starved_keys",
        "Due keys that have waited five minutes or more for a worker.",
        status.starved_keys,
    );
    series.counter("paceline_events", "Events taken in, repeats included.", tallies.events);
    {
        use Outcome::*;
        for outcome in [Succeeded, Waiting, Failed, Throttled, Terminal, Deferred, Cancelled] {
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
