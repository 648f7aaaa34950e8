//! `--stdin`: one event a line.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::mem;

use anyhow::Context;
use paceline::internals::Printable;
use paceline::{Cause, Event, Handle};
use serde::Deserialize;

use super::lifetime::Ended;

/// Room for the longest key and the most labels that an event may have.
const MAX_LINE_BYTES: usize = 256 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    key: String,
    cause: Option<Cause>,
    labels: Option<BTreeMap<String, String>>,
    version: Option<String>,
    #[serde(default)]
    self_caused: bool,
}

/// Sends each line's event as soon as the line has ended. A bad line is reported and skipped.
pub fn feed(input: impl BufRead, handle: &Handle) -> anyhow::Result<Ended> {
    let mut ended = Ended::default();
    let mut number = 0_u64;
    let mut told_of_padding = false;
    let each = |line: &str| {
        number += 1;
        let send = |event: Event| {
            let key = event.key();
            if key.trim() != key && !mem::replace(&mut told_of_padding, true) {
                tracing::warn!(
                    "standard input, line {number}: the spaces around {key:?} are part of the key"
                );
            }
            handle.send(event).map_err(|error| error.to_string())
        };
        if let Err(problem) = parse(line).and_then(|event| event.map_or(Ok(()), send)) {
            tracing::error!("standard input, line {number}: {}; skipped", Printable(&problem));
            ended.skipped += 1;
        }
    };
    for_each_line(input, each).context("cannot read standard input")?;
    Ok(ended)
}

/// A line that is too long comes cut short, but still too long.
fn for_each_line(mut input: impl BufRead, mut each: impl FnMut(&str)) -> io::Result<()> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let (mut text, mut line) = (String::new(), String::new());
    loop {
        let bytes = match input.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            bytes => bytes?,
        };
        let at_end = bytes.is_empty();
        text.clear();
        text.reserve(decoder.max_utf8_buffer_length(bytes.len()).expect("a buffer is small"));
        let (_, read, _) = decoder.decode_to_string(bytes, &mut text, at_end);
        input.consume(read);
        for part in text.split_inclusive('\n') {
            if line.len() <= MAX_LINE_BYTES {
                line.push_str(part);
            }
            if part.ends_with('\n') {
                each(&line);
                line.clear();
            }
        }
        if at_end {
            each(&line);
            return Ok(());
        }
    }
}

fn parse(line: &str) -> Result<Option<Event>, String> {
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("longer than the limit of {} KiB", MAX_LINE_BYTES / 1024));
    }
    // Files that were joined with `cat` each bring their own byte order mark.
    let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if line.trim().is_empty() {
        return Ok(None);
    }
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err("not UTF-8 text".into());
    }
    let event = if line.trim_start().starts_with('{') {
        from_json(line)?
    } else if line.trim_start().starts_with("[{") || line.trim() == "[" {
        return Err("a JSON list; give one object a line, as jq -c '.[]' does".into());
    } else if line.contains('\r') {
        return Err("a carriage return inside the line; end lines with LF or CRLF".into());
    } else {
        Event::new(line, Cause::Changed)
    };
    match event.key() {
        "" => Err("the key is empty".into()),
        key if key.contains('\0') => Err("a NUL in the key; give one key a line, in UTF-8".into()),
        _ => Ok(Some(event)),
    }
}

fn from_json(line: &str) -> Result<Event, String> {
    let line: Line = serde_json::from_str(line).map_err(|error| {
        let problem = error.to_string().replace(" at line 1 column ", " at column ");
        format!(r#"{problem}; a line that starts with {{ is JSON such as {{"key":"a","cause":"changed"}}"#)
    })?;
    let mut event = Event::new(line.key, line.cause.unwrap_or(Cause::Changed)).self_caused(line.self_caused);
    if let Some(labels) = line.labels {
        event = event.labels(labels);
    }
    if let Some(version) = line.version {
        event = event.version(version);
    }
    Ok(event)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn events(bytes: &[u8], buffer: usize) -> Vec<Result<Event, String>> {
        let mut events = Vec::new();
        let input = BufReader::with_capacity(buffer, bytes);
        for_each_line(input, |line| events.extend(parse(line).transpose())).unwrap();
        events
    }

    #[test]
    fn every_way_to_save_the_lines_gives_the_same_events_however_they_are_split() {
        let clean = "é a\n{\"key\":\"b\",\"cause\":\"deleted\",\"labels\":{\"tier\":\"1\"}}\n";
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = [
            Ok(Event::new("é a", Cause::Changed)),
            Ok(Event::new("b", Cause::Deleted).labels([("tier", "1")])),
        ];
        for bytes in [clean.as_bytes(), clean.trim_end().as_bytes(), windows.as_bytes(), &utf16] {
            for buffer in [1, 2, 3, 8192] {
                assert_eq!(events(bytes, buffer), expected);
            }
        }
    }

    #[test]
    fn a_bad_line_says_why_and_the_next_is_read() {
        let long = "x".repeat(3 * MAX_LINE_BYTES);
        let cases: [(&[u8], &str); 9] = [
            (long.as_bytes(), "256 KiB"),
            (b"caf\xe9", "UTF-8"),
            (b"a\0b", "NUL"),
            (b"a\rb", "carriage return"),
            (br#"[{"key":"a"}]"#, "one object a line"),
            (br#"{"key":""}"#, "empty"),
            (br#"{"key":"a","cause":"edited"}"#, "`changed`"),
            (br#"{"kye":"a"}"#, "`key`"),
            (br#"{"key":"a""#, "column 10"),
        ];
        for (line, cause) in cases {
            let events = events(&[line, b"\nnext"].concat(), 8192);
            assert!(events[0].as_ref().is_err_and(|problem| problem.contains(cause)), "{cause}: {events:?}");
            assert_eq!(events[1..], [Ok(Event::new("next", Cause::Changed))]);
        }
    }
}
