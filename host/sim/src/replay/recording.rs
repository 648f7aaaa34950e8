//! A trace, read into events and the history of each key.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use paceline::Outcome;
use paceline::internals::{Ending, Glob};
use paceline::quota::Quota;
use paceline::trace::internals::{ReadError, Record, Setup, Stop, read};
use smol_str::SmolStr;

use super::history::History;
use crate::driver::{Action, LONGEST, News, Script, Take};
use crate::scenario::file_name;
use crate::tally::{Spread, is_news};
use crate::view::words::{counted, number, rough};
use crate::{Error, Run};

/// More than a trace of the default size can hold.
const MAX_RECORDS: u64 = 30_000_000;

/// All that a trace says.
#[derive(Default)]
pub struct Recording {
    pub(super) name: String,
    pub(super) began: Option<(SystemTime, Setup)>,
    pub(super) length: Duration,
    pub(super) gate: Duration,
    /// These three are in order of time. An event is marked if it is replayed as part of a run.
    pub(super) events: Vec<(Duration, SmolStr, News, bool)>,
    pub(super) runs: Vec<Run>,
    pub(super) grants: Vec<(Duration, Vec<Quota>)>,
    pub(super) releases: Vec<(Duration, Action)>,
    pub(super) quotas: BTreeSet<SmolStr>,
    pub(super) warnings: Vec<String>,
    pub(super) keys: HashMap<SmolStr, Key>,
    /// For a key that never ran.
    pub(super) typical_run: Duration,
}

#[derive(Default)]
pub(super) struct Key {
    pub history: History,
    news: Vec<Duration>,
    /// Of the run in progress: when each was asked, what for, and how long it waited in place.
    takes: Vec<(Duration, Vec<Quota>, Option<Duration>)>,
    /// The takes of its latest run, if that was deferred.
    pub refused: Vec<Take>,
}

#[derive(Default)]
struct Reader {
    recording: Recording,
    records: u64,
    controllers: u64,
    lost: u64,
    swaps: Vec<Duration>,
    synced: Option<Duration>,
    stop: Option<Stop>,
    run_lengths: Spread,
}

impl Recording {
    /// Reads a trace. With `partial`, one that is truncated or damaged is read as far as it is whole.
    pub fn read(path: &Path, partial: bool) -> Result<Self, Error> {
        let refuse = |problem| Err(Error::Trace { path: path.into(), problem });
        let mut reader = Reader::default();
        let flaw = match read(path, |record| reader.add(record)) {
            Err(flaw @ (ReadError::Truncated { .. } | ReadError::Damaged { .. }))
                if reader.controllers > 0 =>
            {
                Some(flaw)
            }
            Err(error) => return refuse(error.to_string()),
            Ok(()) => None,
        };
        let whole = rough(reader.recording.length);
        match (&flaw, reader.controllers) {
            (Some(flaw), _) if !partial => {
                refuse(format!("{flaw}; --partial replays the first {whole}, which is whole"))
            }
            (_, 0) => refuse("it holds nothing yet; no controller has started to record to it".into()),
            (_, 2..) => refuse("several controllers recorded to it; give each its own recorder".into()),
            _ if reader.records > MAX_RECORDS => refuse(format!(
                "it has {}; the limit is {}",
                counted(reader.records, "record"),
                number(MAX_RECORDS)
            )),
            _ if reader.recording.length > LONGEST => {
                refuse(format!("it lasts {whole}; the limit is {}", rough(LONGEST)))
            }
            _ => Ok(reader.finish(file_name(path), flaw)),
        }
    }

    pub(super) fn key_count(&self) -> u64 {
        self.keys.len() as u64
    }
}

impl Reader {
    fn add(&mut self, record: Record) {
        self.records += 1;
        if self.records > MAX_RECORDS {
            return;
        }
        let recording = &mut self.recording;
        let mut time = Duration::ZERO;
        match record {
            Record::Begin { wall, setup } => {
                self.controllers += 1;
                recording.began = Some((wall, setup));
            }
            Record::Event { at, key, cause, self_caused, labels } => {
                time = at;
                let news = &mut recording.keys.entry(key.into()).or_default().news;
                news.extend(is_news(cause, self_caused).then_some(at));
                recording.events.push((at, key.into(), News { cause, self_caused, labels }, false));
            }
            Record::Calls { at, key, calls, waited } => {
                time = at.saturating_add(waited.unwrap_or_default());
                recording.quotas.extend(calls.iter().map(|call| call.quota.into()));
                let quotas =
                    calls.iter().map(|call| Quota::named(call.quota).subject(call.subject).cost(call.cost));
                recording.keys.entry(key.into()).or_default().takes.push((at, quotas.collect(), waited));
            }
            Record::Run { started, took, key, outcome, hint, error, gone } => {
                time = started.saturating_add(took);
                let shared = recording
                    .runs
                    .last()
                    .and_then(|run| run.error.clone())
                    .filter(|last| Some(&**last) == error);
                let error = shared.or_else(|| error.map(Into::into));
                self.add_run(key, started, time, Ending { outcome, hint, error, gone });
            }
            Record::Synced { at } => time = *self.synced.get_or_insert(at),
            Record::Release { at, glob } => {
                time = at;
                recording.releases.extend(Glob::new(glob).map(|glob| (at, Action::Release(glob))));
            }
            Record::Swap { at, .. } => {
                time = at;
                self.swaps.push(at);
            }
            Record::Lost { records } => self.lost = self.lost.saturating_add(records),
            Record::End { stop } => {
                self.stop = Some(stop);
                if let Stop::Shutdown(at) = stop {
                    time = at;
                }
            }
        }
        self.recording.length = self.recording.length.max(time);
    }

    fn add_run(&mut self, name: &str, start: Duration, end: Duration, ending: Ending) {
        let recording = &mut self.recording;
        let key = recording.keys.entry(name.into()).or_default();
        let (outcome, error) = (ending.outcome, ending.error.clone());
        recording.runs.push(Run {
            key: name.into(),
            start,
            end,
            outcome,
            why: None,
            cause: None,
            failures: None,
            endpoint: None,
            error,
        });

        // Time spent waiting for quota is the policy's doing, so a script leaves it out.
        let (mut busy, mut resumed, mut calls) = (Duration::ZERO, start, Vec::new());
        key.takes.retain(|(at, ..)| *at >= start);
        let granted = key.takes.len().saturating_sub(usize::from(outcome == Outcome::Deferred));
        for (index, (at, quotas, waited)) in key.takes.drain(..).enumerate() {
            busy += at.saturating_sub(resumed);
            resumed = resumed.max(at.saturating_add(waited.unwrap_or_default()));
            recording.grants.extend((index < granted).then(|| (resumed, quotas.clone())));
            calls.push(Take { after: busy, quotas, waits: waited.is_some() });
        }
        if outcome == Outcome::Deferred {
            key.refused = calls;
            return;
        }
        let takes = busy + end.saturating_sub(resumed);
        self.run_lengths.add(takes);
        let served = key.news.partition_point(|at| *at <= start);
        let last_news = key.news.drain(..served).next_back();
        key.refused = Vec::new();
        key.history.push(start..end, Script { takes, ending, calls, echoes: Vec::new() }, last_news);
    }

    fn finish(self, name: String, flaw: Option<ReadError>) -> Recording {
        let warnings = self.warnings(flaw);
        let mut recording = self.recording;
        (recording.name, recording.warnings) = (name, warnings);
        recording.typical_run = self.run_lengths.percentile(50).unwrap_or_default();
        recording.events.sort_by_key(|(at, ..)| *at);
        recording.runs.sort_by_key(|run| run.start);
        recording.grants.sort_by_key(|(at, _)| *at);
        recording.releases.sort_by_key(|(at, _)| *at);
        // A controller may hear that its sources have synced without having waited for it.
        let first_start = recording.runs.first().map_or(Duration::MAX, |run| run.start);
        recording.gate = self.synced.map_or(Duration::ZERO, |synced| synced.min(first_start));

        for (at, key, news, is_echo) in recording.events.iter_mut().filter(|(_, _, news, _)| news.self_caused)
        {
            let key = recording.keys.get_mut(key).expect("every event's key has an entry");
            *is_echo = key.history.add_echo(*at, news);
        }
        recording
    }

    fn warnings(&self, flaw: Option<ReadError>) -> Vec<String> {
        let ending = match (flaw, self.stop) {
            (Some(flaw), _) => Some(format!("only the start of the trace is replayed, since {flaw}")),
            (None, Some(Stop::Full)) => Some("the recording stopped early, at its size limit".into()),
            (None, Some(Stop::Shutdown(_))) => None,
            (None, None) => {
                Some("the trace has no end: its controller is still running, or was killed".into())
            }
        };
        let lost = (self.lost > 0).then(|| {
            format!(
                "the recorder fell behind and lost {}, so events and runs are missing",
                counted(self.lost, "record")
            )
        });
        let swaps = self.swaps.first().map(|first| {
            let (count, first) = (counted(self.swaps.len() as u64, "time"), rough(*first));
            format!("the recorded policies changed {count}, first at {first}; a replay keeps one policy file throughout")
        });
        [ending, lost, swaps].into_iter().flatten().collect()
    }
}
