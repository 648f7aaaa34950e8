//! What a command's exit status and last lines say about its run.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use paceline::config::internals::Span;
use paceline::internals::truncated;
use paceline::{Done, Failure};
use serde::Deserialize;
use serde_json::{Map, Value};

const MAX_ERROR_BYTES: usize = 1024;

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

fn read(line: &[u8]) -> serde_json::Result<Report> {
    let (line, _) = encoding_rs::UTF_8.decode_with_bom_removal(line);
    match serde_json::from_str::<Map<String, Value>>(&line) {
        Ok(fields) if fields.contains_key("outcome") || fields.contains_key("hint") => {
            serde_json::from_value(fields.into())
        }
        _ => Ok(Report::default()),
    }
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
