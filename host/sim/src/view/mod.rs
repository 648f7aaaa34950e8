//! Results as text, as JSON and as a page.

mod figures;
mod html;
pub mod json;
mod text;
pub mod words;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::Run;
use crate::tally::{COLUMNS_PER_BIN, Counts, Tally};

/// What a simulation or a replay has to show.
pub struct View<'a> {
    pub(crate) title: String,
    pub(crate) facts: String,
    /// What was recorded, which is shown in the figures alone.
    pub(crate) recorded: Option<&'a Tally>,
    /// One or two, on the same axis.
    pub(crate) sides: Vec<Side<'a>>,
    pub(crate) first_runs: &'a [Run],
    pub(crate) warnings: Vec<String>,
    pub(crate) assumptions: &'a [&'a str],
    pub(crate) verdict: Option<Verdict>,
}

pub(crate) struct Side<'a> {
    /// `A` or `B`; empty in a simulation.
    pub letter: &'static str,
    /// The file, if there is more than one, and its policies.
    pub about: String,
    pub tally: &'a Tally,
}

pub(crate) struct Verdict {
    pub headline: String,
    pub unmet: Vec<String>,
}

/// A set of keys, in each side.
struct Crowd<'a> {
    name: String,
    keys: Vec<&'a SmolStr>,
}

impl<'a> View<'a> {
    /// The column headings and tallies of the figures.
    fn columns(&self) -> (Vec<&'static str>, Vec<&'a Tally>) {
        let recorded = self.recorded.map(|tally| ("recorded", tally));
        recorded.into_iter().chain(self.sides.iter().map(|side| (side.letter, side.tally))).unzip()
    }

    fn runs_of(&self, key: &str) -> u64 {
        let runs = self.sides.iter().filter_map(|side| Some(side.tally.keys.get(key)?.runs.total()));
        runs.max().unwrap_or(0)
    }

    /// Every key, the busiest first.
    fn ranked_keys(&self) -> Vec<&'a SmolStr> {
        let keys = self.sides.iter().flat_map(|side| side.tally.keys.keys());
        let mut keys: Vec<_> = keys.map(|key| (Reverse(self.runs_of(key)), key.len(), key)).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().map(|(.., key)| key).collect()
    }

    /// The keys by group, the busiest group first. Past `most` groups, the last holds all the others.
    fn groups(&self, keys: &[&'a SmolStr], most: usize) -> Vec<Crowd<'a>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            groups.entry(key.split_once('/').map(|(group, _)| group)).or_default().push(*key);
        }
        let name = |group| format!("{}/*", words::shortened(group, 40));
        let mut crowds: Vec<_> = groups
            .into_iter()
            .map(|(group, keys)| Crowd { name: group.map_or("no group".into(), name), keys })
            .collect();
        crowds
            .sort_by_cached_key(|crowd| Reverse(crowd.keys.iter().map(|key| self.runs_of(key)).sum::<u64>()));
        if crowds.len() > most {
            let others = crowds.split_off(most - 1);
            let name = words::counted(others.len() as u64, "other group");
            crowds.push(Crowd { name, keys: others.into_iter().flat_map(|crowd| crowd.keys).collect() });
        }
        crowds
    }
}

impl Crowd<'_> {
    fn runs(&self, tally: &Tally) -> u64 {
        self.keys.iter().filter_map(|key| Some(tally.keys.get(*key)?.runs.total())).sum()
    }

    /// For each bin, the columns of its keys' timelines by outcome.
    fn activity(&self, tally: &Tally) -> Vec<Counts> {
        let mut bins = vec![Counts::default(); tally.axis.bins];
        for mark in self.keys.iter().filter_map(|key| tally.keys.get(*key)).flat_map(|key| &key.marks) {
            (mark.first..=mark.last)
                .for_each(|column| bins[usize::from(column) / COLUMNS_PER_BIN].add(mark.outcome));
        }
        bins
    }
}
