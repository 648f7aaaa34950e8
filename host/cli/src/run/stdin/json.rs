//! Finds the entries in JSON that arrives in pieces, and may be broken.
//!
//! It follows only strings and brackets, which is enough to tell where an entry ends, and leaves the parsing to
//! serde_json. A stream parser could not go on after a mistake, or tell what is left of a broken value from
//! the bare keys that follow it.

use std::borrow::Cow;
use std::mem;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, MAX_ENTRY_BYTES};

/// Starts each value of a JSON text sequence (RFC 7464), as `jq --seq` writes them.
pub const RECORD_SEPARATOR: char = '\x1e';
const ESCAPE: char = '\x1b';

/// Reads one object or list, and any that follow it on its last line.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Scanner {
    /// How many brackets are open, and a bit for each of the innermost 64 that is set if it is a list's.
    depth: u64,
    lists: u64,
    is_in_string: bool,
    is_escaped: bool,
    /// In a colour code, as `jq -C` writes them between tokens.
    is_in_color: bool,
    /// The last character that is not white space.
    previous: char,
    /// The outermost bracket is a list's, so that the entries are its elements.
    is_list: bool,
    /// The outermost bracket is the last thing on its line, as pretty printers leave it.
    is_pretty: bool,
    /// The value has a mistake, which has been reported. No more of it counts.
    is_broken: bool,
    first_line: u64,
    /// Bytes so far on the current line.
    column: usize,
    element: Option<Element>,
}

/// The text of an entry, from its first character until it is clear that nothing wrong follows it.
#[derive(Clone, Deserialize, Serialize)]
struct Element {
    line: u64,
    column: usize,
    text: String,
    is_closed: bool,
}

impl Scanner {
    /// Whether a bracket is still open.
    pub fn is_open(&self) -> bool {
        self.depth > 0
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Whether `line` belongs to the open value. If not, that value was cut short.
    pub fn is_continued_by(&self, line: &str) -> bool {
        let content = line.trim();
        let is_indented = line.starts_with([' ', '\t']);
        if self.expects_value() && starts_value(content) {
            return true;
        }
        if starts_json(content) {
            return is_indented && self.is_pretty;
        }
        self.is_pretty
            || is_indented
            || content.is_empty()
            || content.contains('"')
            || content.starts_with([',', ':', '}', ']'])
            || content.ends_with([',', ':', '}', ']'])
    }

    fn expects_value(&self) -> bool {
        self.previous == ':' || self.lists & 1 == 1 && matches!(self.previous, '[' | ',')
    }

    /// Takes a line, or a piece of a long one.
    pub fn push(&mut self, line: u64, text: &str, send: &mut impl FnMut(Entry)) {
        for character in text.chars() {
            self.take(line, character, send);
            self.column = if character == '\n' { 0 } else { self.column + character.len_utf8() };
        }
    }

    /// Reports a value that is still open.
    pub fn finish(&mut self, send: &mut impl FnMut(Entry)) {
        if self.is_open() {
            self.fail(self.first_line, "the JSON that starts here is never closed", send);
        }
    }

    fn take(&mut self, line: u64, character: char, send: &mut impl FnMut(Entry)) {
        if mem::take(&mut self.is_in_color) && (character == 'm' || is_color_parameter(character)) {
            self.is_in_color = character != 'm';
        } else if self.is_in_string {
            self.keep(character);
            if character == '\n' {
                self.is_in_string = false;
                self.is_escaped = false;
                self.fail(line, "a JSON text has no closing quote", send);
            } else if !mem::take(&mut self.is_escaped) {
                self.is_escaped = character == '\\';
                self.is_in_string = character != '"';
            }
        } else if matches!(character, ESCAPE | RECORD_SEPARATOR) {
            self.is_in_color = character == ESCAPE;
        } else if matches!(character, ' ' | '\t' | '\r' | '\n' | '\u{feff}') {
            self.keep(character);
            if character == '\n' && !self.is_open() {
                self.send_element(send);
            }
            self.is_pretty |= character == '\n' && self.depth == 1 && matches!(self.previous, '{' | '[');
        } else {
            if !self.is_broken {
                self.note_structure(line, character, send);
            }
            self.keep(character);
            self.previous = character;
            match character {
                '"' => self.is_in_string = true,
                '{' | '[' => {
                    self.depth += 1;
                    self.lists = self.lists << 1 | u64::from(character == '[');
                }
                '}' | ']' if self.is_open() => self.close_bracket(line, character, send),
                _ => {}
            }
        }
    }

    /// Starts and ends entries, at a character that is outside all strings.
    fn note_structure(&mut self, line: u64, character: char, send: &mut impl FnMut(Entry)) {
        let new_element = Element { line, column: self.column, text: String::new(), is_closed: false };
        match (self.depth, character) {
            (0, '{' | '[') => {
                self.send_element(send);
                self.is_list = character == '[';
                self.is_pretty = false;
                self.first_line = line;
                self.element = (!self.is_list).then_some(new_element);
            }
            (0, ',') => {}
            (0, _) => self.fail(line, &format!("text after the JSON, at column {}", self.column + 1), send),
            (1, _) if !self.is_list => {}
            (1, ',' | ']') => self.send_element(send),
            (1, _) if matches!(self.previous, '[' | ',') => self.element = Some(new_element),
            // A missing quote shows like this, and turns what lies between the texts into texts.
            (1, _) if matches!(character, '"' | '{' | '[') || matches!(self.previous, '"' | '}' | ']') => {
                self.fail(line, &format!("expected `,` or `]` at column {}", self.column + 1), send);
            }
            _ => {}
        }
    }

    fn close_bracket(&mut self, line: u64, bracket: char, send: &mut impl FnMut(Entry)) {
        if self.depth <= 64 && (self.lists & 1 == 1) != (bracket == ']') {
            self.fail(line, &format!("`{bracket}` at column {} closes nothing", self.column + 1), send);
        }
        self.depth -= 1;
        self.lists >>= 1;
        if self.depth == u64::from(self.is_list) {
            if self.is_list {
                self.send_element(send);
            } else if let Some(element) = &mut self.element {
                element.is_closed = true;
            }
        }
    }

    /// An entry that is too long is cut short, but is still too long.
    fn keep(&mut self, character: char) {
        if let Some(element) = &mut self.element
            && !element.is_closed
            && element.text.len() <= MAX_ENTRY_BYTES
        {
            element.text.push(character);
        }
    }

    fn send_element(&mut self, send: &mut impl FnMut(Entry)) {
        if let Some(element) = self.element.take() {
            let entry = Entry::json(element.line, element.column, &element.text);
            // Its brackets may have closed too soon, so that the rest of it is still to come.
            self.is_broken |= entry.event.is_err() && !self.is_list && self.is_pretty;
            send(entry);
        }
    }

    /// Gives up on the value, and reports that once: in serde_json's words if it has any, or as `problem`.
    fn fail(&mut self, line: u64, problem: &str, send: &mut impl FnMut(Entry)) {
        let parsed = self.element.take().map(|it| Entry::json(it.line, it.column, &it.text));
        if mem::replace(&mut self.is_broken, true) {
            return;
        }
        let mut entry =
            parsed.filter(|entry| entry.event.is_err()).unwrap_or_else(|| Entry::bad(line, problem));
        if self.is_list && self.is_open() {
            entry.event = entry.event.map_err(|problem| format!("{problem}; with the rest of its list"));
        }
        send(entry);
    }

    /// Reports a line inside a pretty-printed value that cannot be JSON. The value may never be closed, and
    /// then nothing else would say where the keys after it went.
    pub fn check_line(&mut self, number: u64, line: &str, send: &mut impl FnMut(Entry)) {
        let is_stray = line.starts_with(|first: char| !first.is_whitespace() && !"\"{}[],:".contains(first));
        let is_value = self.previous == ':' || self.expects_value() && starts_value(line);
        if is_stray && self.is_pretty && !is_value {
            self.is_broken = false;
            self.element = None;
            let problem =
                format!("inside the JSON that starts at line {}, which is not closed", self.first_line);
            self.fail(number, &problem, send);
        }
    }
}

/// `line` without its colour codes.
pub fn without_colors(line: &str) -> Cow<'_, str> {
    let Some((before, coded)) = line.split_once(ESCAPE) else { return line.into() };
    let mut plain = before.to_owned();
    for part in coded.split(ESCAPE) {
        match part.trim_start_matches(is_color_parameter).strip_prefix('m') {
            Some(text) => plain.push_str(text),
            None => plain.extend(["\x1b", part]),
        }
    }
    plain.into()
}

/// What stands between the escape and the `m` of a colour code.
fn is_color_parameter(character: char) -> bool {
    matches!(character, '[' | ';' | '0'..='9')
}

/// Whether `content` is one whole JSON value.
pub fn is_value(content: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(content).is_ok()
}

fn starts_value(content: &str) -> bool {
    content.starts_with(['{', '[', '"']) || content.split([',', ']', '}']).next().is_some_and(is_value)
}

/// Whether a line starts an object or a list. Keys such as `[::1]:80` and `[prod] web` do not.
pub fn starts_json(content: &str) -> bool {
    let Some(rest) = content.strip_prefix('[') else { return content.starts_with('{') };
    rest.trim_start().starts_with(['{', '"', '\''])
        || rest.contains("\",")
        || !rest.contains(']') && (rest.ends_with(',') || !rest.contains(char::is_alphanumeric))
        || serde_json::from_str::<IgnoredAny>(content).map_or_else(|error| error.is_eof(), |_| true)
}
