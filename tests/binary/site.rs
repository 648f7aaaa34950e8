//! A folder to run the binary in, with a reconciler that notes each of its runs.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use paceline_test_support::{Process, wait_for};
use tempfile::TempDir;

pub const PACELINE: &str = env!("CARGO_BIN_EXE_paceline");

const NOTE_THE_RUN: &str = r#"printf '%s\037%s\037%s\037%s\036' "$(date +%s%N)" "$PACELINE_KEY" "$PACELINE_CAUSE" "$PACELINE_FAILURES" >>runs"#;

#[derive(Clone, Debug)]
pub struct Run {
    pub at: Duration,
    pub key: String,
    pub cause: String,
    pub failures: u32,
}

pub struct Site {
    folder: TempDir,
    script: String,
}

impl Site {
    /// `script` is the reconciler. The folder `files` starts empty.
    pub fn new(script: &str) -> Self {
        let site = Self { folder: tempfile::tempdir().unwrap(), script: format!("{NOTE_THE_RUN}\n{script}") };
        fs::create_dir(site.path("files")).unwrap();
        site
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes a file so that nobody sees it half written.
    pub fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        self.write("staged", content);
        self.rename("staged", name);
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Points the symlink `name` at `target` in one step.
    pub fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path("staged")).unwrap();
        self.rename("staged", name);
    }

    /// Makes a FIFO.
    pub fn fifo(&self, name: &str) {
        assert!(Command::new("mkfifo").arg(self.path(name)).status().unwrap().success());
    }

    /// The summary of the runs since the last call.
    pub fn take_summary(&self) -> Vec<String> {
        let summary = self.summary();
        self.write("runs", "");
        summary
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn make_executable(&self, name: &str) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// `paceline run` with these arguments, and no reconciler.
    pub fn bare(&self, arguments: &str) -> Command {
        let mut command = Command::new(PACELINE);
        command.current_dir(self.folder.path()).env_remove("RUST_LOG").arg("run").args(arguments.split(' '));
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.bare(arguments);
        command.args(["--", "sh", "-c", &self.script]);
        command
    }

    /// As [`Site::command`], started by the program and options in `launcher`.
    pub fn command_under(&self, launcher: &[&str], arguments: &str) -> Command {
        let mut command = Command::new(launcher[0]);
        command.current_dir(self.folder.path()).env_remove("RUST_LOG").args(&launcher[1..]);
        command.arg(PACELINE).args(self.command(arguments).get_args());
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::start(&mut self.command(arguments))
    }

    /// The exit code and the log.
    pub fn finish(&self, arguments: &str, input: impl AsRef<[u8]>) -> (i32, String) {
        finish(&mut self.command(arguments), input)
    }

    pub fn runs(&self) -> Vec<Run> {
        let noted = self.read("runs");
        let whole = noted.split_inclusive('\x1e').filter_map(|run| run.strip_suffix('\x1e'));
        let runs = whole.map(|run| {
            let [at, key, cause, failures] = run.split('\x1f').collect::<Vec<_>>()[..] else {
                panic!("{run:?}")
            };
            let at = Duration::from_nanos(at.parse().unwrap());
            Run { at, key: key.into(), cause: cause.into(), failures: failures.parse().unwrap() }
        });
        runs.collect()
    }

    pub fn runs_of(&self, key: &str) -> Vec<Run> {
        self.runs().into_iter().filter(|run| run.key == key).collect()
    }

    /// Each run as `key cause`, sorted.
    pub fn summary(&self) -> Vec<String> {
        let mut runs: Vec<_> = self.runs().iter().map(|run| format!("{} {}", run.key, run.cause)).collect();
        runs.sort();
        runs
    }

    #[track_caller]
    pub fn wait_for_runs(&self, key: &str, count: usize) -> Vec<Run> {
        wait_for(&format!("{count} runs of {key}"), || {
            Some(self.runs_of(key)).filter(|runs| runs.len() >= count)
        })
    }

    #[track_caller]
    pub fn wait_for_cause(&self, key: &str, cause: &str) {
        wait_for(&format!("{key} {cause}"), || self.runs_of(key).into_iter().find(|run| run.cause == cause));
    }
}

pub fn finish(command: &mut Command, input: impl AsRef<[u8]>) -> (i32, String) {
    let mut process = Process::start(command);
    // One that refuses to start reads nothing.
    let _ = process.take_input().write_all(input.as_ref());
    (process.wait().code().unwrap(), process.log())
}

/// Whether the process exists and is no zombie, which has no command line.
pub fn is_alive(pid: &str) -> bool {
    !fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty()
}

/// The time from each run's start to the next one's.
pub fn gaps(runs: &[Run]) -> Vec<Duration> {
    runs.windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

pub fn backoff(settings: &str) -> String {
    format!("[backoff]\nsettings = {{ {settings} }}\n")
}
