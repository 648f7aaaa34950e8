use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::Command;

use paceline_sim::{Run, Scenario};
use serde_json::Value;
use tempfile::TempDir;

/// A folder in which the binary runs.
pub struct Desk(TempDir);

pub struct Outputs {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command
    }

    pub fn paceline(&self, arguments: &str) -> Outputs {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outputs {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Outputs {
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &str) {
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "{}", self.stderr);
        assert!(self.stderr.contains(words), "{words:?} is not in {:?}", self.stderr);
    }
}

pub fn runs(scenario: &Scenario) -> Vec<Run> {
    let mut runs = Vec::new();
    let keep = |run: &Run| {
        runs.push(run.clone());
        ControlFlow::Continue(())
    };
    scenario.run_with(keep).unwrap();
    runs
}
