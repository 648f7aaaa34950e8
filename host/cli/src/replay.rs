//! `paceline replay`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use paceline::config::internals::Span;
use paceline_sim::internals::{Contender, Options, Recording};

use crate::output::Output;
use crate::page::Page;

#[derive(clap::Args)]
pub struct Args {
    /// What `paceline run --record` wrote, or is still writing
    trace: PathBuf,
    /// Policy file A, usually the one in force; the standard policies if left out
    #[arg(long, value_name = "A")]
    config: Option<PathBuf>,
    /// Policy file B, to compare with A
    #[arg(long, value_name = "B")]
    against: Option<PathBuf>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Also write a page with the comparison, the rate over time and a timeline for each key
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Go on for this long after the recording ends, to see slower policies catch up
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    extend: Span,
    /// Take one token of this quota in each run that was recorded with no take (repeatable)
    #[arg(long, value_name = "QUOTA")]
    take: Vec<String>,
    /// Replay a truncated or damaged trace as far as it is whole
    #[arg(long)]
    partial: bool,
    /// The seed of all randomness
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The comparison, for people
    Text,
    /// The comparison, as one line of JSON
    Json,
    /// A line of JSON for each run, recorded and replayed, then the comparison
    Jsonl,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let inputs = [Some(&args.trace), args.config.as_ref(), args.against.as_ref()];
    let page = args.html.map(|path| Page::new(path, inputs.into_iter().flatten())).transpose()?;
    let recording = Recording::read(&args.trace, args.partial)?;
    let first = Contender::load(args.config.as_deref())?;
    let second = args.against.map(|path| Contender::load(Some(&path))).transpose()?;
    let options = Options { seed: args.seed, extend: args.extend.into(), take: args.take };

    let (duration, passes) = (recording.duration(&options), if second.is_some() { 2.0 } else { 1.0 });
    let mut output = Output::new(args.format == Format::Jsonl);
    let result = recording.compare((&first, second.as_ref()), &options, |side, run| {
        output.run(run, Some(side), || match side {
            "recorded" => 0.0,
            _ => (f64::from(side == "against") + run.start().div_duration_f64(duration)) / passes,
        })
    });
    let comparison = output.finish(result)?;
    if let Some(page) = page {
        page.write(&comparison.html())?;
    }
    output.print(|out| match args.format {
        Format::Text => write!(out, "{comparison}"),
        Format::Json | Format::Jsonl => comparison.write_summary(out),
    })?;
    Ok(ExitCode::SUCCESS)
}
