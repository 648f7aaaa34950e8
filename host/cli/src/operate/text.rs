//! Lines and columns for a terminal. All text passes through `Printable` here, so no report can forget to.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use paceline::internals::{Printable, Rounded, truncated};

const MAX_BRIEF_BYTES: usize = 100;

#[derive(Default)]
pub struct Page {
    lines: Vec<String>,
}

impl Page {
    pub fn line(&mut self, text: impl Display) {
        self.lines.push(Printable(&text.to_string()).to_string());
    }

    /// An empty line, unless it would be the first or a second.
    pub fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.lines.push(String::new());
        }
    }

    /// Indented, with its columns aligned.
    pub fn table<const N: usize>(&mut self, rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table.load_style(NOTHING);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| Printable(&cell).to_string())));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
        self.lines.extend(table.lines().map(|line| line.trim_end().to_owned()));
    }

    /// A table under headings. With no rows, nothing.
    pub fn headed<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_some() {
            self.gap();
            self.table([headings.map(String::from)].into_iter().chain(rows));
        }
    }
}

impl Display for Page {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}

/// Labelled lines, for [`Page::table`].
#[derive(Default)]
pub struct Facts(pub Vec<[String; 2]>);

impl Facts {
    pub fn add(&mut self, label: impl Display, text: impl Display) {
        self.0.push([label.to_string(), text.to_string()]);
    }

    pub fn add_some(&mut self, label: &str, text: Option<impl Display>) {
        text.into_iter().for_each(|text| self.add(label, text));
    }
}

/// `1 key`, `2 keys`.
pub fn counted<Count: Display + PartialEq + From<u8>>(count: Count, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1.into() { "" } else { "s" })
}

/// `3 due, 1 running`, without the counts that are zero.
pub fn nonzero<Count: Display + PartialEq + From<u8>, const N: usize>(counts: [(Count, &str); N]) -> String {
    let shown = counts.into_iter().filter(|(count, _)| *count != 0.into());
    shown.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
}

/// `head: tail`, or the head alone.
pub fn with_detail(head: impl Display, tail: &str) -> String {
    if tail.is_empty() { head.to_string() } else { format!("{head}: {tail}") }
}

/// The start of an error, for a column.
pub fn brief(text: Option<&str>) -> String {
    let text = text.unwrap_or_default();
    let start = truncated(text, MAX_BRIEF_BYTES);
    format!("{start}{}", if start.len() < text.len() { "…" } else { "" })
}

pub fn seconds(seconds: f64) -> Rounded {
    Rounded(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn ago(time: SystemTime) -> String {
    format!("{} ago", Rounded(time.elapsed().unwrap_or_default()))
}

/// The time in UTC after `span`, with the date unless it is today's.
pub fn time_after(span: Duration) -> String {
    let now = jiff::Timestamp::now();
    let then = now.checked_add(span).unwrap_or(jiff::Timestamp::MAX);
    let date = |time: jiff::Timestamp| time.strftime("%F").to_string();
    then.strftime(if date(then) == date(now) { "%T UTC" } else { "%F %T UTC" }).to_string()
}
