use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use paceline_test_support::{in_repository, tool};
use tempfile::TempDir;

/// An empty folder outside the repository, and a shell that has paceline and an author's tools.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Runs a script that must succeed, and gives all that it printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let (code, printed) = self.try_run(script);
        assert_eq!(code, Some(0), "{script}\n--- printed ---\n{printed}");
        printed
    }

    /// The exit code of a script that stops at its first error, and all that it printed.
    pub fn try_run(&self, script: &str) -> (Option<i32>, String) {
        let paceline = Path::new(env!("CARGO_BIN_EXE_paceline")).parent().unwrap().to_owned();
        let tools = ["rust-wasi/bin", "cargo-component/bin", "python/bin"].map(tool);
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [paceline].into_iter().chain(tools).chain(env::split_paths(&inherited));

        let mut shell = Command::new("bash");
        shell.args(["-euc", &format!("exec 2>&1\n{script}")]).current_dir(self.0.path());
        for hosts in
            ["CARGO", "CARGO_TARGET_DIR", "LD_LIBRARY_PATH", "RUSTC", "RUSTFLAGS", "RUSTUP_TOOLCHAIN"]
        {
            shell.env_remove(hosts);
        }
        let output = shell
            .env("PATH", env::join_paths(path).unwrap())
            .env("REPOSITORY", in_repository(""))
            // Each crate keeps its own `target`, but all share the work on their dependencies.
            .env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("authors"))
            .env("CARGO_INCREMENTAL", "0")
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// What a reader of a page does: each `sh` block as it is, and each block marked `file=PATH` written there.
pub fn script_of(markdown: &str) -> String {
    let mut script = String::new();
    for block in markdown.split("```").skip(1).step_by(2) {
        let (info, body) = block.split_once('\n').unwrap();
        if info == "sh" {
            script += body;
        } else if let Some((_, path)) = info.split_once(" file=") {
            script += &format!("cat >{path} <<'END_OF_FILE'\n{body}END_OF_FILE\n");
        }
    }
    assert!(script.contains("paceline "), "the page has no commands");
    script
}
