//! The event that one entry of the input stands for: a bare key, or a JSON object or text.

use std::collections::BTreeMap;

use paceline::{Cause, Event};
use serde::Deserialize;

use crate::run::fingerprint;

/// Room for the longest key and the most labels that an event may have.
pub const MAX_ENTRY_BYTES: usize = 256 * 1024;

pub struct Entry {
    /// Where it starts, or where its mistake is.
    pub line: u64,
    pub event: Result<Event, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Object {
    key: String,
    cause: Option<Cause>,
    labels: Option<BTreeMap<String, String>>,
    version: Option<String>,
    #[serde(default)]
    self_caused: bool,
}

impl Entry {
    pub fn bad(line: u64, problem: impl Into<String>) -> Self {
        Self { line, event: Err(problem.into()) }
    }

    pub fn too_long(line: u64) -> Self {
        Self::bad(line, too_long())
    }

    pub fn bare(line: u64, text: &str) -> Self {
        let event = check_text(text).and_then(|()| match text.contains('\r') {
            true => Err("a carriage return inside the line; end lines with LF or CRLF".into()),
            false => check_key(Event::new(text, Cause::Changed)),
        });
        Self { line, event }
    }

    /// `column` is the number of bytes before `text` on its line.
    pub fn json(line: u64, column: usize, text: &str) -> Self {
        if let Err(problem) = check_text(text) {
            return Self::bad(line, problem);
        }
        let event = match text.as_bytes().first() {
            Some(b'{') => serde_json::from_str(text.trim_end()).map(Object::into_event),
            _ => serde_json::from_str::<String>(text.trim_end()).map(|key| Event::new(key, Cause::Changed)),
        };
        let error = match event {
            Ok(event) => return Self { line, event: check_key(event) },
            Err(error) => error,
        };
        let message = error.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        let column = error.column() + if error.line() == 1 { column } else { 0 };
        let advice =
            r#"JSON is an object such as {"key":"a","cause":"changed"}, or a list of those or of texts"#;
        Self::bad(
            line + error.line().saturating_sub(1) as u64,
            format!("{problem} at column {column}; {advice}"),
        )
    }
}

impl Object {
    fn into_event(self) -> Event {
        let mut event =
            Event::new(self.key, self.cause.unwrap_or(Cause::Changed)).self_caused(self.self_caused);
        if let Some(labels) = self.labels {
            let version = fingerprint::of_parts(labels.iter().flat_map(|(name, value)| [name, value]));
            event = event.labels(labels).metadata_version(version);
        }
        if let Some(version) = self.version {
            event = event.version(version);
        }
        event
    }
}

fn check_text(text: &str) -> Result<(), String> {
    if text.len() > MAX_ENTRY_BYTES {
        return Err(too_long());
    }
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("not UTF-8 text".into());
    }
    Ok(())
}

fn too_long() -> String {
    format!("longer than the limit of {} KiB", MAX_ENTRY_BYTES / 1024)
}

fn check_key(event: Event) -> Result<Event, String> {
    match event.key() {
        "" => Err("the key is empty".into()),
        key if key.contains('\0') => Err("a NUL in the key; give one key a line, in UTF-8".into()),
        _ => Ok(event),
    }
}
