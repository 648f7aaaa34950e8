//! The page's pictures. Each is an SVG that stretches to its box, so its text is HTML beside it.

use std::fmt::Write;

use maud::{Markup, html};

use crate::tally::{Axis, Counts, KeyTally, OUTCOMES};
use crate::view::Side;
use crate::view::words::{counted, number, outcomes, rough};

const CHART_HEIGHT: f64 = 100.0;
/// A bar that is not empty is never too low to see.
const LOWEST_IN_A_CHART: f64 = 2.0;
const LOWEST_IN_A_STRIP: f64 = 7.0;

pub fn ruler(axis: Axis) -> Markup {
    html! {
        div.ruler {
            @for (bin, at) in axis.ticks() {
                span style=(format!("left:{:.2}%", 100.0 * bin as f64 / axis.bins as f64)) { (rough(at)) }
            }
        }
    }
}

pub fn runs(side: &Side, most: u64) -> Markup {
    chart(side, most, side.tally.runs_by_bin.iter().map(Bar::of_runs).collect())
}

/// As [`runs`], with no labels.
pub fn strip(axis: Axis, bins: &[Counts], most: u64) -> Markup {
    bars(axis, &bins.iter().map(Bar::of_runs).collect::<Vec<_>>(), most, LOWEST_IN_A_STRIP)
}

pub fn calls(side: &Side, most: u64) -> Markup {
    let bar = |count: &u64| Bar { parts: vec![("calls", *count)], tip: counted(*count, "call") };
    chart(side, most, side.tally.calls_by_bin.iter().map(bar).collect())
}

struct Bar {
    /// A class and a count for each, from the bottom up.
    parts: Vec<(&'static str, u64)>,
    tip: String,
}

impl Bar {
    fn of_runs(counts: &Counts) -> Self {
        let parts = counts.iter().map(|(outcome, count)| (outcome.as_str(), count)).collect();
        Self { parts, tip: outcomes(counts) }
    }

    fn total(&self) -> u64 {
        self.parts.iter().map(|(_, count)| count).sum()
    }

    /// The class, top and height of each part.
    fn boxes(&self, top: u64, lowest: f64) -> impl Iterator<Item = (&'static str, f64, f64)> {
        let scale = (CHART_HEIGHT / top as f64).max(lowest / self.total() as f64);
        self.parts.iter().scan(CHART_HEIGHT, move |y, (class, count)| {
            *y -= *count as f64 * scale;
            Some((*class, *y, *count as f64 * scale))
        })
    }
}

fn chart(side: &Side, most: u64, all: Vec<Bar>) -> Markup {
    let (top, peak) = (round_up(most), all.iter().map(Bar::total).max().unwrap_or(0));
    html! {
        div.chart {
            div.levels { span { (number(top)) } span { (number(top / 2)) } span { "0" } }
            (bars(side.tally.axis, &all, top, LOWEST_IN_A_CHART))
            p { (super::letter(side.letter)) small { "peak " (number(peak)) } }
        }
    }
}

fn bars(axis: Axis, bars: &[Bar], top: u64, lowest: f64) -> Markup {
    html! {
        svg viewBox=(format!("0 0 {} {CHART_HEIGHT}", axis.bins)) preserveAspectRatio="none" {
            @for (bin, bar) in bars.iter().enumerate().filter(|(_, bar)| bar.total() > 0) {
                g {
                    title { "from " (rough(axis.step() * bin as u32)) ": " (bar.tip) }
                    @for (class, y, height) in bar.boxes(top, lowest) {
                        @let [y, height] = [y, height].map(|length| format!("{length:.2}"));
                        rect class=(class) x=(bin) y=(y) width="0.88" height=(height) {}
                    }
                }
            }
        }
    }
}

/// The least round, even number that is `most` or more.
fn round_up(most: u64) -> u64 {
    let unit = 10_u64.pow(most.max(1).ilog10());
    let tenths = [10, 12, 16, 20, 30, 40, 50, 60, 80, 100];
    tenths
        .into_iter()
        .map(|tenths| unit * tenths / 10)
        .find(|top| *top >= most && top % 2 == 0)
        .unwrap_or(most)
}

/// Runs fill the lower part of the lane, and events are notches above them.
pub fn timeline(axis: Axis, key: Option<&KeyTally>) -> Markup {
    let mut paths = Vec::new();
    if let Some(key) = key {
        for outcome in OUTCOMES {
            let marks = key.marks.iter().filter(|mark| mark.outcome == outcome);
            paths.push((outcome.as_str(), strokes(5, marks.map(|mark| (mark.first, mark.last)))));
        }
        paths.push(("event", strokes(1, key.news.iter().map(|column| (*column, *column)))));
    }
    html! {
        svg viewBox=(format!("0 0 {} 8", axis.columns())) preserveAspectRatio="none" {
            @for (class, path) in paths { @if !path.is_empty() { path class=(class) d=(path) {} } }
        }
    }
}

/// One horizontal stroke for each span, a little wider than its columns so that a single run shows.
fn strokes(y: u8, spans: impl Iterator<Item = (u16, u16)>) -> String {
    spans.fold(String::new(), |mut path, (first, last)| {
        let _ = write!(path, "M{first} {y}h{}", last - first + 2);
        path
    })
}
