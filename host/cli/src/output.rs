//! What `simulate` and `replay` show as they go: runs on standard output, or a progress bar.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use paceline_sim::Run;
use paceline_sim::internals::write_run;

/// A simulation that ends sooner shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);
const RUNS_PER_LOOK: u64 = 256;
const BAR_STEPS: u64 = 1000;

pub struct Output {
    out: BufWriter<StdoutLock<'static>>,
    lists_runs: bool,
    failure: Option<io::Error>,
    runs: u64,
    /// When the bar is to appear, unless it would not be seen or would mix with the runs.
    bar_due: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Output {
    pub fn new(lists_runs: bool) -> Self {
        let has_room = io::stderr().is_terminal() && !(lists_runs && io::stdout().is_terminal());
        let bar_due = has_room.then(|| Instant::now() + PATIENCE);
        let out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        Self { out, lists_runs, failure: None, runs: 0, bar_due, bar: None }
    }

    /// `share_done` is from 0 to 1. It breaks when standard output takes no more.
    pub fn run(
        &mut self,
        run: &Run,
        side: Option<&str>,
        share_done: impl FnOnce() -> f64,
    ) -> ControlFlow<()> {
        self.runs += 1;
        if self.runs.is_multiple_of(RUNS_PER_LOOK) && self.bar_due.is_some_and(|due| due <= Instant::now()) {
            let bar = self.bar.get_or_insert_with(new_bar);
            bar.set_position((share_done() * BAR_STEPS as f64) as u64);
            bar.set_message(format!("{} runs", indicatif::HumanCount(self.runs)));
        }
        if self.lists_runs {
            self.failure = write_run(&mut self.out, run, side).err();
        }
        if self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Clears the bar, and gives what the simulation did, or the reason that it was stopped.
    pub fn finish<T>(&mut self, result: Result<T, paceline_sim::Error>) -> anyhow::Result<T> {
        self.bar = None;
        match self.failure.take() {
            Some(failure) => Err(failure.into()),
            None => Ok(result?),
        }
    }

    pub fn print(
        mut self,
        write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>,
    ) -> io::Result<()> {
        write(&mut self.out).and_then(|()| self.out.flush())
    }
}

fn new_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:40} {percent:>3}%  {msg}, {eta} left").expect("a valid template");
    ProgressBar::new(BAR_STEPS).with_style(style).with_finish(ProgressFinish::AndClear)
}
