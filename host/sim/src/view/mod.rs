//! Results as text, as JSON and as a page.

mod figures;
mod html;
pub mod json;
mod text;
pub mod words;

use std::cmp::Reverse;

use smol_str::SmolStr;

use crate::Run;
use crate::tally::Tally;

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
}
