//! Watches the runs in flight: it frees the workers' places behind slow ones, and reports stuck runs and
//! starved keys.

use std::sync::Arc;
use std::time::Duration;

use super::crew::STUCK;
use super::off_thread;
use super::shared::{Shared, Sleeper};
use crate::config::SLOW_RUN;
use crate::model::{Instant, Printable, Rounded};
use crate::queue::Cursor;

/// How often it looks while runs are in flight. It does not look while there are none.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// It never returns.
pub async fn watch(shared: &Arc<Shared>) {
    // Since when every look has found it short of workers. A key may have been due for longer, as while it was down.
    let mut busy_since = None;
    loop {
        let (next_look, is_busy, now) = look_at_runs(shared);
        busy_since = is_busy.then(|| busy_since.unwrap_or(now));
        let may_starve = busy_since.is_some_and(|since| now - since >= STUCK);
        let starved = if may_starve { count_starved(shared.clone()).await } else { 0 };
        report_starved(shared, starved);
        match next_look {
            Some(at) => shared.sleep_until(at).await,
            None => shared.activity(Sleeper::Monitor, Duration::from_secs(1)).await,
        }
    }
}

/// Gives when to look again, whether it is short of workers, and the time.
fn look_at_runs(shared: &Shared) -> (Option<Instant>, bool, Instant) {
    let (mut core, now) = shared.lock();
    let is_busy = core.may_start() && (core.engine.has_candidate() || !core.has_room());
    if core.crew.mark_slow_runs(now) {
        shared.wake_driver.notify_one();
    }
    let stuck = core.crew.mark_stuck_runs(now);
    core.engine.tallies().stuck_runs += stuck.len() as u64;
    let thresholds = core.crew.runs().flat_map(|(_, run)| [run.started + SLOW_RUN, run.started + STUCK]);
    let next_look = thresholds.map(|at| if at > now { at } else { Instant::MAX }).min();
    drop(core);

    for key in stuck {
        tracing::warn!(
            controller = %Printable(&shared.name),
            ?key,
            "a run has gone on for {}; a `timeout` in the policy file would end it",
            Rounded(STUCK)
        );
    }
    (next_look.map(|at| at.min(now + POLL_INTERVAL)), is_busy, now)
}

async fn count_starved(shared: Arc<Shared>) -> usize {
    off_thread(move || {
        let (mut cursor, mut total) = (Cursor::default(), 0);
        shared.in_steps(|engine, now| {
            let count = engine.count_due_since(&mut cursor, now - STUCK);
            total += count.unwrap_or(0);
            count.is_some()
        });
        total
    })
    .await
}

fn report_starved(shared: &Shared, starved: usize) {
    let before = std::mem::replace(&mut shared.core().starved_keys, starved);
    let controller = Printable(&shared.name);
    if before == 0 && starved > 0 {
        let waited = Rounded(STUCK);
        tracing::warn!(%controller, "every worker is taken, and {starved} due keys have waited {waited} or more");
    } else if before > 0 && starved == 0 {
        tracing::info!(%controller, "due keys get workers again");
    }
}
