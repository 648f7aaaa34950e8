//! The queue against a judge that the test steers. `tests/controller` holds the promises with real policies.

mod order;
mod promises;
mod rules;

use std::time::Duration;

use super::{Cursor, Ending, Judge, Queue, Started};
use crate::model::{
    About, Arrival, Cause, Event, FinishedRun, Instant, Outcome, Pause, Plan, Priority, Start, Timer, Urgency,
};

const SECOND: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(1000);

fn at(seconds: u32) -> Instant {
    Instant::from_nanos(1 << 60) + SECOND * seconds
}

/// Gives the answers that it is told to, and keeps the questions.
#[derive(Default)]
struct Puppet {
    plan: Option<Plan>,
    pause: Option<Pause>,
    retry: Option<Duration>,
    arrivals: Vec<Arrival>,
    admissions: usize,
    runs: Vec<FinishedRun>,
}

impl Judge for Puppet {
    fn on_event(&mut self, _: About<'_>, arrival: &Arrival) -> Option<Plan> {
        self.arrivals.push(*arrival);
        self.plan
    }

    fn admit(&mut self, _: About<'_>, _: &Start) -> Option<Pause> {
        self.admissions += 1;
        self.pause
    }

    fn on_finish(&mut self, _: About<'_>, _: &FinishedRun) {}

    fn after_run(&mut self, _: About<'_>, run: &FinishedRun) -> Option<Timer> {
        self.runs.push(*run);
        let after = run.backoff_left.or(self.retry).filter(|_| run.failures > 0)?;
        Some(Timer::new(after, Priority::Normal))
    }

    fn replay(&mut self, about: About<'_>, run: &FinishedRun, _: Option<Timer>) -> Option<Timer> {
        self.after_run(about, run)
    }
}

struct Bench {
    queue: Queue,
    judge: Puppet,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        let judge = Puppet { retry: Some(SECOND * 100), ..Puppet::default() };
        Self { queue: Queue::new(MAX_DELAY, usize::MAX), judge, now: at(0) }
    }

    fn plan(&mut self, event: Event, urgency: Urgency, priority: Priority) {
        self.judge.plan =
            Some(Plan { due: self.now, urgency, priority, absorbs_repeats: true, hastens: false });
        self.queue.handle_event(self.now, event, &mut self.judge).unwrap();
    }

    fn send(&mut self, key: &str, cause: Cause, urgency: Urgency) {
        self.plan(Event::new(key, cause), urgency, Priority::Normal);
    }

    fn advance(&mut self, now: Instant) {
        self.now = now;
        while self.queue.poll_timeout().is_some_and(|timeout| timeout <= now) {
            self.queue.handle_timeout(now);
        }
    }

    fn start(&mut self) -> Option<Started> {
        self.queue.poll_start(self.now, &mut self.judge)
    }

    fn finish(&mut self, started: Started, ending: impl Into<Ending>) {
        self.queue.handle_finish(self.now, started, &ending.into(), &mut self.judge);
    }

    /// Moves to the next start, which must come.
    #[track_caller]
    fn next_start(&mut self) -> Started {
        loop {
            if let Some(started) = self.start() {
                return started;
            }
            self.advance(self.queue.poll_timeout().expect("a run is owed").max(self.now));
        }
    }

    /// Gives `a` one counted failure, now.
    fn fail(&mut self, ending: impl Into<Ending>) {
        self.send("a", Cause::Created, Urgency::Fresh);
        let started = self.next_start();
        self.finish(started, ending);
    }

    fn swap_backoff(&mut self, retry: Duration) {
        self.judge.retry = Some(retry);
        self.queue.handle_new_backoff();
        for id in self.queue.next_batch(&mut Cursor::default()) {
            self.queue.revisit(self.now, id, &mut self.judge);
        }
    }
}

fn throttled(seconds: u32) -> Ending {
    Ending { hint: Some(SECOND * seconds), ..Outcome::Throttled.into() }
}

#[test]
fn an_entry_stays_small() {
    assert!(size_of::<Option<super::Entry>>() <= 160, "{} bytes", size_of::<Option<super::Entry>>());
}
