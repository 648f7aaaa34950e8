//! The process group of one run.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpgid};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::relay::{Outlet, relay};

/// How long to wait for init to reap what is left of a killed group. Some containers' init never does.
const REAPING: Duration = Duration::from_secs(2);

/// A command and all that it has started. Dropping it kills them, unless the command has exited.
pub struct Group(Child);

impl Group {
    /// Starts `command` as the leader of a new group, with its outputs piped.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn().map(Self)
    }

    /// The exit status, and the last lines of standard output and standard error.
    pub async fn finish(&mut self, input: Option<Vec<u8>>) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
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
    pub async fn kill(&mut self) {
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
