//! The page's rows for groups, which give a shape to thousands of keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::tally::{Counts, Tally, group_of};
use crate::view::View;
use crate::view::words::{counted, shortened};

const MAX_ROWS: usize = 8;

pub struct Row {
    pub name: String,
    pub keys: u64,
    /// For each side, the runs of each bin.
    pub runs_by_side: Vec<Vec<Counts>>,
}

/// The busiest group first. If there are too many, the last row holds all the others.
pub fn busiest(view: &View, keys: &[&SmolStr]) -> Vec<Row> {
    let mut sizes = BTreeMap::<&str, u64>::new();
    keys.iter().for_each(|key| *sizes.entry(group_of(key)).or_default() += 1);
    let mut groups: Vec<_> = sizes.into_iter().collect();
    groups.sort_by_cached_key(|(group, _)| {
        let bins = view.sides.iter().flat_map(|side| bins_of(side.tally, group));
        Reverse(bins.map(|(_, runs)| runs.total()).sum::<u64>())
    });
    let (alone, others) = groups.split_at(if groups.len() > MAX_ROWS { MAX_ROWS - 1 } else { groups.len() });
    alone
        .chunks(1)
        .chain([others])
        .filter(|groups| !groups.is_empty())
        .map(|groups| row(view, groups))
        .collect()
}

fn row(view: &View, groups: &[(&str, u64)]) -> Row {
    let name = match groups {
        [("", _)] => "no group".into(),
        [(group, _)] => format!("{}/*", shortened(group, 40)),
        _ => counted(groups.len() as u64, "other group"),
    };
    let runs = |tally: &Tally| {
        let mut sums = vec![Counts::default(); tally.axis.bins];
        let bins = groups.iter().flat_map(|(group, _)| bins_of(tally, group));
        bins.for_each(|(bin, runs)| sums[usize::from(*bin)].absorb(runs));
        sums
    };
    let runs_by_side = view.sides.iter().map(|side| runs(side.tally)).collect();
    Row { name, keys: groups.iter().map(|(_, keys)| keys).sum(), runs_by_side }
}

fn bins_of<'a>(tally: &'a Tally, group: &str) -> &'a [(u8, Counts)] {
    tally.groups.get(group).map_or(&[], Vec::as_slice)
}
