//! `paceline simulate`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use paceline_sim::Scenario;

use crate::output::Output;
use crate::page::Page;

#[derive(clap::Args)]
pub struct Args {
    /// A policy file with a duration, events, a scripted reconciler and expectations
    file: PathBuf,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Also write a page with the rate over time and a timeline for each key
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The seed of all randomness, in place of the file's
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A summary for people
    Text,
    /// The summary, as one line of JSON
    Json,
    /// A line of JSON for each run, then a summary
    Jsonl,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let page = args.html.map(|path| Page::new(path, [&args.file])).transpose()?;
    let mut scenario = Scenario::load(&args.file)?;
    if let Some(seed) = args.seed {
        scenario = scenario.seed(seed);
    }
    let mut output = Output::new(args.format == Format::Jsonl);
    let result =
        scenario.run_with(|run| output.run(run, None, || run.start().div_duration_f64(scenario.duration())));
    let report = output.finish(result)?;
    if let Some(page) = page {
        page.write(&report.html())?;
    }
    match args.format {
        Format::Text => output.print(|out| write!(out, "{report}"))?,
        Format::Json | Format::Jsonl => {
            output.print(|out| report.write_summary(out))?;
            report.warnings().iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))?;
            report.unmet().iter().try_for_each(|unmet| writeln!(io::stderr(), "not met: {unmet}"))?;
        }
    }
    Ok(if report.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
