//! The process group of one run.

use std::io;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::processes::{self, ProcessGroup, RUN_ID_VARIABLE};
use super::relay::relay;
use super::run_table::Registration;
use crate::console::Stream;

/// A command and all that it has started. Dropping it kills the group, unless the command has exited, and
/// leaves the rest to the watchdog.
pub struct Group {
    child: Child,
    registration: Registration,
}

impl Group {
    /// Starts `command` as the leader of a new group, with its outputs piped.
    pub fn start(command: &mut Command, mut registration: Registration) -> io::Result<Self> {
        command.env(RUN_ID_VARIABLE, registration.run().id_text());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn();
        let child = child.inspect_err(|_| registration.end())?;
        registration.set_group(group_of(&child).map(ProcessGroup::led_by));
        Ok(Self { child, registration })
    }

    /// The exit status, and the last lines of standard output and standard error. If the run is `abandoned`,
    /// it kills the run's processes, and returns once they are gone.
    pub async fn finish(
        &mut self,
        input: Option<Vec<u8>>,
        abandoned: &CancellationToken,
    ) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
        let (output, errors) =
            self.child.stdout.take().zip(self.child.stderr.take()).expect("both are piped");
        let output = Receiver::from_owned_fd(output.into_owned_fd()?)?;
        let errors = Receiver::from_owned_fd(errors.into_owned_fd()?)?;
        let input = self.child.stdin.take().zip(input);
        let exited = CancellationToken::new();
        let feed = exited.run_until_cancelled(async {
            if let Some((mut pipe, bytes)) = input {
                // A command need not read its input.
                let _ = pipe.write_all(&bytes).await;
            }
        });
        let wait = async {
            let _then = exited.drop_guard_ref();
            let status = match abandoned.run_until_cancelled(self.child.wait()).await {
                // What a command leaves in the background when it exits by itself is its own affair.
                Some(status) => status,
                None => self.kill().await,
            };
            self.registration.end();
            status
        };
        let (status, output, errors, _) = tokio::join!(
            wait,
            relay(output, Stream::Output, &exited),
            relay(errors, Stream::Errors, &exited),
            feed
        );
        Ok((status?, output, errors))
    }

    async fn kill(&mut self) -> io::Result<ExitStatus> {
        let run = self.registration.run();
        self.signal_group();
        // The command itself may have left the group.
        let _ = self.child.start_kill();
        processes::kill_and_wait(vec![run]).await;
        let status = self.child.wait().await;
        if let Some(group) = run.group {
            // As a container's first process, we inherit the orphans.
            while let Ok(Some(_)) = waitpgid(group.number, WaitOptions::NOHANG) {}
        }
        status
    }

    fn signal_group(&self) {
        if let Some(group) = group_of(&self.child) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// None once the command has been reaped, after which its number may be another's.
fn group_of(command: &Child) -> Option<Pid> {
    Pid::from_raw(command.id()?.try_into().ok()?)
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal_group();
    }
}
