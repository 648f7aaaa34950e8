//! `paceline check`: what a policy is, and how it stands up to seeded questions.

mod exam;
mod question;
mod report;
mod sampler;
mod target;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use paceline::policy::{Policy, Slot};
use serde_json::Value;
use tracing::subscriber::{self, NoSubscriber};

use self::exam::Exam;

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm policy, a standard policy's name, an oci:// reference, a policy file or a scenario
    #[arg(value_name = "FILE")]
    target: PathBuf,
    /// The slot to check a single policy in [default: each that it can fill]
    #[arg(long)]
    slot: Option<Slot>,
    /// A single policy's settings, as a JSON object or a TOML inline table
    #[arg(long, value_parser = parse_settings)]
    settings: Option<Value>,
    /// The same seed asks the same questions
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many varied questions to ask in each slot
    #[arg(long, default_value = "3000")]
    questions: NonZeroU32,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    // Pulled while the log is on, which warns if a cached copy stands in for the registry.
    let reference = args.target.to_str().filter(|target| target.starts_with("oci://"));
    let pulled = reference.map(Policy::pull).transpose()?;
    // The report says what went wrong, and a guest's own lines would drown it.
    let passed = subscriber::with_default(NoSubscriber::default(), || check(&args, pulled, &mut out))?;
    writeln!(out, "{}", if passed { "passed" } else { "FAILED" })?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(args: &Args, pulled: Option<Policy>, out: &mut impl Write) -> anyhow::Result<bool> {
    let target = match target::load(args, pulled) {
        Err(error) if target::is_fault(&error) => {
            writeln!(out, "{error}")?;
            return Ok(false);
        }
        loaded => loaded?,
    };
    for note in &target.notes {
        writeln!(out, "{note}\n")?;
    }
    let mut passed = true;
    for candidate in &target.candidates {
        report::write_policy(out, candidate)?;
        for (slot, policy) in &candidate.uses {
            let results =
                Exam::new(policy, *slot, &target.host, &candidate.info, args.seed).run(args.questions.get());
            report::write_results(out, policy, *slot, &results, &target.host.limits)?;
            passed &= results.findings.is_empty();
        }
    }
    Ok(passed)
}

fn parse_settings(text: &str) -> Result<Value, String> {
    let settings = serde_json::from_str(text).or_else(|as_json| {
        let as_toml = text.parse::<toml::Value>().map_err(|as_toml| {
            format!("it is neither JSON ({as_json}) nor TOML ({})", as_toml.message().trim_end())
        })?;
        serde_json::to_value(as_toml).map_err(|error| error.to_string())
    })?;
    if settings.is_object() { Ok(settings) } else { Err(r#"give a table, such as '{ base = "5s" }'"#.into()) }
}
