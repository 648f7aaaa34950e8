//! What a key's run would have done at a time when the recording made none.

use std::ops::Range;
use std::time::Duration;

use paceline::Outcome;

use crate::driver::{News, Script};

/// A replay has no overhead, so its runs come a little sooner than the recorded ones. Within this, a run is
/// taken for the next recorded one.
const NOISE: Duration = Duration::from_millis(100);

/// One key's recorded runs, but for those that were deferred.
#[derive(Default)]
pub struct History {
    runs: Vec<Past>,
}

struct Past {
    start: Duration,
    end: Duration,
    /// From when the key behaves as in this run.
    since: Duration,
    /// The latest run so far that succeeded with upstream calls.
    last_work: Option<usize>,
    script: Script,
}

/// How far a replay has come in a history.
#[derive(Clone, Copy, Default)]
pub struct Place {
    runs_passed: usize,
}

impl History {
    /// `last_news` is the latest event that was news for the key when the run started.
    pub fn push(
        &mut self,
        Range { start, end }: Range<Duration>,
        script: Script,
        last_news: Option<Duration>,
    ) {
        let before = self.runs.last();
        let since = before.map_or(Duration::ZERO, |before| {
            let halfway = before.start + start.saturating_sub(before.start) / 2;
            last_news.filter(|news| *news > before.start).unwrap_or(halfway)
        });
        let is_work = script.ending.outcome == Outcome::Succeeded && !script.calls.is_empty();
        let last_work = if is_work { Some(self.runs.len()) } else { before.and_then(|run| run.last_work) };
        self.runs.push(Past { start, end, since, last_work, script });
    }

    /// Makes an event that the controller caused a part of the run before it. False if there was none.
    pub fn add_echo(&mut self, at: Duration, news: &News) -> bool {
        let earlier = self.runs.partition_point(|run| run.start < at);
        let Some(run) = self.runs[..earlier].last_mut() else { return false };
        run.script.echoes.push((at.saturating_sub(run.end), news.clone()));
        true
    }

    /// What a run that starts at `start` does. It moves `place` on, and never back.
    pub fn script(&self, place: &mut Place, start: Duration) -> Option<&Script> {
        let next = place.runs_passed;
        let index = if self.runs.get(next).is_some_and(|run| run.start.abs_diff(start) <= NOISE) {
            next
        } else {
            self.runs.partition_point(|run| run.since <= start).max(next).checked_sub(1)?
        };
        let run = &self.runs[index];
        // Or a policy that only delays work would seem to save its calls.
        let skipped_work =
            run.last_work.filter(|work| *work >= next && run.script.ending.outcome == Outcome::Succeeded);
        place.runs_passed = index + 1;
        Some(&self.runs[skipped_work.unwrap_or(index)].script)
    }
}

#[cfg(test)]
mod tests {
    use paceline::Outcome::{Failed, Succeeded};
    use paceline::quota::Quota;

    use super::*;
    use crate::driver::Take;

    const MS: fn(u64) -> Duration = Duration::from_millis;

    fn script(outcome: Outcome) -> Script {
        Script { ending: outcome.into(), ..Script::succeeding_in(Duration::ZERO) }
    }

    fn replayed<'a>(history: &'a History, starts: &[u64]) -> Vec<&'a Script> {
        let mut place = Place::default();
        starts.iter().filter_map(|start| history.script(&mut place, MS(*start))).collect()
    }

    fn outcomes(history: &History, starts: &[u64]) -> Vec<Outcome> {
        replayed(history, starts).iter().map(|script| script.ending.outcome).collect()
    }

    #[test]
    fn a_key_recovers_halfway_between_two_runs_or_at_the_event_between_them() {
        for (news, last_failure) in [(None, 4999), (Some(MS(9000)), 8999)] {
            let mut history = History::default();
            history.push(MS(0)..MS(0), script(Failed), None);
            history.push(MS(10_000)..MS(10_000), script(Succeeded), news);
            assert_eq!(
                outcomes(&history, &[0, last_failure, last_failure + 1, 99_000]),
                [Failed, Failed, Succeeded, Succeeded]
            );
        }
    }

    #[test]
    fn runs_that_come_a_little_early_keep_the_recorded_order() {
        let mut history = History::default();
        for (start, outcome) in [(0, Failed), (30, Failed), (60, Succeeded)] {
            history.push(MS(start)..MS(start), script(outcome), None);
        }
        assert_eq!(outcomes(&history, &[0, 5, 15, 16]), [Failed, Failed, Succeeded, Succeeded]);
    }

    #[test]
    fn a_late_run_still_makes_the_calls_that_got_the_work_done() {
        let mut history = History::default();
        let calls = vec![Take { after: Duration::ZERO, quotas: vec![Quota::named("orders")], waits: false }];
        history.push(MS(0)..MS(0), Script { calls, ..script(Succeeded) }, None);
        history.push(MS(1000)..MS(1000), script(Succeeded), None);
        let calls: Vec<_> =
            replayed(&history, &[5000, 6000]).iter().map(|script| script.calls.len()).collect();
        assert_eq!(calls, [1, 0]);
    }
}
