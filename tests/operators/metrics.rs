//! The metrics, as Prometheus and its tools see them, and the alert rules and the manual that go with them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use paceline::balance::{Member, Pool};
use paceline::{Cause, Event};
use paceline_test_support::{Process, free_port, in_repository, tool, wait_for, wait_until};
use reqwest::Method;
use serde_json::Value;

use crate::guests::{assert_says, bare};
use crate::process::{ThisProcess, builder};
use crate::rig::{Rig, SLOW, Said, Terminal, assert_harmless, closed_port};

const AWKWARD: &str = "a\"} 1\nforged{b=\"\\\x1b[2J";

fn promtool() -> Command {
    Command::new(tool("prometheus/promtool"))
}

/// From a process with one of everything, and twice each name.
fn fullest_page() -> String {
    let process = ThisProcess::take();
    let (_socket, store) = closed_port();
    let policies = format!(
        "[[limit]]\npolicy = \"rate\"\n[[limit]]\npolicy = \"rate\"\n[shadow.backoff]\npolicy = \"fast-slow\"\n\
         [quota.api]\npolicy = \"rate\"\nstore = \"redis://{store}\"\n"
    );
    // The guest calls itself by an escape sequence, a quote and a line end.
    let guest = bare(&[("\"bare\")", r#""\1b\22\0a\5c")"#)]);
    let pools = [(); 2].map(|()| {
        Pool::builder(AWKWARD).policy(guest.clone()).members([Member::new("member:80")]).build().unwrap()
    });
    let handles = [(); 2].map(|()| process.start(builder(AWKWARD, &policies)));
    let sources = [(); 2].map(|()| handles[0].source(AWKWARD));
    let page = paceline::admin::metrics();
    drop((pools, handles, sources));
    page
}

fn families(page: &str) -> BTreeSet<&str> {
    page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect()
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let is_metric = |word: &&str| {
        ["paceline_", "workqueue_", "controller_runtime_"]
            .iter()
            .any(|start| word.starts_with(start) && word != start)
    };
    words.filter(is_metric).map(|word| word.trim_end_matches("_bucket")).collect()
}

#[test]
fn promtool_accepts_the_metrics_whatever_the_names_and_the_manual_lists_them_all() {
    let (page, terminal) = (fullest_page(), Terminal::at(""));
    terminal.write("page", &page);
    Said::by(promtool().args(["check", "metrics"]).stdin(File::open(terminal.path("page")).unwrap())).ok();
    assert_harmless(&page);
    assert_says(&page, r#"policy="\\u{1b}\" \\""#);
    assert!(!page.lines().any(|line| line.starts_with("forged")));

    let series: Vec<_> = page
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap().0)
        .collect();
    assert_eq!(series.iter().collect::<BTreeSet<_>>().len(), series.len(), "a series is there twice");

    let read = |path| fs::read_to_string(in_repository(path)).unwrap();
    assert_eq!(metrics_named_in(&read("docs/metrics.md")), families(&page));
    let rules = read("docs/examples/alerts/rules.yml");
    assert_eq!(&metrics_named_in(&rules) - &families(&page), BTreeSet::new());
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let folder = in_repository("docs/examples/alerts");
    for arguments in [&["check", "rules", "--lint-fatal", "rules.yml"][..], &["test", "rules", "tests.yml"]] {
        let said = Said::by(promtool().current_dir(&folder).args(arguments));
        assert_eq!(said.code, 0, "{}{}", said.out, said.err);
    }
    let [rules, tests] =
        ["rules.yml", "tests.yml"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert_says(&tests, &format!("alertname=\"{alert}\""));
    }
}

#[test]
fn runs_count_as_controller_runtime_counts_them() {
    let rig = Rig::start(SLOW);
    rig.send(&["ok/a", "ok/b", "later/a", "waiting/a", "fail/a", "throttled/a", "terminal/a"]);
    let ended = r#"controller_runtime_reconcile_time_seconds_count{controller="paceline"}"#;
    wait_until("seven runs", || rig.metric(ended) == 7.0);
    rig.send(&["stuck/a", "stuck/b", "stuck/c", "stuck/d", "stuck/e"]);
    rig.wait_for_status("/keys/running", 4);
    rig.wait_for_status("/keys/total", 12);

    let (queue, controller) = (r#"name="paceline",controller="paceline""#, r#"controller="paceline""#);
    for (name, labels, more, value) in [
        ("controller_runtime_reconcile_total", controller, r#",result="success""#, 2),
        ("controller_runtime_reconcile_total", controller, r#",result="requeue_after""#, 1),
        ("controller_runtime_reconcile_total", controller, r#",result="requeue""#, 1),
        ("controller_runtime_reconcile_total", controller, r#",result="error""#, 3),
        ("controller_runtime_reconcile_errors_total", controller, "", 3),
        ("controller_runtime_terminal_reconcile_errors_total", controller, "", 1),
        ("controller_runtime_max_concurrent_reconciles", controller, "", 4),
        ("controller_runtime_active_workers", controller, "", 4),
        ("workqueue_depth", queue, r#",priority="""#, 1),
        ("workqueue_adds_total", queue, "", 11),
        ("workqueue_retries_total", queue, "", 4),
        ("workqueue_queue_duration_seconds_count", queue, "", 11),
        ("workqueue_work_duration_seconds_bucket", queue, r#",le="1e-06""#, 0),
        ("workqueue_work_duration_seconds_bucket", queue, r#",le="1000""#, 7),
        ("paceline_keys", controller, r#",state="backing_off""#, 3),
        ("paceline_keys", controller, r#",state="gave_up""#, 1),
        ("paceline_runs_total", controller, r#",outcome="throttled""#, 1),
        ("paceline_events_total", controller, "", 12),
        // The two plain successes need no call.
        ("paceline_policy_decisions_total", r#"owner="paceline""#, r#",slot="backoff",role="active""#, 5),
    ] {
        assert_eq!(rig.metric(&format!("{name}{{{labels}{more}}}")), f64::from(value), "{name}{more}");
    }
    let longest = rig.metric(&format!("workqueue_longest_running_processor_seconds{{{queue}}}"));
    assert!(0.0 < longest && longest < rig.metric(&format!("workqueue_unfinished_work_seconds{{{queue}}}")));

    let (_, page) = rig.get("/metrics");
    let bounds = |name: &str| {
        let buckets = page.lines().filter(|line| line.starts_with(&format!("{name}_seconds_bucket")));
        buckets.map(|line| line.rsplit('"').nth(1).unwrap()).collect::<Vec<_>>().join(" ")
    };
    let tenfold =
        "1e-08 1e-07 1e-06 9.999999999999999e-06 9.999999999999999e-05 0.001 0.01 0.1 1 10 100 1000 +Inf";
    assert_eq!(["workqueue_queue_duration", "workqueue_work_duration"].map(bounds), [tenfold; 2]);
    assert_eq!(
        bounds("controller_runtime_reconcile_time"),
        "0.005 0.01 0.025 0.05 0.1 0.15 0.2 0.25 0.3 0.35 0.4 0.45 0.5 0.6 0.7 0.8 0.9 1 1.25 1.5 1.75 2 2.5 3 3.5 4 \
         4.5 5 6 7 8 9 10 15 20 25 30 40 50 60 +Inf"
    );
}

#[test]
fn panics_and_timeouts_are_counted() {
    let process = ThisProcess::take();
    let (_server, terminal) = process.serve();
    for key in ["panic", "hang"] {
        let timeout = if key == "hang" { "timeout = \"50ms\"\n" } else { "" };
        let handle = process.start(builder(key, &format!("{timeout}{SLOW}")));
        handle.send(Event::new(key, Cause::Changed)).unwrap();
        let count = |name| {
            terminal.metric(&format!("controller_runtime_reconcile_{name}_total{{controller=\"{key}\"}}"))
        };
        wait_until("the failure", || count("errors") == 1.0);
        assert_eq!(["panics", "timeouts"].map(count), [key == "panic", key == "hang"].map(f64::from));
    }
}

#[test]
fn prometheus_scrapes_it_with_no_token() {
    let rig = Rig::with_token(SLOW);
    rig.send(&["fail/a", "fail/b"]);
    let server = Terminal::at(format!("127.0.0.1:{}", free_port()));
    let job = format!(
        "{{job_name: paceline, scrape_interval: 2s, static_configs: [{{targets: ['{}']}}]}}",
        rig.address
    );
    server.write("prometheus.yml", format!("scrape_configs: [{job}]"));
    let mut command = Command::new(tool("prometheus/prometheus"));
    command.current_dir(server.folder.path()).arg(format!("--web.listen-address={}", server.address));
    let _prometheus =
        Process::start(command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]));

    wait_for("two errors in Prometheus", || {
        let query =
            [("query", r#"sum by (controller) (controller_runtime_reconcile_total{result="error"})"#)];
        let found: Value =
            server.request(Method::GET, "/api/v1/query").query(&query).send().ok()?.json().ok()?;
        (found["data"]["result"][0]["value"][1] == "2").then_some(())
    });
}
