//! The view for a browser: one page that loads nothing. maud escapes every text but the page's own assets.

mod charts;
mod groups;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use paceline::internals::Printable;
use smol_str::SmolStr;

use super::View;
use super::figures::figures;
use super::words::{counted, number, rough, shortened};
use crate::tally::{Counts, OUTCOMES};

const MAX_KEYS: usize = 20_000;
const MAX_MARKS: usize = 1_000_000;
/// The rows that show at first.
const PAGE_OF_KEYS: usize = 25;
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

impl View<'_> {
    /// The whole page.
    pub fn html(&self) -> String {
        let keys = self.ranked_keys();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                    title { "paceline: " (Printable(&self.title)) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    (self.heading())
                    div.overview { (self.figure_table()) (self.rates()) }
                    (self.group_rates(&keys))
                    (self.key_timelines(&keys))
                    @if !self.assumptions.is_empty() {
                        section {
                            h2 { "What the replay assumes" }
                            ul { @for assumption in self.assumptions { li { (assumption) } } }
                        }
                    }
                    script { (PreEscaped(include_str!("page.js"))) }
                }
            }
        };
        page.into_string()
    }

    fn heading(&self) -> Markup {
        html! {
            header {
                h1 { (Printable(&self.title)) }
                p.quiet { (self.facts) }
                @for side in &self.sides { p { (letter(side.letter)) (Printable(&side.about)) } }
                @for warning in &self.warnings { p.notice { (Printable(warning)) } }
                @if let Some(verdict) = &self.verdict {
                    div.notice.good[verdict.unmet.is_empty()] {
                        strong { (verdict.headline) }
                        @for unmet in &verdict.unmet { p { (unmet) } }
                    }
                }
            }
        }
    }

    fn figure_table(&self) -> Markup {
        let (headings, tallies) = self.columns();
        let compared = self.sides.len() > 1;
        html! {
            section {
                h2 { @if tallies.len() > 1 { "Comparison" } @else { "Figures" } }
                table {
                    @if tallies.len() > 1 {
                        tr { td {} @for heading in headings { th { (heading) } } @if compared { th { "A to B" } } }
                    }
                    @for figure in figures(&tallies) {
                        tr.detail[figure.detail] {
                            th scope="row" { (figure.label) }
                            @for value in &figure.values { td { (value.text()) } }
                            @if compared { td.change { (figure.change()) } }
                        }
                    }
                }
            }
        }
    }

    fn rates(&self) -> Markup {
        let axis = self.sides[0].tally.axis;
        let tallies = || self.sides.iter().map(|side| side.tally);
        let most_runs = tallies().flat_map(|tally| &tally.runs_by_bin).map(Counts::total).max().unwrap_or(0);
        let most_calls = tallies().flat_map(|tally| &tally.calls_by_bin).copied().max().unwrap_or(0);
        html! {
            section.rates {
                h2 { "Runs per " (rough(axis.step())) (self.legend(false)) }
                @for side in &self.sides { (charts::runs(side, most_runs)) }
                (charts::ruler(axis))
                @if most_calls > 0 {
                    h2 { "Upstream calls per " (rough(axis.step())) }
                    @for side in &self.sides { (charts::calls(side, most_calls)) }
                    (charts::ruler(axis))
                }
            }
        }
    }

    fn legend(&self, with_events: bool) -> Markup {
        html! {
            span.legend {
                @for outcome in OUTCOMES {
                    @if self.sides.iter().any(|side| side.tally.runs.of(outcome) > 0) {
                        span { i class=(outcome) {} (outcome) }
                    }
                }
                @if with_events { span { i.event {} "event" } }
            }
        }
    }

    fn group_rates(&self, keys: &[&SmolStr]) -> Markup {
        if keys.len() <= PAGE_OF_KEYS {
            return html! {};
        }
        let groups = groups::busiest(self, keys);
        let bins = groups.iter().flat_map(|group| group.runs_by_side.iter().flatten());
        let most = bins.map(Counts::total).max().unwrap_or(0);
        let axis = self.sides[0].tally.axis;
        html! {
            section.groups {
                h2 { "Runs by group" span.legend { "full height is " (number(most)) " per " (rough(axis.step())) } }
                (self.ruler_row())
                @for group in &groups {
                    div.row {
                        div.name { b { (group.name) } small { (counted(group.keys, "key")) } }
                        @for (side, bins) in self.sides.iter().zip(&group.runs_by_side) {
                            (lane(side.letter, charts::strip(axis, bins, most), bins.iter().map(Counts::total).sum()))
                        }
                    }
                }
            }
        }
    }

    fn key_timelines(&self, keys: &[&SmolStr]) -> Markup {
        let tallies_of = |key| self.sides.iter().filter_map(move |side| side.tally.keys.get(key));
        let mut marks = 0;
        let fits = |key: &&&SmolStr| {
            marks += self
                .sides
                .iter()
                .filter_map(|side| side.tally.keys.get(**key))
                .map(|key| key.marks.len() + key.news.len())
                .sum::<usize>();
            marks <= MAX_MARKS
        };
        let listed = &keys[..keys.iter().take(MAX_KEYS).take_while(fits).count()];
        html! {
            section {
                h2 { "Keys, the busiest first" (self.legend(true)) }
                @if listed.len() < keys.len() {
                    p.notice {
                        "This list holds the busiest " (number(listed.len() as u64)) " of "
                        (counted(keys.len() as u64, "key")) ". Everything above counts them all."
                    }
                }
                p #search hidden {
                    input type="search" placeholder="Filter by key or error" aria-label="Filter by key or error";
                    output.quiet {}
                }
                (self.ruler_row())
                div #keys data-page=(PAGE_OF_KEYS) {
                    @for (index, key) in listed.iter().enumerate() {
                        div.row hidden[index >= PAGE_OF_KEYS] {
                            div.name {
                                b { (shortened(key, 300)) }
                                @if let Some(error) = tallies_of(key.as_str()).find_map(|key| key.last_error.as_ref()) {
                                    small { (shortened(error, 200)) }
                                }
                            }
                            @for side in &self.sides {
                                @let tally = side.tally.keys.get(*key);
                                @let runs = tally.map_or(0, |tally| tally.runs.total());
                                (lane(side.letter, charts::timeline(side.tally.axis, tally), runs))
                            }
                        }
                    }
                }
                button #more hidden { "Show more" }
                noscript { style { ".row[hidden] { display: grid !important }" } }
            }
        }
    }

    fn ruler_row(&self) -> Markup {
        html! { div.row.scale { div.name {} div.lane { em {} (charts::ruler(self.sides[0].tally.axis)) span { "runs" } } } }
    }
}

fn letter(letter: &str) -> Markup {
    html! { @if !letter.is_empty() { span.letter { (letter) } } }
}

fn lane(letter: &str, picture: Markup, runs: u64) -> Markup {
    html! { div.lane { em { (letter) } (picture) span { (number(runs)) } } }
}
