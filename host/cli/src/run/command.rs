//! The reconciler that starts a command for each run.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs};

use paceline::{Done, Failure, Run};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpgid};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

use super::lifetime::Lifetime;
use super::reconciler::cause_name;
use super::relay::{Outlet, relay};
use super::report::conclude;

/// How long to wait for init to reap what is left of a killed group. Some containers' init never does.
const REAPING: Duration = Duration::from_secs(2);

pub struct Command {
    program: OsString,
    arguments: Vec<OsString>,
    has_started: AtomicBool,
    lifetime: Lifetime,
}

impl Command {
    /// Refuses a program that is not there, without waiting for the first event.
    pub fn new(program: &OsStr, arguments: &[OsString], lifetime: Lifetime) -> anyhow::Result<Self> {
        if let Err(problem) = find(Path::new(program)) {
            anyhow::bail!("cannot start {}: {problem}", program.display());
        }
        let has_started = AtomicBool::new(false);
        Ok(Self { program: program.to_owned(), arguments: arguments.to_vec(), has_started, lifetime })
    }

    pub async fn reconcile(&self, run: Run, input: Option<Vec<u8>>) -> Result<Done, Failure> {
        let mut group = Group(self.start(&run, input.is_some())?);
        let abandoned = CancellationToken::new();
        let _when_dropped = abandoned.clone().drop_guard();
        // A timeout drops this future. The task outlives it, and holds the key until the group is gone.
        let task = tokio::spawn(async move {
            let result = abandoned.run_until_cancelled(group.finish(input)).await;
            group.kill().await;
            drop(run);
            result
        });
        let (status, output, errors) = task.await?.expect("only dropping this future abandons the task")?;
        conclude(status, &output, &errors)
    }

    fn start(&self, run: &Run, has_input: bool) -> Result<Child, String> {
        let child = tokio::process::Command::new(&self.program)
            .args(&self.arguments)
            .env("PACELINE_KEY", run.key())
            .env("PACELINE_CAUSE", cause_name(run))
            .env("PACELINE_FAILURES", run.failures().to_string())
            .env_remove("PACELINE_ADMIN_TOKEN")
            .stdin(if has_input { Stdio::piped() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn();
        self.has_started.fetch_or(child.is_ok(), Ordering::Relaxed);
        child.map_err(|error| {
            let advice = advice(&error);
            let problem = format!("cannot start {}: {error}{}", self.program.display(), advice.unwrap_or(""));
            // One that has worked before is probably being replaced, and is tried again.
            if advice.is_some() && !self.has_started.load(Ordering::Relaxed) {
                self.lifetime.fail(anyhow::Error::msg(problem.clone()));
            }
            problem
        })
    }
}

fn find(program: &Path) -> Result<(), String> {
    let runnable = |path: &Path| match fs::metadata(path) {
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => Ok(()),
        Ok(_) => Err("it is not an executable file; try chmod +x".to_owned()),
        Err(error) => Err(error.to_string()),
    };
    let name = program.as_os_str().as_encoded_bytes();
    let on_path =
        |path: OsString| env::split_paths(&path).any(|folder| runnable(&folder.join(program)).is_ok());
    match runnable(program) {
        _ if !name.contains(&b'/') && env::var_os("PATH").is_none_or(on_path) => Ok(()),
        Err(_) if name.contains(&b' ') => Err("no such program; there is no shell, so use: sh -c '…'".into()),
        result if name.contains(&b'/') => result,
        _ if program.exists() => Err(format!("it is not on the PATH; try ./{}", program.display())),
        _ => Err("it is not on the PATH".into()),
    }
}

/// For the errors that lie in the program, and not in the moment.
fn advice(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        ErrorKind::NotFound => Some("; if it is a script, check its #! line, and for CRLF line ends"),
        ErrorKind::PermissionDenied => Some("; check that this user may execute it"),
        _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
            Some("; a script must begin with a line such as #!/bin/sh")
        }
        _ => None,
    }
}

/// A command and all that it has started. Dropping it kills them, unless the command has exited.
struct Group(Child);

impl Group {
    /// The exit status, and the last lines of standard output and standard error.
    async fn finish(&mut self, input: Option<Vec<u8>>) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let child = &mut self.0;
        let (output, errors) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let input = child.stdin.take().zip(input);
        let exited = CancellationToken::new();
        let feed = exited.run_until_cancelled(async {
            if let Some((mut pipe, bytes)) = input {
                // A command need not read its input.
                let _ = pipe.write_all(&bytes).await;
            }
        });
        let wait = async {
            let _then = exited.drop_guard_ref();
            child.wait().await
        };
        let (status, output, errors, _) = tokio::join!(
            wait,
            relay(output, Outlet::Output, &exited),
            relay(errors, Outlet::Errors, &exited),
            feed
        );
        Ok((status?, output, errors))
    }

    /// None once the command has been reaped, after which its number may be another's.
    fn id(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()?.try_into().ok()?)
    }

    /// Does nothing if the command has exited: what it left in the background is its own affair.
    async fn kill(&mut self) {
        let Some(id) = self.id() else { return };
        let _ = kill_process_group(id, Signal::KILL);
        // The command itself may have left the group.
        let _ = self.0.kill().await;
        let gone = async {
            while test_kill_process_group(id).is_ok() {
                // As a container's first process, we inherit the orphans.
                if !matches!(waitpgid(id, WaitOptions::NOHANG), Ok(Some(_))) {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            }
        };
        let _ = tokio::time::timeout(REAPING, gone).await;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(id) = self.id() {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}
