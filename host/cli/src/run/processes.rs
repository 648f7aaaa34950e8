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
    pub group: Option<ProcessGroup>,
}

/// A process group, and what tells it from a later one: its number is free again once it has no members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProcessGroup {
    /// Also the pid of its leader.
    pub number: Pid,
    pub session: i32,
    /// When its leader started, in clock ticks since the boot. None where `/proc` does not say.
    pub started: Option<u64>,
}

struct Process {
    pid: Pid,
    group: Option<Pid>,
    session: i32,
    /// It does no more work, but keeps its number.
    is_zombie: bool,
    /// When it started, in clock ticks since the boot.
    started: u64,
    run_id: Option<u64>,
}

impl RunProcesses {
    pub fn id_text(&self) -> String {
        format!("{:016x}", self.id)
    }
}

impl ProcessGroup {
    /// The group of a child that leads one, and has not been reaped.
    pub fn led_by(leader: Pid) -> Self {
        let found = Process::read_stat(leader).ok().flatten();
        let session = found.as_ref().map_or(0, |found| found.session);
        Self { number: leader, session, started: found.map(|found| found.started) }
    }

    /// Whether it still has a member, and its number has not passed to another group.
    fn is_among(&self, processes: &[Process], run_id: u64) -> bool {
        let mut members = processes.iter().filter(|process| process.group == Some(self.number));
        let Some(started) = self.started else { return members.any(|member| member.run_id == Some(run_id)) };
        let start_of = |pid: i32| processes.iter().find(|it| it.pid.as_raw_pid() == pid).map(|it| it.started);
        // A session's number is reused too, and a restarted container reuses every number.
        let is_same_session = [self.session, 1].into_iter().filter_map(start_of).all(|it| it <= started);
        is_same_session
            && start_of(self.number.as_raw_pid()).is_none_or(|leader| leader == started)
            && members.any(|member| member.session == self.session && member.started >= started)
    }
}

/// Returns once none of the processes of `runs` can do any more work.
pub async fn kill_and_wait(mut runs: Vec<RunProcesses>) {
    if runs.is_empty() {
        return;
    }
    let (mut pause, mut has_warned, mut was_clear) = (FIRST_PAUSE, false, false);
    // By pid and start time, since a process that is exiting no longer shows its environment.
    let mut killed = Vec::new();
    loop {
        let problem = match list().await {
            Ok(mut found) => {
                for run in &mut runs {
                    // For good, since the wait for another run may be long.
                    run.group = run.group.filter(|group| group.is_among(&found, run.id));
                    if let Some(group) = run.group {
                        let _ = kill_process_group(group.number, Signal::KILL);
                    }
                }
                found.retain(|process| !process.is_zombie);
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

/// Empty if the process has gone, or is another user's.
fn read_file(pid: Pid, name: &str) -> io::Result<Vec<u8>> {
    match fs::read(format!("/proc/{pid}/{name}")) {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => Err(error),
        content => Ok(content.unwrap_or_default()),
    }
}

impl Process {
    /// None if it has gone.
    fn read(pid: Pid) -> io::Result<Option<Self>> {
        let Some(process) = Self::read_stat(pid)? else { return Ok(None) };
        let run_id = read_file(pid, "environ")?.split(|byte| *byte == 0).find_map(|variable| {
            let id = variable.strip_prefix(RUN_ID_VARIABLE.as_bytes())?.strip_prefix(b"=")?;
            u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok()
        });
        Ok(Some(Self { run_id, ..process }))
    }

    /// All but the run's id.
    fn read_stat(pid: Pid) -> io::Result<Option<Self>> {
        let stat = read_file(pid, "stat")?;
        let stat = String::from_utf8_lossy(&stat);
        // The fields after the name, which may hold anything. proc_pid_stat(5) numbers them from 3.
        let fields = Vec::from_iter(stat.rsplit(')').next().unwrap_or_default().split_whitespace());
        let [state, group, session, threads, started] =
            [3, 5, 6, 20, 22].map(|number| fields.get(number - 3).copied().unwrap_or_default());
        Ok((!state.is_empty()).then(|| Self {
            pid,
            group: group.parse().ok().filter(|group| *group > 0).and_then(Pid::from_raw),
            session: session.parse().unwrap_or_default(),
            is_zombie: matches!((state, threads), ("Z" | "X", "0" | "1")),
            started: started.parse().unwrap_or_default(),
            run_id: None,
        }))
    }

    fn has_id_of(&self, run: &RunProcesses) -> bool {
        self.run_id == Some(run.id)
    }

    fn is_in_group_of(&self, run: &RunProcesses) -> bool {
        run.group.is_some_and(|group| self.group == Some(group.number))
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
        let current = ProcessGroup::led_by(Pid::from_child(&stranger));
        let old = [current.started.map(|started| started - 1), None].map(|started| RunProcesses {
            id: fastrand::u64(..),
            group: Some(ProcessGroup { started, ..current }),
        });
        kill_and_wait(old.into()).await;
        let status = stranger.try_wait().unwrap();
        stranger.kill().and_then(|()| stranger.wait()).unwrap();
        assert_eq!(status, None);
    }

    #[test]
    fn a_group_is_told_from_a_later_one_with_its_number() {
        let group = ProcessGroup { number: Pid::from_raw(50).unwrap(), session: 7, started: Some(100) };
        let process = |pid, group, session, started| Process {
            pid: Pid::from_raw(pid).unwrap(),
            group: Pid::from_raw(group),
            session,
            is_zombie: false,
            started,
            run_id: None,
        };
        let cases = [
            ("its leader", vec![process(1, 1, 1, 0), process(7, 7, 7, 9), process(50, 50, 7, 100)], true),
            ("a member without the leader", vec![process(51, 50, 7, 101)], true),
            ("no member", vec![process(51, 51, 7, 101)], false),
            ("a later leader", vec![process(50, 50, 7, 900), process(51, 50, 7, 901)], false),
            ("a daemon's group", vec![process(51, 50, 50, 901)], false),
            ("a later session", vec![process(7, 7, 7, 800), process(51, 50, 7, 901)], false),
            ("a restarted container", vec![process(1, 1, 1, 800), process(51, 50, 7, 901)], false),
        ];
        for (name, processes, expected) in cases {
            assert_eq!(group.is_among(&processes, 1), expected, "{name}");
        }
    }
}
