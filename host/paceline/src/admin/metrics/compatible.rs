//! controller-runtime's metrics, under its names, labels and buckets.

use std::time::Duration;

use super::page::Page;
use crate::controller::Measurements;
use crate::engine::{Histogram, Tallies};
use crate::model::Outcome;
use crate::status::Status;

/// The runs that ended, by controller-runtime's `result`.
struct Results {
    success: u64,
    requeue_after: u64,
    requeue: u64,
    error: u64,
    terminal: u64,
}

impl Results {
    fn of(tallies: &Tallies) -> Self {
        let ended = |outcome: Outcome| tallies.outcomes[outcome as usize];
        Self {
            success: ended(Outcome::Succeeded) - tallies.requeues,
            requeue_after: tallies.requeues,
            requeue: ended(Outcome::Waiting) + ended(Outcome::Deferred) + ended(Outcome::Cancelled),
            error: ended(Outcome::Failed) + ended(Outcome::Throttled) + ended(Outcome::Terminal),
            terminal: ended(Outcome::Terminal),
        }
    }
}

pub fn write(page: &mut Page, status: &Status, measurements: &Measurements) {
    let results = Results::of(&measurements.tallies);
    work_queue(page, status, measurements, &results);
    reconciler(page, status, &measurements.tallies, &results);
}

fn work_queue(page: &mut Page, status: &Status, measurements: &Measurements, results: &Results) {
    let Measurements { tallies, in_flight } = measurements;
    let mut series = page.series([("name", &status.name), ("controller", &status.name)]);
    series.with("priority", "").gauge(
        "workqueue_depth",
        "Keys that are due, and not yet started.",
        status.keys.due,
    );
    series.counter("workqueue_adds", "Keys that were taken from the queue to run.", tallies.starts);
    series.counter(
        "workqueue_retries",
        "Runs that asked for another, or failed in a way that a retry may cure.",
        results.requeue_after + results.requeue + results.error - results.terminal,
    );
    series.histogram(
        "workqueue_queue_duration_seconds",
        "The time from a key falling due to its start.",
        &tallies.waits,
        tenfold_bounds(&tallies.waits),
    );
    series.histogram(
        "workqueue_work_duration_seconds",
        "The time that a run took.",
        &tallies.work,
        tenfold_bounds(&tallies.work),
    );
    series.seconds_gauge(
        "workqueue_unfinished_work_seconds",
        "The time that the runs in flight have taken so far, added up.",
        in_flight.iter().sum::<Duration>().as_secs_f64(),
    );
    series.seconds_gauge(
        "workqueue_longest_running_processor_seconds",
        "The time that the oldest run in flight has taken so far.",
        in_flight.iter().max().map_or(0.0, Duration::as_secs_f64),
    );
}

fn reconciler(page: &mut Page, status: &Status, tallies: &Tallies, results: &Results) {
    let mut series = page.series([("controller", &status.name)]);
    for (result, runs) in [
        ("success", results.success),
        ("requeue_after", results.requeue_after),
        ("requeue", results.requeue),
        ("error", results.error),
    ] {
        series.with("result", result).counter("controller_runtime_reconcile", "Runs that ended.", runs);
    }
    series.counter("controller_runtime_reconcile_errors", "Runs that ended in an error.", results.error);
    series.counter(
        "controller_runtime_terminal_reconcile_errors",
        "Runs that ended in an error that no retry can cure.",
        results.terminal,
    );
    series.counter("controller_runtime_reconcile_panics", "Runs that panicked.", tallies.panics);
    series.counter("controller_runtime_reconcile_timeouts", "Runs that timed out.", tallies.timeouts);
    series.histogram(
        "controller_runtime_reconcile_time_seconds",
        "The time that a run took.",
        &tallies.reconciles,
        tallies.reconciles.bounds.iter().copied().map(seconds),
    );
    series.gauge("controller_runtime_max_concurrent_reconciles", "Workers.", status.workers);
    series.gauge("controller_runtime_active_workers", "Runs in flight.", status.keys.running);
}

/// Go's client multiplies each bound to get the next, so 1e-05 comes out as 9.999999999999999e-06. The `le`
/// labels must match to the digit for `sum by (le)` over both kinds of controller.
fn tenfold_bounds(histogram: &Histogram) -> impl Iterator<Item = f64> {
    let first = histogram.bounds.first().copied().map(seconds);
    std::iter::successors(first, |bound| Some(bound * 10.0)).take(histogram.bounds.len())
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}
