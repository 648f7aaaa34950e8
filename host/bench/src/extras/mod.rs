//! Measurements that have no peer. Each prints its own lines.

mod decision;
mod delays;
mod growth;

use std::process::Command;

use clap::ValueEnum;

use crate::{name_of, peers, quota_line};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Extra {
    /// A decision in Wasm, beside the same policy compiled natively
    Decision,
    /// The cost of a run as keys, and paused groups, grow in number
    Scale,
    /// How late timers are under load
    Lateness,
    /// The longest stall during a swap, `explain` and `top`, with 1,000,000 failing keys
    Stall,
    /// From building a controller to its first run
    StartUp,
    /// CPU time with 100,000 keys in backoff and nothing to do
    Idle,
    /// The time to serve many keys in line for one quota
    QuotaLine,
    /// Resident memory while keys come and go for ten minutes
    Churn,
}

/// Each in a process of its own, so that none inherits a heap or a compiled policy.
pub fn run_each(names: &[Extra]) -> anyhow::Result<()> {
    let is_wanted =
        |extra: &&Extra| if names.is_empty() { **extra != Extra::Churn } else { names.contains(extra) };
    for &extra in Extra::value_variants().iter().filter(is_wanted) {
        print!(
            "{}",
            peers::output(Command::new(std::env::current_exe()?).args(["one-extra", &name_of(extra)]))?
        );
    }
    Ok(())
}

impl Extra {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Decision => decision::wasm_and_native(),
            Self::Scale => growth::scale().await,
            Self::Lateness => delays::lateness().await,
            Self::Stall => delays::stall().await,
            Self::StartUp => delays::start_up().await,
            Self::Idle => growth::idle().await,
            Self::Churn => growth::churn().await,
            Self::QuotaLine => {
                for keys in [10_000, 100_000, 1_000_000] {
                    let took = tokio::task::spawn_blocking(move || quota_line::measure(keys)).await??;
                    println!("quota line: {keys} keys, {:.2?} a key", took / keys as u32);
                }
                Ok(())
            }
        }
    }
}
