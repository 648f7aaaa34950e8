//! `paceline run --kube`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use paceline_test_support::{Process, in_repository, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Background, Cluster, Fault, Gateway, Namespace, Proxy, Widget, block_on, widget};

/// Appends one line of JSON for each run to the file `runs`. A run fails while the file `fail` exists.
const RECORDER: &str = r#"object=$(cat); [ ! -e fail ]; status=$?
printf '{"key":"%s","cause":"%s","gone":"%s","object":%s}\n' "$PACELINE_KEY" "$PACELINE_CAUSE" "$PACELINE_GONE" "${object:-null}" >>runs; exit $status"#;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn start(&self, kubeconfig: &Path, arguments: &str) -> Process {
        self.start_with(kubeconfig, arguments, &[])
    }

    fn start_with(&self, kubeconfig: &Path, arguments: &str, variables: &[(&str, &str)]) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("KUBECONFIG", kubeconfig);
        command.envs(variables.iter().copied()).current_dir(&self.0).arg("run").args(arguments.split(' '));
        Process::start(command.args(["--", "sh", "-c", RECORDER]))
    }

    /// A copy of a kubeconfig, with its one cluster and its one user as `edit` leaves them.
    fn kubeconfig(&self, original: &Path, edit: impl FnOnce(&mut Value, &mut Value)) -> PathBuf {
        let mut config: Value = serde_json::from_slice(&fs::read(original).unwrap()).unwrap();
        let mut user = config["users"][0]["user"].take();
        edit(&mut config["clusters"][0]["cluster"], &mut user);
        config["users"][0]["user"] = user;
        let path = self.0.path().join("kubeconfig");
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// A kubeconfig whose credentials come from a script, which runs in this folder with the token in `$TOKEN`.
    fn kubeconfig_with_plugin(&self, namespace: &Namespace, script: &str) -> PathBuf {
        self.kubeconfig(&namespace.kubeconfig, |_, user| {
            let token = json!({"name": "TOKEN", "value": user["token"]});
            *user = json!({"exec": {"command": "sh", "args": ["-c", script], "env": [token]}});
        })
    }

    /// Waits for a line in a file.
    fn line_of(&self, file: &str) -> String {
        wait_for(file, || Some(fs::read_to_string(self.0.path().join(file)).ok()?.strip_suffix('\n')?.into()))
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
        assert_eq!(
            [&last["spec"]["mode"], &last["metadata"]["deletionTimestamp"]],
            [&json!("second"), &Value::Null]
        );
    }
    let gone = Vec::from_iter(folder.runs().into_iter().map(|run| run["gone"] == "1"));
    assert_eq!(gone[..4], [false, false, true, true]);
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
    assert_eq!(
        folder.runs()[1..],
        [json!({"key": "command-state/a", "cause": "deleted", "gone": "1", "object": null})]
    );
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

#[test]
fn a_silent_watch_is_replaced_though_every_idle_connection_is_dead_too() {
    let (namespace, folder) = (Namespace::new("command-silence"), Folder::new());
    namespace.create(widget("a", "ok"));
    let proxy = Proxy::to(namespace.cluster);
    let process = folder.start(&namespace.kubeconfig_through(&proxy), "--kube widgets -n command-silence");
    folder.wait_for_run("command-silence/a", "listed");
    namespace.patch::<Widget>("a", json!({"spec": {"mode": "heard"}}));
    folder.wait_for_run("command-silence/a", "changed");

    proxy.silence_open_connections();
    namespace.create(widget("b", "ok"));
    folder.wait_for_run("command-silence/b", "created");
    let log = process.log();
    assert!(log.contains("has gone silent") && !log.contains("no answer"), "{log}");
}

#[test]
fn a_busy_server_at_the_start_is_waited_for_and_an_add_on_that_is_down_is_not() {
    let cluster = Cluster::start();
    let namespace = Namespace::of(&cluster, "command-busy");
    namespace.create(widget("a", "ok"));
    let (gateway, mut seen) = (Gateway::to(&namespace), std::collections::HashSet::new());
    gateway.set(move |request| {
        let is_first = seen.insert(request.to_owned());
        is_first.then_some(Fault::Refuse(503, None))
    });
    assert_eq!(Folder::once(&gateway.kubeconfig(), "--kube widgets -n command-busy"), ["command-busy/a"]);

    // An aggregated API with no Service behind it, which the server prefers to the widgets' group.
    let services = kube::Api::<APIService>::all(namespace.client.clone());
    let add_on = json!({"metadata": {"name": "v1.down.example"}, "spec": {"group": "down.example", "version": "v1",
        "groupPriorityMinimum": 2000, "versionPriority": 1, "service": {"namespace": "command-busy", "name": "none"}}});
    block_on(services.create(&Default::default(), &serde_json::from_value(add_on).unwrap())).unwrap();
    wait_until("the server to give the add-on up", || {
        let groups = block_on(namespace.client.list_api_groups_aggregated()).unwrap().items;
        groups
            .iter()
            .flat_map(|group| &group.versions)
            .any(|version| version.freshness.as_deref() == Some("Stale"))
    });
    let folder = Folder::new();
    let mut process = folder.start(&namespace.kubeconfig, "--once --kube widgets -n command-busy");
    assert!(process.wait().success());
    let log = process.log();
    assert!(log.contains("down.example/v1 is down") && !log.contains("cannot list"), "{log}");
}

#[test]
fn the_versions_that_release_1_saved_read_as_edits_only_where_there_was_one() {
    let gateway = Gateway::to(&Namespace::new("command-upgrade"));
    for resource in ["widgets", "configmaps"] {
        // What release 1 listed, and the state that it then wrote.
        let fixture = |extension| in_repository(format!("tests/kubernetes/release-1/{resource}.{extension}"));
        let mut list: Value = serde_json::from_slice(&fs::read(fixture("json")).unwrap()).unwrap();
        let edited = &mut list["items"][0];
        edited["data"] = json!({"a": "other"});
        if resource == "widgets" {
            edited["metadata"]["generation"] = 2.into();
        }
        gateway.spoil(&["/namespaces/default/"], Fault::Answer(list.to_string()));
        let folder = Folder::new();
        fs::copy(fixture("state"), folder.0.path().join("state")).unwrap();

        let arguments = format!("--kube {resource} -n default --once --state state");
        assert!(folder.start(&gateway.kubeconfig(), &arguments).wait().success());
        let mut runs =
            Vec::from_iter(folder.runs().iter().map(|run| format!("{} {}", run["key"], run["cause"])));
        runs.sort();
        assert_eq!(runs, [r#""default/edited" "changed""#, r#""default/same" "listed""#]);
    }
}

#[test]
fn a_proxy_is_used_as_kubectl_would_use_it() {
    let namespace = Namespace::new("command-proxy");
    namespace.create(widget("a", "ok"));
    let proxy = Proxy::to(namespace.cluster);
    let (address, port) = (format!("127.0.0.1:{}", proxy.port), namespace.cluster.port);
    let (url, with_user) = (format!("http://{address}"), format!("http://me:pass@{address}"));
    // Only the proxy knows the host `cluster.invalid`. Each case gives a line of the tunnel's head, if it has one.
    let tunnel = format!("CONNECT cluster.invalid:{port} ");
    type Variables<'a> = &'a [(&'a str, &'a str)];
    let cases: [(_, Option<&str>, Variables, Option<&str>); 5] = [
        (
            "cluster.invalid",
            None,
            &[("HTTPS_PROXY", &url), ("NO_PROXY", "other.invalid,,10.0.0.0/8,")],
            Some(&tunnel),
        ),
        (
            "cluster.invalid",
            None,
            &[("https_proxy", &address), ("no_proxy", "cluster.invalid:1")],
            Some(&tunnel),
        ),
        ("cluster.invalid", None, &[("HTTPS_PROXY", &with_user)], Some("Basic bWU6cGFzcw==")),
        ("cluster.invalid", Some(&url), &[("NO_PROXY", "*")], Some(&tunnel)),
        ("127.0.0.1", None, &[("HTTPS_PROXY", &url)], None),
    ];
    for (host, proxy_url, variables, expected) in cases {
        let (folder, before) = (Folder::new(), proxy.tunnels().len());
        let kubeconfig = folder.kubeconfig(&namespace.kubeconfig, |cluster, _| {
            cluster["server"] = format!("https://{host}:{port}").into();
            cluster["tls-server-name"] = "kubernetes".into();
            cluster["proxy-url"] = proxy_url.into();
        });
        let arguments = "--once --kube widgets.example.com -n command-proxy";
        assert!(folder.start_with(&kubeconfig, arguments, variables).wait().success(), "{variables:?}");
        assert_eq!(folder.runs().len(), 1);
        match expected {
            Some(expected) => assert!(proxy.tunnels()[before].contains(expected), "{variables:?}"),
            None => assert_eq!(proxy.tunnels().len(), before),
        }
    }
}

#[test]
fn a_proxy_that_fails_is_named_in_place_of_the_server() {
    let namespace = Namespace::new("command-bad-proxy");
    let (cut, closed) = (Proxy::to(namespace.cluster), paceline_test_support::free_port());
    cut.cut();
    for (url, expected) in [
        (format!("http://127.0.0.1:{closed}"), "the proxy is unreachable"),
        (format!("socks5://127.0.0.1:{closed}"), "the proxy is unreachable"),
        (format!("http://127.0.0.1:{}", cut.port), "the proxy gives no connection"),
        // The API server stands in for a proxy whose certificate has another name.
        (format!("https://127.0.0.1:{}", namespace.cluster.port), "the proxy's certificate is refused"),
    ] {
        let folder = Folder::new();
        let kubeconfig = folder.kubeconfig(&namespace.kubeconfig, |cluster, _| {
            cluster["proxy-url"] = url.into();
            cluster["tls-server-name"] = "other.invalid".into();
        });
        let mut process = folder.start(&kubeconfig, "--kube widgets");
        assert_eq!(process.wait().code(), Some(2));
        assert!(process.log().contains(expected), "{}", process.log());
    }
}

#[test]
fn an_http_endpoint_is_told_that_an_object_is_gone() {
    let namespace = Namespace::new("command-http");
    namespace.create(widget("a", "last"));
    let (give, bodies) = std::sync::mpsc::channel();
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let endpoint = axum::Router::new().fallback(async move |body: String| give.send(body).unwrap());
    let _serving = Background::start(axum::serve(listener, endpoint).into_future());
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.env_clear().env("KUBECONFIG", &namespace.kubeconfig);
    let _process =
        Process::start(command.args(["run", "--kube", "widgets", "-n", "command-http", "--http", &url]));
    let next = || {
        let body: Value = serde_json::from_str(&wait_for("a request", || bodies.try_recv().ok())).unwrap();
        json!([body["cause"], body["gone"], body["object"]["spec"]["mode"]])
    };
    assert_eq!(next(), json!(["listed", null, "last"]));
    namespace.delete::<Widget>("a");
    assert_eq!(next(), json!(["deleted", true, "last"]));
}

/// Starts a child that hangs, and notes its id in the file `hung`.
const HANG: &str = "sleep 600 & echo $! >hung; wait";

#[track_caller]
fn wait_until_dead(pid: &str) {
    let is_alive =
        || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    wait_until("the plugin's child to be killed", || !is_alive());
}

#[test]
fn a_signal_ends_a_start_that_waits_for_a_credential_plugin_and_the_plugin_too() {
    let (namespace, folder) = (Namespace::new("plugin-start"), Folder::new());
    let mut process = folder.start(&folder.kubeconfig_with_plugin(&namespace, HANG), "--kube widgets --once");
    let hung = folder.line_of("hung");
    assert!(!process.terminate().success(), "--once has done none of its work");
    assert!(!process.log().contains("was killed"), "the signal must not wait for the plugin's timeout");
    wait_until_dead(&hung);
}

#[test]
fn refused_credentials_are_renewed_and_a_renewal_that_hangs_stops_no_run_and_no_signal() {
    let (namespace, folder) = (Namespace::new("plugin-renewal"), Folder::new());
    // The first token is good but expires, the second is refused, the third is like the first.
    let script = format!(
        r#"echo >>calls; old='"expirationTimestamp": "2001-01-01T00:00:00Z",'
        case $(wc -l <calls) in 1|3) ;; 2) old= TOKEN=refused;; *) {HANG};; esac
        echo "{{\"status\": {{$old \"token\": \"$TOKEN\"}}}}""#
    );
    let kubeconfig = folder.kubeconfig_with_plugin(&namespace, &script);
    let mut process = folder.start(&kubeconfig, "--kube widgets.example.com -n plugin-renewal");
    let hung = folder.line_of("hung");

    namespace.create(widget("a", "ok"));
    wait_until("a run", || folder.runs().len() == 1);
    assert!(process.terminate().success());
    wait_until_dead(&hung);
}

#[test]
fn an_auth_providers_command_gives_the_token_and_is_killed_at_a_signal() {
    let (namespace, folder) = (Namespace::new("provider"), Folder::new());
    let kubeconfig = folder.kubeconfig(&namespace.kubeconfig, |_, user| {
        let output = json!({"credential": {"token": user["token"]}});
        fs::write(folder.0.path().join("helper"), format!("echo '{output}'")).unwrap();
        let settings = json!({"cmd-path": "sh", "cmd-args": "helper", "token-key": "{.credential.token}"});
        *user = json!({"auth-provider": {"name": "gcp", "config": settings}});
    });
    assert!(folder.start(&kubeconfig, "--kube widgets -n provider --once").wait().success());

    fs::write(folder.0.path().join("helper"), HANG).unwrap();
    let mut process = folder.start(&kubeconfig, "--kube widgets");
    let hung = folder.line_of("hung");
    assert!(process.terminate().success());
    wait_until_dead(&hung);
}
