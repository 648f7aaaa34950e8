//! A backoff on wit-bindgen alone, which shows what the SDK does for you and what another language must do.
//! An object's label `retry-seconds` sets its delay.
#![cfg(target_family = "wasm")]

wit_bindgen::generate!({ path: "../../../wit", world: "backoff-policy" });

use exports::paceline::policy::{backoff, setup};
use paceline::policy::context;
use paceline::policy::types::{FinishedRun, Outcome, Priority};

const SECOND: u64 = 1_000_000_000;
const DEFAULT_SECONDS: u64 = 30;

struct FromLabel;

impl setup::Guest for FromLabel {
    fn describe() -> setup::Info {
        setup::Info {
            name: env!("CARGO_PKG_NAME").into(),
            version: env!("CARGO_PKG_VERSION").into(),
            description: env!("CARGO_PKG_DESCRIPTION").into(),
            memo_format: 0,
            settings_schema: None,
        }
    }

    fn configure(_slot: String, settings: String) -> Result<(), String> {
        if settings == "{}" { Ok(()) } else { Err("this policy has no settings".into()) }
    }
}

impl backoff::Guest for FromLabel {
    fn after_run(run: FinishedRun) -> Option<backoff::Timer> {
        let after = match run.outcome {
            Outcome::Succeeded => run.hint?,
            Outcome::Terminal => return None,
            Outcome::Waiting | Outcome::Failed | Outcome::Throttled => {
                let seconds = context::label("retry-seconds").and_then(|text| text.parse().ok());
                seconds.unwrap_or(DEFAULT_SECONDS).saturating_mul(SECOND).max(run.hint.unwrap_or(0))
            }
        };
        Some(backoff::Timer { after, priority: Priority::Normal })
    }
}

export!(FromLabel);
