//! The page's pictures. Each is an SVG that stretches to its box, so its text is HTML beside it.

use std::fmt::Write;

use maud::{Markup, html};

use crate::tally::{Axis, Counts, KeyTally, OUTCOMES};
use crate::view::Side;
use crate::view::words::{counted, number, outcomes, rough};

const CHART_HEIGHT: f64 = 100.0;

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
    let bar = |counts: &Counts| Bar {
        parts: counts.iter().map(|(outcome, count)| (outcome.as_str(), count)).collect(),
        tip: outcomes(counts),
    };
    bars(side, most, side.tally.runs_by_bin.iter().map(bar).collect())
}

pub fn calls(side: &Side, most: u64) -> Markup {
    let bar = |count: &u64| Bar { parts: vec![("calls", *count)], tip: counted(*count, "call") };
    bars(side, most, side.tally.calls_by_bin.iter().map(bar).collect())
}

struct Bar {
    /// A class and a count for each, from the bottom up.
    parts: Vec<(&'static str, u64)>,
    tip: String,
}

impl Bar {
    fn total(&self) -> u64 {
        self.parts.iter().map(|(_, count)| count).sum()
    }

    /// The class, top and height of each part. A bar that is not empty is never too low to see.
    fn boxes(&self, top: u64) -> impl Iterator<Item = (&'static str, f64, f64)> {
        let scale = (CHART_HEIGHT / top as f64).max(1.5 / self.total() as f64);
        self.parts.iter().scan(CHART_HEIGHT, move |y, (class, count)| {
            *y -= *count as f64 * scale;
            Some((*class, *y, *count as f64 * scale))
        })
    }
}

fn bars(side: &Side, most: u64, bars: Vec<Bar>) -> Markup {
    let (axis, top) = (side.tally.axis, round_up(most));
    let peak = bars.iter().map(Bar::total).max().unwrap_or(0);
    html! {
        div.chart {
            div.levels { span { (number(top)) } span { (number(top / 2)) } span { "0" } }
            svg viewBox=(format!("0 0 {} {CHART_HEIGHT}", axis.bins)) preserveAspectRatio="none" {
                @for (bin, bar) in bars.iter().enumerate().filter(|(_, bar)| bar.total() > 0) {
                    g {
                        title { "from " (rough(axis.step() * bin as u32)) ": " (bar.tip) }
                        @for (class, y, height) in bar.boxes(top) {
                            rect class=(class) x=(bin) y=(format!("{y:.2}")) width="0.88" height=(format!("{height:.2}")) {}
                        }
                    }
                }
            }
            p { (super::letter(side.letter)) "peak " (number(peak)) }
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

pub fn heat(bins: &[Counts], most: u64) -> Markup {
    html! {
        svg viewBox=(format!("0 0 {} 1", bins.len())) preserveAspectRatio="none" shape-rendering="crispEdges" {
            @for (bin, counts) in bins.iter().enumerate() {
                @if let Some(outcome) = counts.most_common() {
                    @let strength = 0.15 + 0.85 * (counts.total() as f64 / most as f64).sqrt();
                    rect class=(outcome) x=(bin) width="1" height="1" opacity=(format!("{strength:.2}")) {}
                }
            }
        }
    }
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
