use std::fs;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// A child process that is killed when dropped. Its output is shown if the test fails.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// Starts `command` with a pipe for its input, and both of its outputs in one log.
    pub fn start(command: &mut Command) -> Self {
        Self::start_redirected(command, |command| command)
    }

    /// As [`start`](Self::start), with only the input and outputs that `redirect` does not set itself.
    pub fn start_redirected(
        command: &mut Command,
        redirect: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let output = NamedTempFile::new().expect("a temporary file");
        let log = || output.as_file().try_clone().expect("a file descriptor");
        let child = redirect(command.stdin(Stdio::piped()).stdout(log()).stderr(log())).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), output }
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a child of ours");
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its input. Drop it to end the input.
    pub fn take_input(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("the input is taken once")
    }

    /// All that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).expect("the log")).into_owned()
    }

    /// Waits until it has printed `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// Waits until it exits.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.child.try_wait().expect("a child of ours"))
    }

    /// Sends SIGTERM, and waits until it exits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        if self.child.try_wait().expect("a child of ours").is_none() {
            self.signal(Signal::TERM);
        }
        self.wait()
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(6000))..];
            eprintln!("--- the last output of process {} ---\n{tail}", self.id());
        }
    }
}
