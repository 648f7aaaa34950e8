//! A scenario's events and reconciler, as the driver meets them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::LazyLock;
use std::time::Duration;

use paceline::internals::Glob;
use paceline::quota::Quota;
use smol_str::SmolStr;

use crate::driver::{News, Script, World};
use crate::tally::group_of;

/// One `[[events]]` table.
#[derive(Clone, Debug)]
pub struct Series {
    pub key: SmolStr,
    pub news: News,
    pub at: Vec<Duration>,
    pub count: u64,
    pub every: Duration,
}

impl Series {
    pub fn key(&self, n: u64) -> SmolStr {
        if self.key.contains("{n}") {
            self.key.replace("{n}", &n.to_string()).into()
        } else {
            self.key.clone()
        }
    }
}

/// One `[[reconciler]]` table.
#[derive(Clone, Debug)]
pub struct Rule {
    pub runs: Selection,
    pub script: Script,
}

/// Runs, by key and by start.
#[derive(Clone, Debug)]
pub struct Selection {
    pub keys: Option<Glob>,
    pub from: Duration,
    pub until: Option<Duration>,
}

impl Selection {
    pub fn holds(&self, key: &str, start: Duration) -> bool {
        self.from <= start
            && self.until.is_none_or(|until| start < until)
            && self.keys.as_ref().is_none_or(|keys| keys.matches(key))
    }
}

pub struct Cast<'a> {
    series: &'a [Series],
    rules: &'a [Rule],
    /// One for each `at` of each series, so that a series of millions takes no room.
    upcoming: BinaryHeap<Reverse<Upcoming>>,
}

/// The fields sort events by time, and then in the order of the file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Upcoming {
    at: Duration,
    series: usize,
    place_in_list: usize,
    n: u64,
}

impl<'a> Cast<'a> {
    pub fn new(series: &'a [Series], rules: &'a [Rule]) -> Self {
        let firsts =
            series.iter().enumerate().filter(|(_, table)| table.count > 0).flat_map(|(series, table)| {
                table.at.iter().enumerate().map(move |(place_in_list, &at)| Upcoming {
                    at,
                    series,
                    place_in_list,
                    n: 0,
                })
            });
        Self { series, rules, upcoming: firsts.map(Reverse).collect() }
    }
}

impl<'a> World<'a> for Cast<'a> {
    fn next_event_at(&self) -> Option<Duration> {
        self.upcoming.peek().map(|next| next.0.at)
    }

    fn next_event(&mut self) -> (SmolStr, &'a News) {
        let Reverse(next) = self.upcoming.pop().expect("an event was announced");
        let series = &self.series[next.series];
        if next.n + 1 < series.count {
            self.upcoming.push(Reverse(Upcoming {
                at: next.at.saturating_add(series.every),
                n: next.n + 1,
                ..next
            }));
        }
        (series.key(next.n), &series.news)
    }

    fn script(&mut self, key: &str, start: Duration) -> Cow<'a, Script> {
        static NO_RULE: LazyLock<Script> = LazyLock::new(|| Script::succeeding_in(Duration::ZERO));
        let rule = self.rules.iter().find(|rule| rule.runs.holds(key, start));
        with_subjects_for(key, rule.map_or(&NO_RULE, |rule| &rule.script))
    }
}

fn with_subjects_for<'a>(key: &str, script: &'a Script) -> Cow<'a, Script> {
    let is_template = |quota: &Quota| quota.parts().1.contains('{');
    let mut script = Cow::Borrowed(script);
    if script.calls.iter().flat_map(|take| &take.quotas).any(is_template) {
        let group = group_of(key);
        for quota in script.to_mut().calls.iter_mut().flat_map(|take| &mut take.quotas) {
            let parts: Vec<_> =
                quota.parts().1.split("{key}").map(|part| part.replace("{group}", group)).collect();
            *quota = quota.clone().subject(parts.join(key));
        }
    }
    script
}
