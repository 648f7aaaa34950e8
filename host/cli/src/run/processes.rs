//! Finds and kills the processes of a run.
//!
//! They are the members of the command's process group, and any process that has the run's id in its
//! environment. The id finds those that left the group, as `timeout` and `setsid` do. Both are looked up in
//! Linux's `/proc`. Without it, the group gets its signal and nothing is waited for.

use std::fs;
use std::io::{self, ErrorKind};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Holds the run's id in the environment of a command.
pub const RUN_ID_VARIABLE: &str = "PACELINE_RUN_ID";

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What the processes of one run are known by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunProcesses {
    /// Random, so that no other run on the machine has it.
    pub id: u64,
    /// None until the command has started.
    pub group: Option<Pid>,
}

struct Process {
    pid: Pid,
    group: Option<Pid>,
    /// When it started, in clock ticks since the boot.
    started: u64,
    run_id: Option<u64>,
}

impl RunProcesses {
    pub fn id_text(&self) -> String {
        format!("{:016x}", self.id)
    }
}

/// Returns once none of the processes of `runs` can do any more work. Their groups' numbers must be current.
pub async fn kill_and_wait(runs: Vec<RunProcesses>) {
    if runs.is_empty() {
        return;
    }
    for group in runs.iter().filter_map(|run| run.group) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    let (mut pause, mut has_warned, mut was_clear) = (FIRST_PAUSE, false, false);
    // By pid and start time, since a process that is exiting no longer shows its environment.
    let mut killed = Vec::new();
    loop {
        let problem = match list().await {
            Ok(mut found) => {
                found.retain(|process| {
                    killed.contains(&(process.pid, process.started))
                        || runs.iter().any(|run| process.has_id_of(run) || process.is_in_group_of(run))
                });
                killed = found.iter().map(|process| (process.pid, process.started)).collect();
                for process in &found {
                    let _ = kill_process(process.pid, Signal::KILL);
                }
                found.first().map(|process| format!("process {} outlives SIGKILL", process.pid))
            }
            Err(error) => Some(format!("cannot read /proc: {error}")),
        };
        // One look can miss a process that is in the middle of an exec, or that was forked meanwhile.
        if problem.is_none() && was_clear {
            return;
        }
        was_clear = problem.is_none();
        if let Some(problem) = problem.filter(|_| pause == LONGEST_PAUSE && !has_warned) {
            tracing::warn!("waiting for the end of a run that was cut off: {problem}");
            has_warned = true;
        }
        tokio::time::sleep(if was_clear { FIRST_PAUSE } else { pause }).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Drops each group in which no process has the run's id. After a long time, its number may be another's.
pub async fn forget_reused_groups(runs: &mut [RunProcesses]) {
    let processes = list().await.unwrap_or_default();
    for run in runs {
        if !processes.iter().any(|process| process.has_id_of(run) && process.is_in_group_of(run)) {
            run.group = None;
        }
    }
}

/// Every process but the zombies.
async fn list() -> io::Result<Vec<Process>> {
    let list = || {
        let entries = match fs::read_dir("/proc") {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
        pids.filter_map(|pid| Process::read(pid).transpose()).collect()
    };
    tokio::task::spawn_blocking(list).await?
}

impl Process {
    /// None if it has ended.
    fn read(pid: Pid) -> io::Result<Option<Self>> {
        let read = |name| match fs::read(format!("/proc/{pid}/{name}")) {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                Err(error)
            }
            // It has gone, or it is another user's.
            content => Ok(content.unwrap_or_default()),
        };
        let stat = read("stat")?;
        let stat = String::from_utf8_lossy(&stat);
        // The fields after the name, which may hold anything. proc_pid_stat(5) numbers them from 3.
        let fields = Vec::from_iter(stat.rsplit(')').next().unwrap_or_default().split_whitespace());
        let field = |number: usize| fields.get(number - 3).copied().unwrap_or_default();
        let (state, group, threads, started) = (field(3), field(5), field(20), field(22));
        if state.is_empty() || matches!((state, threads), ("Z" | "X", "0" | "1")) {
            return Ok(None);
        }
        let run_id = read("environ")?.split(|byte| *byte == 0).find_map(|variable| {
            let id = variable.strip_prefix(RUN_ID_VARIABLE.as_bytes())?.strip_prefix(b"=")?;
            u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok()
        });
        let group = group.parse().ok().filter(|group| *group > 0).and_then(Pid::from_raw);
        Ok(Some(Self { pid, group, started: started.parse().unwrap_or_default(), run_id }))
    }

    fn has_id_of(&self, run: &RunProcesses) -> bool {
        self.run_id == Some(run.id)
    }

    fn is_in_group_of(&self, run: &RunProcesses) -> bool {
        run.group.is_some() && self.group == run.group
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::{Child, Command};

    use super::*;

    fn sleeper(id: Option<u64>) -> Child {
        let id = id.map(|id| (RUN_ID_VARIABLE, RunProcesses { id, group: None }.id_text()));
        Command::new("sleep").arg("120").envs(id).process_group(0).spawn().unwrap()
    }

    #[tokio::test]
    async fn a_command_whose_group_was_never_recorded_is_found_by_its_id() {
        let id = fastrand::u64(..);
        let mut command = sleeper(Some(id));
        kill_and_wait(vec![RunProcesses { id, group: None }]).await;
        assert!(command.try_wait().unwrap().is_some());
    }

    #[tokio::test]
    async fn a_process_that_got_the_number_of_an_old_group_is_left_alone() {
        let mut stranger = sleeper(None);
        let mut runs = vec![RunProcesses { id: fastrand::u64(..), group: Some(Pid::from_child(&stranger)) }];
        forget_reused_groups(&mut runs).await;
        kill_and_wait(runs).await;
        let status = stranger.try_wait().unwrap();
        stranger.kill().and_then(|()| stranger.wait()).unwrap();
        assert_eq!(status, None);
    }
}
