//! How many runs may be in flight. The live driver and the simulator both go by this.

use std::time::Duration;

use super::Config;

/// Where `workers` is not set, a run that has gone on for this long no longer counts toward the default.
pub const SLOW_RUN: Duration = Duration::from_secs(30);

const DEFAULT_WORKERS: usize = 4;
/// Bounds what a hung upstream can pile up when `workers` is not set.
const MAX_DEFAULT_WORKERS: usize = 64;

/// The most runs that may be in flight while `slow_runs` of them have lasted [`SLOW_RUN`].
#[inline]
pub fn worker_limit(config: &Config, slow_runs: usize) -> usize {
    match config.workers {
        0 => (DEFAULT_WORKERS + slow_runs).min(MAX_DEFAULT_WORKERS),
        workers => workers,
    }
}
