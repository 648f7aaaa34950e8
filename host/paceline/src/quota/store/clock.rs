//! The time that a store's policies go by: the server's clock, without the steps that it makes.

use std::time::Duration;

use super::logs::FleetLog;
use crate::model::{Instant, nanos};

/// A clock that is off by more than this, and by a thousandth of the time between two looks, has been stepped.
const TOLERANCE: Duration = Duration::from_secs(1);

/// How far the clocks of two processes may be apart before that passes for a step of the server's.
const SKEW: Duration = Duration::from_secs(30);

/// This process's clock just before and just after the server read its own.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub sent: Instant,
    pub received: Instant,
}

/// The store's time at one exchange, by which a step before the next is noticed.
#[derive(Clone, Copy)]
pub(super) struct ClockReading {
    pub log_id: u64,
    pub time: Instant,
    pub timing: Timing,
}

/// Reads the store's time off `server`'s, which is never before `last_commit`. A step since the `earlier` reading
/// or that commit is cancelled, for every process, through the log's offset.
pub(super) fn read(
    log: &mut FleetLog,
    server: Instant,
    timing: Timing,
    last_commit: Option<Instant>,
    earlier: Option<ClockReading>,
) -> ClockReading {
    let mut time = Instant::from_nanos(server.as_nanos().saturating_add_signed(log.clock_offset));
    let last_commit = last_commit.unwrap_or(Instant::MIN);
    let (earliest, latest, tolerance) = match earlier.filter(|earlier| earlier.log_id == log.id) {
        Some(ClockReading { time, timing: before, .. }) => {
            let (shortest, longest) = (timing.sent - before.received, timing.received - before.sent);
            (
                (time + shortest).max(last_commit),
                (time + longest).max(last_commit),
                TOLERANCE + longest / 1000,
            )
        }
        // Another process's clock says how long ago its commit was, though less surely.
        None => {
            let elapsed = log.committed_at.map(|at| timing.received - at);
            let latest = elapsed.map_or(Instant::MAX, |elapsed| last_commit + elapsed);
            (last_commit, if time - latest > SKEW { latest } else { Instant::MAX }, TOLERANCE)
        }
    };
    let signed = |span| i64::try_from(nanos(span)).unwrap_or(i64::MAX);
    if earliest - time > tolerance {
        log.clock_offset = log.clock_offset.saturating_add(signed(earliest - time));
        time = earliest;
    } else if time - latest > tolerance {
        log.clock_offset = log.clock_offset.saturating_sub(signed(time - latest));
        // The server expires records by its own clock.
        log.evictable_units = log.units;
        time = latest;
    }
    ClockReading { log_id: log.id, time: time.max(last_commit), timing }
}
