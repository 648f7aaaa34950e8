//! The view for a terminal. It has about the same height for one key as for a million.

use std::fmt::{self, Formatter};
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use foldhash::HashMap;
use paceline::internals::Printable;
use paceline::{Outcome, Why};
use smol_str::SmolStr;

use super::View;
use super::figures::figures;
use super::words::{counted, exact, number, outcomes, rough, shortened};
use crate::Run;
use crate::tally::{Axis, COLUMNS_PER_BIN, Counts, OUTCOMES, Tally, rank};

const KEYS_SHOWN: usize = 8;
const KEY_WIDTH: usize = 24;
const ENDPOINTS_SHOWN: usize = 12;
/// With more keys than this, a list of runs says less than the timelines do.
const KEYS_FOR_A_LIST: usize = 3;

impl fmt::Display for View<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}: {}", Printable(&self.title), self.facts)?;
        for side in &self.sides {
            writeln!(out, "{}", format!("{}  {}", side.letter, Printable(&side.about)).trim_start())?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", Printable(warning)))?;
        self.write_timelines(out)?;
        self.write_runs(out)?;
        self.write_endpoints(out)?;
        self.write_figures(out)?;
        if !self.assumptions.is_empty() {
            writeln!(out, "\nThe replay assumes:")?;
            self.assumptions.iter().try_for_each(|assumption| writeln!(out, "- {assumption}"))?;
        }
        if let Some(verdict) = &self.verdict {
            writeln!(out, "\n{}", verdict.headline)?;
            verdict.unmet.iter().try_for_each(|unmet| writeln!(out, "- {unmet}"))?;
        }
        Ok(())
    }
}

impl View<'_> {
    fn write_timelines(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let axis = self.sides[0].tally.axis;
        let mut rows = vec![vec![String::new(), String::new(), ruler(axis), String::new()]];
        let mut add = |label: &str, lanes: Vec<(String, String)>| {
            for (index, (side, (lane, note))) in self.sides.iter().zip(lanes).enumerate() {
                rows.push(vec![
                    if index == 0 { label.into() } else { String::new() },
                    side.letter.into(),
                    lane,
                    note,
                ]);
            }
        };
        let tallies = || self.sides.iter().map(|side| side.tally);
        let step = rough(axis.step());
        let runs = tallies().map(|tally| tally.runs_by_bin.iter().map(Counts::total).collect());
        add(&format!("runs per {step}"), sparklines(runs.collect()));
        if tallies().any(|tally| tally.calls() > 0) {
            add(
                &format!("calls per {step}"),
                sparklines(tallies().map(|tally| tally.calls_by_bin.clone()).collect()),
            );
        }

        let mut keys = self.ranked_keys();
        let others = keys.split_off(if keys.len() > KEYS_SHOWN + 1 { KEYS_SHOWN } else { keys.len() });
        let lanes = |keys: &[&SmolStr]| tallies().map(|tally| timeline(tally, keys)).collect();
        keys.iter().for_each(|key| add(&shortened(key, KEY_WIDTH), lanes(&[key])));
        if !others.is_empty() {
            add(&counted(others.len() as u64, "other key"), lanes(&others));
        }
        let seen = OUTCOMES.into_iter().filter(|outcome| tallies().any(|tally| tally.runs.of(*outcome) > 0));
        let legend: Vec<_> = seen.map(|outcome| format!("{} {outcome}", symbol(outcome))).collect();
        rows.push(vec![String::new(), String::new(), legend.join("  "), String::new()]);
        write_table(out, rows, &[])
    }

    fn write_runs(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let tally = self.sides[0].tally;
        if self.first_runs.is_empty() || tally.keys.len() > KEYS_FOR_A_LIST {
            return Ok(());
        }
        let mut ends = HashMap::default();
        let mut rows = vec![["start", "pause", "took", "key", "why", "outcome", ""].map(String::from).into()];
        for run in self.first_runs {
            let pause = ends.insert(&run.key, run.end).map(|ended| rough(run.start - ended));
            let details = [run.endpoint(), run.error()].into_iter().flatten().map(|text| shortened(text, 50));
            rows.push(vec![
                start_time(run.start),
                pause.unwrap_or_default(),
                rough(run.end - run.start),
                shortened(&run.key, KEY_WIDTH),
                reason(run),
                run.outcome.to_string(),
                details.collect::<Vec<_>>().join(": "),
            ]);
        }
        write_table(out, rows, &[0, 1, 2])?;
        match tally.runs.total() - self.first_runs.len() as u64 {
            0 => Ok(()),
            more => writeln!(out, "and {}; --format jsonl lists them all", counted(more, "more run")),
        }
    }

    fn write_endpoints(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut endpoints: Vec<_> = self.sides[0].tally.runs_by_endpoint.iter().collect();
        if endpoints.is_empty() {
            return Ok(());
        }
        endpoints.sort_by_key(|(_, runs)| std::cmp::Reverse(**runs));
        let others = endpoints.split_off(endpoints.len().min(ENDPOINTS_SHOWN));
        let mut rows = vec![vec!["endpoint".into(), "runs".into()]];
        rows.extend(endpoints.iter().map(|(address, runs)| vec![shortened(address, 40), number(**runs)]));
        if !others.is_empty() {
            rows.push(vec![
                counted(others.len() as u64, "other"),
                number(others.iter().map(|(_, runs)| **runs).sum()),
            ]);
        }
        write_table(out, rows, &[1])
    }

    fn write_figures(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (headings, tallies) = self.columns();
        let compared = self.sides.len() > 1;
        let mut rows: Vec<Vec<String>> = Vec::new();
        if let [tally] = tallies[..] {
            // Alone, a figure and its details fit on one line.
            writeln!(out)?;
            write!(out, "{}", counted(tally.runs.total(), "run"))?;
            if tally.runs.total() > 0 {
                let peak = number(tally.busiest_second.most);
                write!(out, ": {}; {peak} in the busiest second", outcomes(&tally.runs))?;
            }
            for figure in figures(&tallies).into_iter().skip(1).skip_while(|figure| figure.detail) {
                write!(
                    out,
                    "{}{}: {}",
                    if figure.detail { "; " } else { "\n" },
                    figure.label,
                    figure.values[0].text()
                )?;
            }
            return writeln!(out);
        }
        rows.push(
            [""].into_iter().chain(headings).chain(compared.then_some("A to B")).map(String::from).collect(),
        );
        for figure in figures(&tallies) {
            let label = format!("{}{}", if figure.detail { "  " } else { "" }, figure.label);
            let values = figure.values.iter().map(|value| value.text());
            rows.push([label].into_iter().chain(values).chain(compared.then(|| figure.change())).collect());
        }
        write_table(out, rows, &[1, 2, 3, 4])
    }
}

fn start_time(at: Duration) -> String {
    exact(Duration::new(at.as_secs(), at.subsec_millis() * 1_000_000))
}

fn reason(run: &Run) -> String {
    match (run.why, run.cause) {
        (Some(Why::Event), Some(cause)) => cause.to_string(),
        (Some(Why::Early), Some(cause)) => format!("{cause}, early"),
        (why, _) => why.map_or("", Why::as_str).into(),
    }
}

/// Leaves out the columns that are empty.
fn write_table(out: &mut Formatter<'_>, rows: Vec<Vec<String>>, numeric: &[usize]) -> fmt::Result {
    let used: Vec<_> =
        (0..rows[0].len()).filter(|index| rows.iter().any(|row| !row[*index].is_empty())).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.iter().map(|row| used.iter().map(|index| &row[*index])));
    for (column, index) in table.column_iter_mut().zip(&used) {
        column.set_padding((0, 2));
        if numeric.contains(index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(out, "\n{}", table.trim_fmt().trim_end())
}

fn ruler(axis: Axis) -> String {
    axis.ticks().fold(String::new(), |ruler, (bin, at)| format!("{ruler:bin$}|{}", rough(at)))
}

/// Bars on one scale, each with its peak.
fn sparklines(series: Vec<Vec<u64>>) -> Vec<(String, String)> {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = series.iter().flatten().copied().max().unwrap_or(0).max(1);
    let line = |counts: &Vec<u64>| {
        let bars = counts.iter().map(|count| BARS[(count * 8).div_ceil(top) as usize]).collect();
        (bars, format!("peak {}", number(counts.iter().copied().max().unwrap_or(0))))
    };
    series.iter().map(line).collect()
}

/// The worst outcome of any of `keys` in each bin, and how many runs they had.
fn timeline(tally: &Tally, keys: &[&SmolStr]) -> (String, String) {
    let keys = || keys.iter().filter_map(|key| tally.keys.get(*key));
    let mut worst = vec![None; tally.axis.bins];
    for mark in keys().flat_map(|key| &key.marks) {
        let [first, last] = [mark.first, mark.last].map(|column| usize::from(column) / COLUMNS_PER_BIN);
        worst[first..=last].iter_mut().for_each(|worst| *worst = Some(rank(mark.outcome)).max(*worst));
    }
    let symbols = worst.iter().map(|worst| worst.map_or('·', |rank| symbol(OUTCOMES[usize::from(rank)])));
    (symbols.collect(), counted(keys().map(|key| key.runs.total()).sum(), "run"))
}

fn symbol(outcome: Outcome) -> char {
    match outcome {
        Outcome::Succeeded => 'o',
        Outcome::Waiting => 'w',
        Outcome::Throttled => 't',
        Outcome::Terminal => '!',
        Outcome::Deferred => 'd',
        Outcome::Cancelled => 'c',
        _ => 'x',
    }
}
