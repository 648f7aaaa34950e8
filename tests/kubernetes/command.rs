//! `paceline run --kube`.

use std::fs;
use std::path::Path;
use std::process::Command;

use paceline_test_support::{Process, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Namespace, Proxy, Widget, widget};

/// Appends one line of JSON for each run to the file `runs`. A run fails while the file `fail` exists.
const RECORDER: &str = r#"object=$(cat); [ ! -e fail ]; status=$?
printf '{"key":"%s","cause":"%s","object":%s}\n' "$PACELINE_KEY" "$PACELINE_CAUSE" "${object:-null}" >>runs; exit $status"#;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn start(&self, kubeconfig: &Path, arguments: &str) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("KUBECONFIG", kubeconfig);
        command.current_dir(&self.0).arg("run").args(arguments.split(' '));
        Process::start(command.args(["--", "sh", "-c", RECORDER]))
    }

    fn runs(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.0.path().join("runs")).unwrap_or_default();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn wait_for_run(&self, key: &str, cause: &str) -> Value {
        let run = || self.runs().into_iter().find(|run| run["key"] == key && run["cause"] == cause);
        wait_for(&format!("a {cause} run of {key}"), run)["object"].take()
    }

    /// The keys that `--once` reconciles.
    #[track_caller]
    fn once(kubeconfig: &Path, arguments: &str) -> Vec<String> {
        let folder = Self::new();
        assert!(folder.start(kubeconfig, &format!("--once {arguments}")).wait().success());
        let mut keys =
            Vec::from_iter(folder.runs().iter().map(|run| run["key"].as_str().unwrap().to_owned()));
        keys.sort();
        keys
    }
}

#[test]
fn a_command_gets_each_object_and_the_last_known_one_until_its_clean_up_succeeds() {
    let (namespace, folder) = (Namespace::new("command"), Folder::new());
    namespace.create(widget("a", "$(first)"));
    let mut process = folder.start(&namespace.kubeconfig, "--kube widgets --namespace command");
    let listed = folder.wait_for_run("command/a", "listed");
    assert_eq!([&listed["kind"], &listed["spec"]["mode"]], ["Widget", "$(first)"]);

    namespace.patch::<Widget>("a", json!({"spec": {"mode": "second"}}));
    assert_eq!(folder.wait_for_run("command/a", "changed")["metadata"]["deletionTimestamp"], Value::Null);

    fs::write(folder.0.path().join("fail"), "").unwrap();
    namespace.delete::<Widget>("a");
    for cause in ["deleted", "timer"] {
        let last = folder.wait_for_run("command/a", cause);
        assert!(
            last["spec"]["mode"] == "second" && last["metadata"]["deletionTimestamp"].is_string(),
            "{last}"
        );
    }
    assert!(process.terminate().success());
}

#[test]
fn an_object_deleted_during_downtime_runs_with_no_input() {
    let (namespace, folder) = (Namespace::new("command-state"), Folder::new());
    namespace.create(widget("a", "ok"));
    let run_once =
        || folder.start(&namespace.kubeconfig, "--kube wd -n command-state --once --state state").wait();
    assert!(run_once().success());
    namespace.delete::<Widget>("a");
    assert!(run_once().success());
    assert_eq!(folder.runs()[1..], [json!({"key": "command-state/a", "cause": "deleted", "object": null})]);
}

#[test]
fn a_resource_is_spelled_as_for_kubectl_and_narrowed_by_selectors() {
    let [here, there] = ["spelling", "spelling-too"].map(Namespace::new);
    for (namespace, name, tier) in [(&here, "a", "web"), (&here, "b", "db"), (&there, "c", "web")] {
        namespace.create_json::<Widget>(
            json!({"metadata": {"name": name, "labels": {"tier": tier}}, "spec": {"mode": "ok"}}),
        );
    }
    let once = |arguments: &str| Folder::once(&here.kubeconfig, arguments);
    assert_eq!(once("--kube Widget -l tier=web"), ["spelling-too/c", "spelling/a"]);
    assert_eq!(once("--kube widgets.example.com -n spelling"), ["spelling/a", "spelling/b"]);
    assert_eq!(once("--kube widget.v1.example.com -n spelling -l tier!=web"), ["spelling/b"]);
    assert_eq!(once("--kube ns --field-selector metadata.name=spelling"), ["spelling"]);
}

#[test]
fn what_cannot_work_exits_2_and_names_the_cause() {
    let namespace = Namespace::new("refusals");
    namespace.kubectl("create serviceaccount nobody");
    let proxy = Proxy::to(namespace.cluster);
    proxy.cut();
    let (admin, address) = (&namespace.kubeconfig, format!("127.0.0.1:{}", proxy.port));
    let refusals: [(&Path, &str, &[&str]); 9] = [
        (admin, "--kube widgits", &[r#"no resource "widgits""#]),
        (admin, "--kube bindings", &["bindings cannot be listed and watched"]),
        (admin, "--kube nodes -n refusals", &["nodes have no namespace"]),
        (admin, "--kube pods -n a/b", &["is not the name of a namespace"]),
        (admin, "--kube pods -l a=b=c", &["cannot list pods", "a=b=c"]),
        (admin, "--kube pods --context other", &["kubeconfig", "other"]),
        (admin, "--kube pods --kubeconfig missing.yaml", &["kubeconfig", "missing.yaml"]),
        (
            &namespace.kubeconfig_of("nobody"),
            "--kube deploy -n refusals",
            &["cannot list deployments.apps in namespace refusals", "RBAC"],
        ),
        (&namespace.kubeconfig_through(&proxy), "--kube pods", &[&address, "unreachable"]),
    ];
    for (kubeconfig, arguments, expected) in refusals {
        let folder = Folder::new();
        let mut process = folder.start(kubeconfig, arguments);
        assert_eq!(process.wait().code(), Some(2), "{arguments}");
        assert!(expected.iter().all(|part| process.log().contains(part)), "{arguments}");
    }
}

#[test]
fn an_outage_is_logged_once_and_waited_out() {
    let (namespace, folder) = (Namespace::new("command-outage"), Folder::new());
    namespace.create(widget("a", "ok"));
    let proxy = Proxy::to(namespace.cluster);
    let process = folder.start(&namespace.kubeconfig_through(&proxy), "--kube widgets -n command-outage");
    folder.wait_for_run("command-outage/a", "listed");

    proxy.cut();
    wait_until("three tries", || proxy.refused() >= 3);
    namespace.create(widget("b", "ok"));
    proxy.mend();
    folder.wait_for_run("command-outage/b", "created");
    let log = process.log();
    let complaints =
        Vec::from_iter(log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")));
    assert!(
        matches!(complaints[..], [only] if only.contains("cannot watch widgets.example.com in namespace command-outage"))
    );
}
