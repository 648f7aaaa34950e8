//! What a command's exit status and last lines say about its run.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use paceline::config::internals::Span;
use paceline::internals::truncated;
use paceline::{Done, Failure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::relay::MAX_LINE_BYTES;

const MAX_ERROR_BYTES: usize = 1024;
/// A line that has one of these is a report.
const FIELDS: [&str; 2] = ["outcome", "hint"];

/// The last line of standard output, if it is a JSON object with an `outcome` or a `hint`.
#[derive(Default, Deserialize)]
struct Report {
    outcome: Option<Said>,
    hint: Option<Span>,
    error: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Said {
    Succeeded,
    Gone,
    Waiting,
    Failed,
    Throttled,
    Terminal,
}

pub fn conclude(status: ExitStatus, last_output: &[u8], last_error: &[u8]) -> Result<Done, Failure> {
    let report =
        read(last_output).map_err(|error| format!("the command's last line is no valid report: {error}"))?;
    let hint = report.hint.map(Duration::from);
    let error = || report.error.clone().unwrap_or_else(|| describe(status, last_error));
    let failure = match report.outcome {
        None | Some(Said::Succeeded) if status.success() => {
            return Ok(hint.map_or_else(Done::ok, Done::again_in));
        }
        Some(Said::Gone) if status.success() => return Ok(Done::gone()),
        Some(Said::Waiting) => return Ok(hint.map_or_else(Done::waiting, Done::waiting_for)),
        Some(Said::Throttled) => Failure::throttled(error()),
        Some(Said::Terminal) => Failure::terminal(error()),
        None | Some(Said::Failed) => Failure::from(error()),
        // It failed after it had claimed success, so the hint is for a success that did not happen.
        Some(Said::Succeeded | Said::Gone) => return Err(Failure::from(error())),
    };
    Err(match hint {
        Some(hint) => failure.retry_after(hint),
        None => failure,
    })
}

fn read(line: &[u8]) -> Result<Report, String> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(line);
    match serde_json::from_str::<Map<String, Value>>(text.trim_end()) {
        Ok(fields) if FIELDS.iter().any(|name| fields.contains_key(*name)) => {
            serde_json::from_value(fields.into()).map_err(|error| error.to_string())
        }
        Err(error) if is_meant_as_report(&text) => Err(match line.len() {
            MAX_LINE_BYTES.. => format!("it is longer than {} KiB", MAX_LINE_BYTES >> 10),
            _ => format!("it is not JSON: {error}"),
        }),
        _ => Ok(Report::default()),
    }
}

/// Allows for the quotes that a shell eats, and for those that Python prints.
fn is_meant_as_report(text: &str) -> bool {
    let mut field_names =
        text.split(['{', ',']).filter_map(|field| field.split_once(':')).map(|(name, _)| name);
    text.trim_start().starts_with('{')
        && (FIELDS.iter().any(|name| text.contains(&format!("\"{name}\"")))
            || field_names.any(|name| FIELDS.contains(&name.trim_matches([' ', '\'', '"', '\\']))))
}

fn describe(status: ExitStatus, last_error: &[u8]) -> String {
    let ending = match (status.code(), status.signal()) {
        (Some(code), _) => format!("exit {code}"),
        (None, signal) => format!("killed by signal {}", signal.unwrap_or_default()),
    };
    match truncated(String::from_utf8_lossy(last_error).trim(), MAX_ERROR_BYTES) {
        "" => ending,
        line => format!("{ending}: {line}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_report_is_an_error() {
        let broken = [
            r#"{"outcome":"waiting","hint":"30s",}"#,
            r#"  {"hint":"30s""#,
            r#"{"error":"no" "outcome":"failed"}"#,
            r#"{"outcome":"failed","error":"no "such" zone"}"#,
            r#"{\"outcome\":\"failed\"}"#,
            "{'id': 7, 'outcome': 'failed'}",
            "{outcome:failed}",
        ];
        for line in broken {
            assert!(read(line.as_bytes()).is_err_and(|error| error.contains("not JSON")), "{line}");
        }
    }

    #[test]
    fn other_output_is_no_report() {
        let others = [
            "}",
            "{unfinished",
            "{job 7} hint: try --force",
            r#"the "outcome" was good"#,
            r#"{"job":{"outcome":"failed"}}"#,
            r#"{"outcomes":3,}"#,
        ];
        for line in others {
            assert!(read(line.as_bytes()).is_ok_and(|report| report.outcome.is_none()), "{line}");
        }
    }
}
