use std::hint::black_box;
use std::process::Command;
use std::time::Duration;

use anyhow::anyhow;
use paceline::Outcome;
use paceline::internals::{About, FinishedRun, Instant};
use paceline::policy::internals::{Guest, Host};
use paceline::policy::{Policy, Slot};
use serde_json::json;

use crate::meter::cpu_time;
use crate::peers;

const DECISIONS: u32 = 10_000_000;

/// `exponential` on a third failure, which draws one random number. The retry budget is off, since natively its memo
/// would time the SDK's fake host.
pub fn wasm_and_native() -> anyhow::Result<()> {
    let policy = Policy::standard("exponential")?.settings(json!({ "retry_budget": { "every": "0s" } }));
    let mut guest = Guest::start(&policy, Slot::Backoff, &Host::live())?;
    let (key, group) = ("ns-17/object-123456".into(), "ns-17".into());
    let run = FinishedRun {
        ended: Instant::from_nanos(1 << 60),
        took: Duration::ZERO,
        outcome: Outcome::Failed,
        cost: 1,
        failures: 3,
        attempts: 3,
        last_delay: Duration::from_millis(10),
        hint: None,
        backoff_left: None,
        live: true,
        replay: false,
    };
    let before = cpu_time();
    for _ in 0..DECISIONS {
        black_box(guest.after_run(About::new(&key, &group), &run).map_err(|fault| anyhow!("{fault:?}"))?);
    }
    println!("decision: {:?} in the sandbox", (cpu_time() - before) / DECISIONS);
    let native = peers::output(Command::new(peers::build("native")?).arg(DECISIONS.to_string()))?;
    println!("decision: {} compiled natively", native.trim());
    Ok(())
}
