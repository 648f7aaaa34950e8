//! The reconciler that starts a command for each run.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use paceline::{Done, Failure, Run};
use tokio_util::sync::CancellationToken;

use super::group::Group;
use super::lifetime::Lifetime;
use super::program;
use super::reconciler::cause_name;
use super::report::conclude;
use super::watchdog::Watchdog;

pub struct Command {
    program: OsString,
    arguments: Vec<OsString>,
    /// What the environment holds for paceline alone.
    secret_variables: Vec<OsString>,
    has_started: AtomicBool,
    lifetime: Lifetime,
    watchdog: Watchdog,
}

impl Command {
    /// Refuses a program that cannot be started, without waiting for the first event.
    pub fn new(
        program: &OsStr,
        arguments: &[OsString],
        controller: &str,
        lifetime: Lifetime,
    ) -> anyhow::Result<Self> {
        if let Err(problem) = program::check(Path::new(program)) {
            anyhow::bail!("cannot start {}: {problem}", program.display());
        }
        let has_started = AtomicBool::new(false);
        let is_secret = |name: &OsString| {
            name == "PACELINE_ADMIN_TOKEN" || name.as_encoded_bytes().starts_with(b"PACELINE_STORE_")
        };
        let secret_variables = std::env::vars_os().map(|(name, _)| name).filter(is_secret).collect();
        let watchdog = Watchdog::start(controller);
        Ok(Self {
            program: program.to_owned(),
            arguments: arguments.to_vec(),
            secret_variables,
            has_started,
            lifetime,
            watchdog,
        })
    }

    pub async fn reconcile(&self, run: Run, input: Option<Vec<u8>>, gone: bool) -> Result<Done, Failure> {
        self.watchdog.wait_for_leftovers().await;
        let mut group = self.start(&run, input.is_some(), gone)?;
        let abandoned = CancellationToken::new();
        let _when_dropped = abandoned.clone().drop_guard();
        // A timeout drops this future. The task outlives it, and holds the key until the group is gone.
        let task = tokio::spawn(async move {
            let result = group.finish(input, &abandoned).await;
            drop(run);
            result
        });
        let (status, output, errors) = task.await??;
        conclude(status, &output, &errors)
    }

    fn start(&self, run: &Run, has_input: bool, gone: bool) -> Result<Group, String> {
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.arguments)
            .env("PACELINE_KEY", run.key())
            .env("PACELINE_CAUSE", cause_name(run))
            .env("PACELINE_WHY", run.why().as_str())
            .env("PACELINE_FAILURES", run.failures().to_string())
            .env_remove("PACELINE_GONE")
            .envs(gone.then_some(("PACELINE_GONE", "1")))
            .stdin(if has_input { Stdio::piped() } else { Stdio::null() });
        for name in &self.secret_variables {
            command.env_remove(name);
        }
        let group = Group::start(&mut command, self.watchdog.register());
        self.has_started.fetch_or(group.is_ok(), Ordering::Relaxed);
        group.map_err(|error| {
            let advice = program::advice(&error).map(|advice| format!("; {advice}"));
            let problem = format!(
                "cannot start {}: {error}{}",
                self.program.display(),
                advice.as_deref().unwrap_or("")
            );
            // One that has worked before is probably being replaced, and is tried again.
            if advice.is_some() && !self.has_started.load(Ordering::Relaxed) {
                self.lifetime.fail(anyhow::Error::msg(problem.clone()));
            }
            problem
        })
    }
}
