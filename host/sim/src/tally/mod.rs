//! Sums up events and runs as they pass. Memory follows the keys, not the runs.

mod axis;
mod counts;
mod spread;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use arcstr::ArcStr;
pub use axis::{Axis, COLUMNS_PER_BIN};
pub use counts::{Counts, OUTCOMES, rank};
use foldhash::HashMap;
use paceline::quota::Quota;
use paceline::{Cause, Outcome};
use smol_str::SmolStr;
pub use spread::Spread;

use crate::Run;

#[derive(Clone, Debug)]
pub struct Tally {
    pub axis: Axis,
    pub events: u64,
    pub runs: Counts,
    pub runs_by_bin: Vec<Counts>,
    pub busiest_second: Peak,
    pub calls_by_bin: Vec<u64>,
    pub calls_by_quota: BTreeMap<SmolStr, u64>,
    pub busiest_second_of_calls: Peak,
    pub runs_by_endpoint: BTreeMap<SmolStr, u64>,
    /// From each event that is news to the start of its key's next run that was not deferred.
    pub waits: Spread,
    /// From the start of a key's first unsuccessful run to the end of its next success.
    pub recoveries: Spread,
    pub keys: HashMap<SmolStr, KeyTally>,
    /// For each group, the bins in which it started runs.
    pub groups: HashMap<SmolStr, Vec<(u8, Counts)>>,
}

#[derive(Clone, Debug, Default)]
pub struct KeyTally {
    pub runs: Counts,
    /// In order of time, and never overlapping.
    pub marks: Vec<Mark>,
    /// The columns in which news arrived.
    pub news: Vec<u16>,
    pub last_error: Option<ArcStr>,
    unserved: VecDeque<Duration>,
    failing_since: Option<Duration>,
}

/// Columns in which a key was running, the last included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub first: u16,
    pub last: u16,
    pub outcome: Outcome,
}

/// The most in one second of the clock.
#[derive(Clone, Debug, Default)]
pub struct Peak {
    pub most: u64,
    /// A replayed run is told of once its takes are done, so its start may lie a little in the past.
    recent: BTreeMap<u64, u64>,
}

impl Tally {
    pub fn new(duration: Duration) -> Self {
        let axis = Axis::covering(duration);
        Self {
            axis,
            events: 0,
            runs: Counts::default(),
            runs_by_bin: vec![Counts::default(); axis.bins],
            busiest_second: Peak::default(),
            calls_by_bin: vec![0; axis.bins],
            calls_by_quota: BTreeMap::new(),
            busiest_second_of_calls: Peak::default(),
            runs_by_endpoint: BTreeMap::new(),
            waits: Spread::default(),
            recoveries: Spread::default(),
            keys: HashMap::default(),
            groups: HashMap::default(),
        }
    }

    pub fn event(&mut self, at: Duration, key: &str, cause: Cause, self_caused: bool) {
        self.events += 1;
        let tally = self.keys.entry(key.into()).or_default();
        if is_news(cause, self_caused) {
            tally.unserved.push_back(at);
            let column = self.axis.column(at);
            if tally.news.last() != Some(&column) {
                tally.news.push(column);
            }
        }
    }

    pub fn granted(&mut self, at: Duration, quotas: &[Quota]) {
        for (name, _, cost) in quotas.iter().map(Quota::parts) {
            *self.calls_by_quota.entry(name.into()).or_default() += u64::from(cost);
        }
        self.calls_by_bin[self.axis.bin(at)] += 1;
        self.busiest_second_of_calls.add(at);
    }

    pub fn run(&mut self, run: &Run) {
        self.runs.add(run.outcome);
        let bin = self.axis.bin(run.start);
        self.runs_by_bin[bin].add(run.outcome);
        let group = self.groups.entry(group_of(&run.key).into()).or_default();
        if group.last().is_none_or(|(last, _)| usize::from(*last) != bin) {
            group.push((bin as u8, Counts::default()));
        }
        group.last_mut().expect("it has this bin").1.add(run.outcome);
        self.busiest_second.add(run.start);
        if let Some(endpoint) = &run.endpoint {
            *self.runs_by_endpoint.entry(endpoint.clone()).or_default() += 1;
        }
        let key = self.keys.entry(run.key.clone()).or_default();
        key.runs.add(run.outcome);
        let last_moment = run.end.saturating_sub(Duration::from_nanos(1)).max(run.start);
        let (first, last) = (self.axis.column(run.start), self.axis.column(last_moment));
        key.mark(Mark { first, last, outcome: run.outcome });
        if run.error.is_some() {
            key.last_error.clone_from(&run.error);
        }
        if !run.outcome.is_conclusive() {
            return;
        }
        let served = key.unserved.partition_point(|at| *at <= run.start);
        key.unserved.drain(..served).for_each(|at| self.waits.add(run.start - at));
        if run.outcome != Outcome::Succeeded {
            key.failing_since.get_or_insert(run.start);
        } else if let Some(since) = key.failing_since.take() {
            self.recoveries.add(run.end - since);
        }
    }

    pub fn calls(&self) -> u64 {
        self.calls_by_bin.iter().sum()
    }

    pub fn unserved_events(&self) -> u64 {
        self.keys.values().map(|key| key.unserved.len() as u64).sum()
    }

    pub fn failing_keys(&self) -> u64 {
        self.keys.values().filter(|key| key.failing_since.is_some()).count() as u64
    }
}

/// The text before a key's first `/`; empty without one.
pub fn group_of(key: &str) -> &str {
    key.split_once('/').map_or("", |(group, _)| group)
}

/// Whether somebody is waiting for an event to be acted on.
pub fn is_news(cause: Cause, self_caused: bool) -> bool {
    !self_caused && !matches!(cause, Cause::Status | Cause::Resync)
}

impl KeyTally {
    fn mark(&mut self, mut new: Mark) {
        if let Some(old) = self.marks.last_mut().filter(|old| old.last >= new.first) {
            if rank(old.outcome) >= rank(new.outcome) {
                new.first = old.last + 1;
            } else if old.first >= new.first {
                self.marks.pop();
            } else {
                old.last = new.first - 1;
            }
        }
        match self.marks.last_mut() {
            _ if new.first > new.last => {}
            Some(old) if old.outcome == new.outcome && old.last + 1 == new.first => old.last = new.last,
            _ => self.marks.push(new),
        }
    }
}

impl Peak {
    const SECONDS_KEPT: usize = 600;

    fn add(&mut self, at: Duration) {
        let count = self.recent.entry(at.as_secs()).or_default();
        *count += 1;
        self.most = self.most.max(*count);
        if self.recent.len() > Self::SECONDS_KEPT {
            self.recent.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(start: u64, end: u64, outcome: Outcome) -> Run {
        let (start, end) = (Duration::from_secs(start), Duration::from_secs(end));
        Run {
            key: "k".into(),
            start,
            end,
            outcome,
            why: None,
            cause: None,
            failures: None,
            endpoint: None,
            error: None,
        }
    }

    #[test]
    fn a_deferred_run_neither_serves_an_event_nor_starts_an_outage() {
        let mut tally = Tally::new(Duration::from_mins(1));
        tally.event(Duration::ZERO, "k", Cause::Created, false);
        tally.event(Duration::ZERO, "k", Cause::Status, false);
        for run in [run(1, 1, Outcome::Deferred), run(3, 4, Outcome::Failed), run(9, 10, Outcome::Succeeded)]
        {
            tally.run(&run);
        }
        tally.event(Duration::from_secs(20), "k", Cause::Changed, false);
        assert_eq!(tally.waits.worst(), Some(Duration::from_secs(3)));
        assert_eq!(tally.recoveries.worst(), Some(Duration::from_secs(7)));
        assert_eq!((tally.unserved_events(), tally.failing_keys()), (1, 0));
    }

    #[test]
    fn a_timeline_has_a_fixed_size_and_never_hides_a_failure() {
        let mut tally = Tally::new(Duration::from_hours(1));
        for second in 0..3600 {
            tally.run(&run(
                second,
                second + 1,
                if second == 52 { Outcome::Failed } else { Outcome::Succeeded },
            ));
        }
        let mark = |first, last, outcome| Mark { first, last, outcome };
        let wanted = [
            mark(0, 9, Outcome::Succeeded),
            mark(10, 10, Outcome::Failed),
            mark(11, 719, Outcome::Succeeded),
        ];
        assert_eq!(tally.keys["k"].marks, wanted);
    }
}
