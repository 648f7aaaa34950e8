//! Runs paceline and its peers in turn on the same work. `docs/performance.md` has the method and the figures.

mod compare;
mod extras;
mod meter;
mod ours;
mod peers;
mod quota_line;
mod work;

use clap::Parser;

use peers::Peer;
use work::Workload;

/// Benchmarks of paceline beside its peers. Linux only.
#[derive(Parser)]
#[command(name = "paceline-bench", args_conflicts_with_subcommands = true)]
struct Args {
    /// Print a line of JSON for each workload and peer, where `ratio` is the peer's cost over ours
    #[arg(long)]
    json: bool,
    /// How often each runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run only these workloads
    #[arg(long, value_delimiter = ',')]
    only: Vec<Workload>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Measure what has no peer; all but `churn` unless named
    Extras { names: Vec<extras::Extra> },
    /// One measurement, in a process of its own
    #[command(hide = true)]
    One { workload: Workload, peer: Peer },
    #[command(hide = true)]
    OneExtra { name: extras::Extra },
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    match args.command {
        None => compare::run(&args.only, args.rounds, args.json),
        Some(Command::Extras { names }) => extras::run_each(&names),
        Some(Command::OneExtra { name }) => on_tokio(name.run()),
        Some(Command::One { workload, peer }) => {
            println!("{}", serde_json::to_string(&on_tokio(peer.measure_here(workload))?)?);
            Ok(())
        }
    }
}

/// On a worker thread, as a source's task would be.
fn on_tokio<T: Send + 'static>(
    work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(runtime.spawn(work))?;
    runtime.shutdown_background();
    result
}

/// How the command line spells it.
fn name_of(value: impl clap::ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
