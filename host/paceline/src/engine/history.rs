//! The latest runs of all keys, in a ring. A history for each key would double the memory of a million.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::time::Duration;

use arcstr::ArcStr;
use smol_str::SmolStr;

use crate::model::{Cause, Instant, Outcome};
use crate::queue::{Ending, Started, Why};
use crate::status::{BusyKey, Top};

const MOST_RUNS: usize = 16_384;
const RECENT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Record {
    pub key: SmolStr,
    pub started: Instant,
    pub ended: Instant,
    pub why: Why,
    pub cause: Option<Cause>,
    pub outcome: Outcome,
    pub error: Option<ArcStr>,
}

/// Oldest first, by their ends.
#[derive(Clone, Default)]
pub struct History(pub VecDeque<Record>);

impl History {
    pub fn record(&mut self, ended: Instant, started: &Started, ending: &Ending) {
        let oldest = if self.0.len() == MOST_RUNS { self.0.pop_front() } else { None };
        // The ring is larger than the nearer caches.
        self.0.get(1).inspect(|&soon| branches::prefetch_read_data::<_, 0>(soon));
        let reused =
            oldest.and_then(|oldest| oldest.error).filter(|error| Some(error) == ending.error.as_ref());
        self.0.push_back(Record {
            key: started.key.clone(),
            started: started.at,
            ended,
            why: started.why,
            cause: started.cause,
            outcome: ending.outcome,
            error: reused.or_else(|| ending.error.clone()),
        });
    }
}

/// The `count` keys with the most recent runs.
pub fn busiest(history: &History, now: Instant, count: usize) -> Top {
    let mut keys: HashMap<&str, BusyKey> = HashMap::new();
    let (mut runs, mut since) = (0, now);
    for record in history.0.iter().rev().take_while(|record| now - record.ended <= RECENT) {
        let busy = match keys.entry(&record.key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(BusyKey {
                key: record.key.to_string(),
                runs: 0,
                unsuccessful: 0,
                why: record.why,
                cause: record.cause,
                outcome: record.outcome,
                last_error: None,
            }),
        };
        busy.runs += 1;
        busy.unsuccessful +=
            usize::from(record.outcome.is_conclusive() && record.outcome != Outcome::Succeeded);
        if busy.last_error.is_none() {
            busy.last_error = record.error.as_deref().map(String::from);
        }
        (runs, since) = (runs + 1, since.min(record.started));
    }
    let mut keys: Vec<BusyKey> = keys.into_values().collect();
    keys.sort_unstable_by(|a, b| b.runs.cmp(&a.runs).then_with(|| a.key.cmp(&b.key)));
    keys.truncate(count);
    Top { span: now - since, runs, keys }
}
