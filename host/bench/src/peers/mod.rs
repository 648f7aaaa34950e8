//! Who is measured. Those that need another toolchain are programs under `peers/`, built on first use.

mod kube_runtime;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};

use crate::meter::Sample;
use crate::work::{MEMBERS, PICKS, REST, WORKERS, Workload};
use crate::{name_of, ours};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Peer {
    Paceline,
    KubeRuntime,
    ClientGo,
    /// kube-runtime's scheduler alone, with no workers: a floor, not a rival.
    KubeScheduler,
    Pingora,
}

impl Peer {
    pub fn of(workload: Workload) -> &'static [Self] {
        match workload {
            Workload::Pick => &[Self::Paceline, Self::Pingora],
            _ => &[Self::Paceline, Self::KubeRuntime, Self::ClientGo, Self::KubeScheduler],
        }
    }

    /// A command that prints one [`Sample`].
    pub fn command(self, workload: Workload) -> anyhow::Result<Command> {
        let shape = workload.shape();
        let (program, args) = match self {
            Self::Pingora => (build("pingora")?, vec![MEMBERS.to_string(), PICKS.to_string()]),
            Self::ClientGo => {
                let rest = if workload == Workload::Memory { REST.as_millis() as usize } else { 0 };
                let (failures, base) = (shape.failures as usize, shape.base.as_millis() as usize);
                let figures = [shape.keys, shape.events, failures, base, WORKERS, rest];
                (build("client-go")?, figures.map(|figure| figure.to_string()).into())
            }
            _ => (std::env::current_exe()?, vec!["one".into(), name_of(workload), name_of(self)]),
        };
        let mut command = Command::new(program);
        command.args(args);
        Ok(command)
    }

    pub async fn measure_here(self, workload: Workload) -> anyhow::Result<Sample> {
        match self {
            Self::Paceline => ours::measure(workload).await,
            Self::KubeRuntime => kube_runtime::controller(workload).await,
            Self::KubeScheduler => kube_runtime::scheduler(workload).await,
            Self::ClientGo | Self::Pingora => bail!("{} is a program of its own", name_of(self)),
        }
    }
}

/// Builds the program in `peers/NAME`, and gives its path.
pub fn build(name: &str) -> anyhow::Result<PathBuf> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/build");
    Ok(output(Command::new(script).arg(name))?.trim().into())
}

pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
