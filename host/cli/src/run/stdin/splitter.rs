//! Decides for each line whether it is a bare key, starts JSON, or belongs to JSON that started earlier.

use std::mem;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, MAX_ENTRY_BYTES};
use super::json::{RECORD_SEPARATOR, Scanner, is_value, starts_json, without_colors};

/// Turns text into entries, in bounded memory.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Splitter {
    lines_ended: u64,
    /// The start of the line that has not ended yet.
    line: String,
    /// That line was too long to hold, so its start has been dealt with.
    is_line_long: bool,
    /// There while a value is open, and to the end of the line that closes it.
    json: Option<Scanner>,
    /// The last value was broken, so the indented lines that follow are probably the rest of it.
    follows_broken_json: bool,
}

impl Splitter {
    /// For input that may start in the middle of an entry. It skips the first line, and what looks like the rest
    /// of a JSON value.
    pub fn after_gap() -> Self {
        Self { is_line_long: true, follows_broken_json: true, ..Self::default() }
    }

    pub fn push(&mut self, text: &str, send: &mut impl FnMut(Entry)) {
        for part in text.split_inclusive('\n') {
            let number = self.lines_ended + 1;
            if self.is_line_long {
                if let Some(json) = &mut self.json {
                    json.push(number, part, send);
                }
            } else {
                self.line.push_str(part);
                if part.ends_with('\n') || self.line.len() > MAX_ENTRY_BYTES + "\r\n".len() {
                    let line = mem::take(&mut self.line);
                    // Files that were joined with `cat` each bring their own byte order mark.
                    self.start_line(number, line.trim_start_matches('\u{feff}'), send);
                    self.is_line_long = true;
                }
            }
            if part.ends_with('\n') {
                self.lines_ended = number;
                self.is_line_long = false;
                if let Some(json) = self.json.take_if(|json| !json.is_open()) {
                    self.follows_broken_json = json.is_broken();
                }
            }
        }
    }

    /// The end of the input ends the last line.
    pub fn finish(&mut self, send: &mut impl FnMut(Entry)) {
        self.push("\n", send);
        if let Some(mut json) = self.json.take() {
            json.finish(send);
        }
    }

    /// Whether what comes next cannot be understood without what has come.
    pub fn is_mid_entry(&self) -> bool {
        !self.line.is_empty() || self.is_line_long || self.json.is_some()
    }

    fn start_line(&mut self, number: u64, line: &str, send: &mut impl FnMut(Entry)) {
        let starts_record = line.starts_with(RECORD_SEPARATOR);
        let line = line.trim_start_matches(RECORD_SEPARATOR);
        let plain = without_colors(line);
        if let Some(mut json) = self.json.take_if(|json| starts_record || !json.is_continued_by(&plain)) {
            json.finish(send);
        }
        let content = plain.trim();
        // Only a program that prints JSON marks a line so, which makes `"a"` or `null` no bare key.
        let is_marked_value = (starts_record || plain != line) && is_value(content);
        if let Some(json) = &mut self.json {
            json.check_line(number, &plain, send);
            json.push(number, line, send);
            return;
        }
        if content.is_empty() && line.ends_with('\n') {
            return;
        }
        self.follows_broken_json &= plain.starts_with([' ', '\t']);
        if starts_json(content) {
            self.json.insert(Scanner::default()).push(number, line, send);
        } else if self.follows_broken_json || is_marked_value || is_json_fragment(&plain) {
            send(Entry::bad(number, r#"a piece of JSON; if it is a key, give it as {"key":"…"}"#));
        } else if ["```", "// ", "/* "].iter().any(|start| content.starts_with(start)) {
            send(Entry::bad(
                number,
                r#"a comment or a Markdown fence; if it is a key, give it as {"key":"…"}"#,
            ));
        } else if line.ends_with('\n') {
            send(Entry::bare(number, line.trim_end_matches(['\r', '\n'])));
        } else {
            send(Entry::too_long(number));
        }
    }
}

/// A field, a list's element or closing brackets, as are left when the start of a value is missing.
fn is_json_fragment(line: &str) -> bool {
    let content = line.trim();
    if content.starts_with('"') {
        let mut texts = serde_json::Deserializer::from_str(content).into_iter::<IgnoredAny>();
        let is_text = texts.next().is_some_and(|text| text.is_ok());
        let rest = content[texts.byte_offset()..].trim_start();
        let is_indented = line.starts_with([' ', '\t']);
        return is_text && (rest.starts_with([':', ',', ']', '}']) || rest.is_empty() && is_indented);
    }
    content.strip_prefix(['}', ']', ',']).is_some_and(|rest| {
        rest.trim_start_matches(['}', ']', ',', ' ']).chars().next().is_none_or(|next| "{[\"".contains(next))
    })
}
