//! Replicas that write what they do into one file, whose order is the order in which it happened.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use paceline::{Done, Run};
use paceline_kube::{Controller, Leases};
use paceline_test_support::Process;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::harness::{Background, ECHO_VARIABLE, RETRY_IN_AN_HOUR, Widget, client_from, paced};

const PLAN_VARIABLE: &str = "PACELINE_TEST_REPLICA";

#[derive(Clone, Deserialize, Serialize)]
pub struct Replica {
    pub name: String,
    pub controller: String,
    pub kubeconfig: PathBuf,
    /// Zero for no Leases.
    pub shards: u32,
    pub lease_seconds: u64,
    pub policies_from: Option<String>,
    pub journal: PathBuf,
}

pub struct Journal(NamedTempFile);

/// A run's first line is `start`. Its last is `end`, unless its process was killed.
#[derive(Debug, Deserialize, Serialize)]
pub struct Line {
    pub what: String,
    pub object: String,
    pub replica: String,
    run: u64,
}

struct Writer {
    file: File,
    line: Line,
}

impl Writer {
    fn write(&mut self, what: &str) {
        self.line.what = what.into();
        let line = serde_json::to_string(&self.line).unwrap() + "\n";
        self.file.write_all(line.as_bytes()).unwrap();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.write("end");
    }
}

async fn reconcile(widget: Arc<Widget>, replica: Arc<Replica>, _: Run) -> Result<Done, &'static str> {
    let line = Line {
        what: String::new(),
        object: widget.name_any(),
        replica: replica.name.clone(),
        run: fastrand::u64(..),
    };
    let mut writer = Writer { file: File::options().append(true).open(&replica.journal).unwrap(), line };
    writer.write("start");
    if widget.spec.mode == "deadly" {
        eprintln!("dying");
        std::process::exit(1);
    }
    loop {
        tokio::time::sleep(Duration::from_millis(if widget.spec.mode == "endless" { 200 } else { 10 })).await;
        writer.write("step");
        match &*widget.spec.mode {
            "endless" => {}
            "fail" => return Err("it is meant to fail"),
            _ => return Ok(Done::ok()),
        }
    }
}

impl Replica {
    pub fn start(self) -> Background {
        let api = Api::default_namespaced(client_from(&self.kubeconfig));
        let builder = paced(&self.controller, &format!("workers = 32\n{RETRY_IN_AN_HOUR}"));
        let mut controller = Controller::new(builder, api, Config::default())
            .replica_name(&self.name)
            .save_every(Duration::from_secs(1));
        if self.shards > 0 {
            controller = controller
                .leases(Leases::shards(self.shards).duration(Duration::from_secs(self.lease_seconds)));
        }
        if let Some(config_map) = &self.policies_from {
            controller = controller.policies_from(config_map);
        }
        Background::with_shutdown(|shutdown| async move {
            let controller = controller.graceful_shutdown_on(shutdown.cancelled_owned());
            controller.run(reconcile, |_, error, _| error.into(), Arc::new(self)).await.unwrap();
        })
    }

    /// In a process of its own, which can be killed or frozen.
    pub fn spawn(self) -> Process {
        Process::start(&mut self.command())
    }

    pub fn command(self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "--nocapture", "fleet::replica::main_of_a_spawned_replica"]);
        command.env(ECHO_VARIABLE, "1");
        command.env(PLAN_VARIABLE, serde_json::to_string(&self).unwrap());
        command
    }
}

#[test]
#[ignore = "the entry point of the child processes that other tests start"]
fn main_of_a_spawned_replica() {
    let replica: Replica = serde_json::from_str(&env::var(PLAN_VARIABLE).expect("a parent test")).unwrap();
    let _running = replica.start();
    // Its input closes when the parent ends, however that happens.
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).unwrap();
}

impl Journal {
    pub fn new() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    /// `controller` should be unique to the test, since logs name it.
    pub fn replica(&self, controller: &str, name: &str, kubeconfig: &Path, shards: u32) -> Replica {
        let (name, controller, kubeconfig) = (name.into(), controller.into(), kubeconfig.into());
        let journal = self.0.path().into();
        Replica { name, controller, kubeconfig, shards, lease_seconds: 6, policies_from: None, journal }
    }

    pub fn lines(&self) -> Vec<Line> {
        let text = fs::read_to_string(self.0.path()).unwrap();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The objects that a replica has started to reconcile.
    pub fn started_by(&self, replica: &str) -> BTreeSet<String> {
        let starts = self.lines().into_iter().filter(|line| line.what == "start" && line.replica == replica);
        starts.map(|line| line.object).collect()
    }

    /// No run did `what` after a later run of the same object had started.
    #[track_caller]
    pub fn assert_no_late(&self, what: &str) {
        let mut latest = BTreeMap::new();
        for line in self.lines() {
            if line.what == "start" {
                latest.insert(line.object, line.run);
            } else if line.what == what {
                assert_eq!(latest[&line.object], line.run, "{line:?} came after the next run's start");
            }
        }
    }
}
