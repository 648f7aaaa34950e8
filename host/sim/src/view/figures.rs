//! The figures that every view reports, and how two of them compare.

use std::collections::BTreeSet;
use std::time::Duration;

use paceline::Outcome;

use super::words::{number, rough, shortened};
use crate::tally::{Spread, Tally};

/// One line of the comparison, with a value for each tally.
pub struct Figure {
    pub label: String,
    /// It details the figure above.
    pub detail: bool,
    pub values: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Count(u64),
    Time(Option<Duration>),
}

/// The figures that say something about at least one of the tallies.
pub fn figures(tallies: &[&Tally]) -> Vec<Figure> {
    let mut all = Vec::new();
    let mut add = |label: &str, always: bool, value: &dyn Fn(&Tally) -> Value| {
        let values: Vec<_> = tallies.iter().map(|tally| value(tally)).collect();
        if always || values.iter().any(|value| !matches!(value, Value::Count(0) | Value::Time(None))) {
            all.push(Figure { label: label.trim_start().into(), detail: label.starts_with(' '), values });
        }
    };
    add("runs", true, &|tally| Value::Count(tally.runs.total()));
    use Outcome::{Cancelled, Deferred, Failed, Succeeded, Terminal, Throttled, Waiting};
    for outcome in [Succeeded, Waiting, Failed, Throttled, Terminal, Deferred, Cancelled] {
        add(&format!(" {outcome}"), false, &|tally| Value::Count(tally.runs.of(outcome)));
    }
    add(" in the busiest second", false, &|tally| Value::Count(tally.busiest_second.most));

    add("upstream calls", tallies.len() > 1, &|tally| Value::Count(tally.calls()));
    add(" in the busiest second", false, &|tally| Value::Count(tally.busiest_second_of_calls.most));
    let quotas: BTreeSet<_> = tallies.iter().flat_map(|tally| tally.calls_by_quota.keys()).collect();
    for quota in quotas {
        let units = |tally: &Tally| Value::Count(tally.calls_by_quota.get(quota).copied().unwrap_or(0));
        add(&format!(" units of {}", shortened(quota, 30)), false, &units);
    }

    type Part = fn(&Tally) -> &Spread;
    let spreads: [(_, Part); 2] =
        [("wait from event to run", |tally| &tally.waits), ("time to recover", |tally| &tally.recoveries)];
    for (label, spread) in spreads {
        add(&format!("{label}, median"), false, &|tally| Value::Time(spread(tally).percentile(50)));
        add(" 99th percentile", false, &|tally| Value::Time(spread(tally).percentile(99)));
        add(" worst", false, &|tally| Value::Time(spread(tally).worst()));
    }
    add("events not served by the end", false, &|tally| Value::Count(tally.unserved_events()));
    add("keys failing at the end", false, &|tally| Value::Count(tally.failing_keys()));
    all
}

impl Figure {
    /// From the last value but one to the last: `-85%`, `×12`, or the difference when the first is zero.
    pub fn change(&self) -> String {
        let [.., before, after] = self.values[..] else { return String::new() };
        let (Some(from), Some(to)) = (before.size(), after.size()) else { return String::new() };
        let percent = (to / from - 1.0) * 100.0;
        match percent {
            _ if before.text() == after.text() => "same".into(),
            _ if from == 0.0 => format!("+{}", after.text()),
            100.0..900.0 => format!("×{:.1}", to / from),
            900.0.. => format!("×{}", number((to / from).round() as u64)),
            _ if to > 0.0 && percent < -99.9 => "-99.9%".into(),
            _ if to > 0.0 && percent < -99.0 || percent.abs() < 1.0 => format!("{percent:+.1}%"),
            _ => format!("{percent:+.0}%"),
        }
    }
}

impl Value {
    pub fn text(self) -> String {
        match self {
            Self::Count(count) => number(count),
            Self::Time(time) => time.map_or("-".into(), rough),
        }
    }

    fn size(self) -> Option<f64> {
        match self {
            Self::Count(count) => Some(count as f64),
            Self::Time(time) => time.map(|time| time.as_secs_f64()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_never_rounds_to_all_or_nothing() {
        let pairs = [(8, 8), (100, 15), (10, 25), (1, 1200), (0, 3), (3, 0), (100_000, 1), (1000, 4)];
        let changes = pairs.map(|(before, after)| {
            Figure { label: String::new(), detail: false, values: [before, after].map(Value::Count).into() }
                .change()
        });
        assert_eq!(changes, ["same", "-85%", "×2.5", "×1,200", "+3", "-100%", "-99.9%", "-99.6%"]);
    }
}
