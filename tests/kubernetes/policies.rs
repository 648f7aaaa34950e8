//! Policies from a ConfigMap.

use std::fs;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::runtime::watcher::Config;
use paceline::quota::Quota;
use paceline::{Cause, Done};
use paceline_kube::Controller;
use paceline_kube::internals::shorten_probation;
use paceline_test_support::{Process, in_repository, wait_until};
use serde_json::json;

use crate::fleet::replica::{Journal, Replica};
use crate::harness::{Namespace, RETRY_IN_AN_HOUR, Runs, Widget, config, paced, wait_for_log, widget};
use crate::registry::{Registry, User};

fn replica(namespace: &Namespace, name: &str) -> Runs {
    let controller = Controller::new("widgets", namespace.api(), Config::default());
    Runs::of_widgets(controller.policies_from("policies").replica_name(name))
}

/// One on which a version passes its probation at once.
fn trusting_replica(namespace: &Namespace, name: &str, watched: Config) -> Runs {
    let mut controller = Controller::new("widgets", namespace.api(), watched);
    shorten_probation(&mut controller, Duration::ZERO);
    Runs::of_widgets(controller.policies_from("policies").replica_name(name))
}

/// As an operator would, from a policy file and the .wasm files beside it.
fn apply(namespace: &Namespace, policy_file: &str, wasm: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let (files, manifest) = (folder.path().join("files"), folder.path().join("manifest.yaml"));
    fs::create_dir(&files).unwrap();
    fs::write(files.join("paceline.toml"), policy_file).unwrap();
    fs::write(files.join("own.wasm"), wasm).unwrap();
    let create =
        format!("create configmap policies --from-file={} --dry-run=client --output=yaml", files.display());
    fs::write(&manifest, namespace.kubectl(&create)).unwrap();
    namespace.kubectl(&format!("apply --server-side --filename={}", manifest.display()));
}

fn fast_slow() -> Vec<u8> {
    fs::read(in_repository("host/paceline/policies/fast-slow.wasm")).unwrap()
}

const OWN_BACKOFF: &str =
    "[backoff]\npolicy = './own.wasm'\nsettings = { fast = '10ms', fast_attempts = 3, slow = '1h' }\n";

fn wait_for_events(namespace: &Namespace, reason: &str, replica: &str, count: usize) -> Vec<String> {
    let events =
        || Vec::from_iter(namespace.events(reason).into_iter().filter(|note| note.starts_with(replica)));
    wait_until(&format!("{count} {reason} from {replica}"), || events().len() >= count);
    events()
}

fn last_good(namespace: &Namespace) -> Option<String> {
    namespace.get::<ConfigMap>("policies-last-good")?.data?.remove("paceline.toml")
}

#[track_caller]
fn wait_until_last_good_is(namespace: &Namespace, policy_file: &str) {
    wait_until("the copy of the last good policies", || last_good(namespace).as_deref() == Some(policy_file));
}

#[test]
fn kubectl_apply_swaps_every_replica_and_a_bad_change_swaps_none() {
    let namespace = Namespace::new("policies");
    namespace.create(widget("a", "fail"));
    apply(&namespace, RETRY_IN_AN_HOUR, b"");
    let replicas = ["one", "two"].map(|name| (name, trusting_replica(&namespace, name, Config::default())));
    for (name, runs) in &replicas {
        wait_for_events(&namespace, "PoliciesApplied", name, 1);
        wait_until("a failure", || runs.handle().status().keys.backing_off == 1);
        assert_eq!(runs.total(), 1, "no run may come before the policies");
    }

    // As an editor on Windows saves it.
    let saved = format!("\u{feff}{}", OWN_BACKOFF.replace('\n', "\r\n"));
    apply(&namespace, &saved, &fast_slow());
    for (name, runs) in &replicas {
        wait_for_events(&namespace, "PoliciesApplied", name, 2);
        runs.wait_for_runs("a", 4);
    }

    apply(&namespace, "[backoff]\npolicy = 'exponentail'\n", b"");
    for (name, _) in &replicas {
        assert!(wait_for_events(&namespace, "PoliciesRejected", name, 1)[0].contains("exponentail"));
    }
    namespace.patch::<ConfigMap>("policies", json!({"metadata": {"labels": {"no": "news"}}}));
    apply(&namespace, OWN_BACKOFF, b"not a component");
    for (name, runs) in &replicas {
        let rejections = wait_for_events(&namespace, "PoliciesRejected", name, 2);
        assert!(rejections[1].contains("own.wasm"), "{rejections:?}");
        assert_eq!(runs.handle().config().backoff.bytes(), fast_slow());
    }

    wait_until_last_good_is(&namespace, &saved);
    let late = replica(&namespace, "late");
    wait_for_events(&namespace, "PoliciesRejected", "late", 1);
    late.wait_for_runs("a", 1);
    assert_eq!(late.handle().config().backoff.bytes(), fast_slow());
}

#[test]
fn a_missing_config_map_is_named_and_applies_once_it_exists() {
    let namespace = Namespace::new("no-policies");
    namespace.create(widget("a", "ok"));
    let runs = replica(&namespace, "one");
    runs.wait_for_runs("a", 1);
    wait_for_log(&["WARN", "ConfigMap no-policies/policies does not exist"]);

    namespace.kubectl("create configmap policies --from-literal=policies.toml=workers=7");
    let rejections = wait_for_events(&namespace, "PoliciesRejected", "one", 1);
    assert!(
        rejections[0].contains(r#"no entry paceline.toml; its entries are ["policies.toml"]"#),
        "{rejections:?}"
    );
    namespace.patch::<ConfigMap>("policies", json!({"data": {"paceline.toml": "workers = 7"}}));
    wait_until("the new policies", || runs.handle().config().workers == 7);

    namespace.delete::<ConfigMap>("policies");
    runs.expect("a", Cause::Changed, || namespace.patch::<Widget>("a", json!({"spec": {"mode": "new"}})));
    assert_eq!(runs.handle().config().workers, 7);
}

/// A policy from tests/guests, which can be set to misbehave.
fn rogue() -> Vec<u8> {
    fs::read(paceline_test_support::rogue_guest()).unwrap()
}

/// It hangs when a key has the label `rogue`.
const PROVOKABLE: &str = "[dedup]\npolicy = './own.wasm'\nsettings = { mode = 'loop', provoked = true }";

fn label(namespace: &Namespace, name: &str, value: u32) {
    namespace.patch::<Widget>("a", json!({"metadata": {"labels": {name: value.to_string()}}}));
}

fn provoke_a_rollback(namespace: &Namespace, runs: &Runs) {
    let mut edits = 0;
    wait_until("the rollback", || {
        edits += 1;
        label(namespace, "rogue", edits);
        runs.handle().status().automatic_rollbacks == 1
    });
}

#[test]
fn a_policy_sees_the_labels_and_no_version_that_they_make_fault_becomes_the_last_good() {
    let namespace = Namespace::new("rollback");
    namespace.create(widget("a", "ok"));
    apply(&namespace, RETRY_IN_AN_HOUR, b"");
    let runs = replica(&namespace, "one");
    runs.wait_for_runs("a", 1);
    wait_until_last_good_is(&namespace, RETRY_IN_AN_HOUR);

    apply(&namespace, PROVOKABLE, &rogue());
    wait_for_events(&namespace, "PoliciesApplied", "one", 2);
    apply(&namespace, &format!("workers = 7\n{PROVOKABLE}"), &rogue());
    wait_for_events(&namespace, "PoliciesApplied", "one", 3);
    runs.expect("a", Cause::Metadata, || label(&namespace, "harmless", 0));
    let status = runs.handle().status();
    assert!(status.slots.iter().flat_map(|slot| &slot.policies).all(|policy| policy.faults == 0));
    assert_eq!(last_good(&namespace).unwrap(), RETRY_IN_AN_HOUR);

    provoke_a_rollback(&namespace, &runs);
    let rejections = wait_for_events(&namespace, "PoliciesRejected", "one", 2);
    assert!(rejections.iter().all(|note| note.contains("rolled back")), "{rejections:?}");
    wait_until("both versions to be marked", || {
        let copy = namespace.get::<ConfigMap>("policies-last-good").unwrap();
        copy.annotations().get("paceline/rolled-back").is_some_and(|marks| marks.split(',').count() == 2)
    });
    assert_eq!(last_good(&namespace).unwrap(), RETRY_IN_AN_HOUR);
}

#[test]
fn what_one_replica_rolls_back_leaves_every_replica_though_it_passes_on_the_others() {
    let namespace = Namespace::new("standby");
    namespace.create(widget("a", "ok"));
    apply(&namespace, RETRY_IN_AN_HOUR, b"");
    let busy = replica(&namespace, "busy");
    busy.wait_for_runs("a", 1);
    let idle = |name| trusting_replica(&namespace, name, Config::default().labels("no=object"));
    let early = idle("early");
    apply(&namespace, PROVOKABLE, &rogue());
    wait_for_events(&namespace, "PoliciesApplied", "busy", 2);
    wait_until_last_good_is(&namespace, PROVOKABLE);

    provoke_a_rollback(&namespace, &busy);
    wait_until_last_good_is(&namespace, RETRY_IN_AN_HOUR);
    for (name, runs) in [("late", idle("late")), ("early", early)] {
        assert!(
            wait_for_events(&namespace, "PoliciesRejected", name, 1)[0].contains("a replica rolled it back")
        );
        assert_eq!(runs.handle().config(), config(RETRY_IN_AN_HOUR), "{name}");
    }
    assert_eq!(last_good(&namespace).unwrap(), RETRY_IN_AN_HOUR);
}

#[test]
fn a_replica_that_leaves_a_version_keeps_only_the_quotas_of_it_that_runs_take() {
    let namespace = Namespace::new("rollback-quota");
    namespace.create(widget("a", "ok"));
    let quota = |name| format!("[quota.{name}]\nsettings.overall = {{ every = '1h', burst = 9 }}\n");
    apply(&namespace, RETRY_IN_AN_HOUR, b"");
    let busy = replica(&namespace, "busy");
    wait_until_last_good_is(&namespace, RETRY_IN_AN_HOUR);
    apply(&namespace, &format!("{}{}{PROVOKABLE}", quota("taken"), quota("idle")), &rogue());
    wait_for_events(&namespace, "PoliciesApplied", "busy", 2);

    namespace.create(widget("b", "ok"));
    let only_b = Config::default().fields("metadata.name=b");
    let controller = Controller::<Widget>::new(paced("widgets", ""), namespace.api(), only_b);
    let taker = Runs::of(controller.policies_from("policies").replica_name("taker"), async |_, run| {
        let _permit = run.take(Quota::named("taken"))?;
        Ok(Done::ok())
    });
    taker.wait_for_runs("b", 1);

    provoke_a_rollback(&namespace, &busy);
    assert!(wait_for_events(&namespace, "PoliciesRejected", "taker", 1)[0].contains("rolled it back"));
    assert_eq!(taker.handle().config(), config(&format!("{RETRY_IN_AN_HOUR}{}", quota("taken"))));
}

#[test]
fn a_first_version_that_was_rolled_back_just_before_a_restart_stays_out_until_it_is_edited() {
    let namespace = Namespace::new("rollback-restart");
    namespace.create(widget("a", "ok"));
    apply(&namespace, PROVOKABLE, &rogue());
    let first = replica(&namespace, "first");
    wait_until_last_good_is(&namespace, PROVOKABLE);
    provoke_a_rollback(&namespace, &first);
    first.background.stop();

    let second = replica(&namespace, "second");
    second.wait_for_runs("a", 1);
    assert!(wait_for_events(&namespace, "PoliciesRejected", "second", 1)[0].contains("rolled it back"));
    assert_eq!((second.handle().config(), last_good(&namespace)), (config(""), None));
    apply(&namespace, &format!("# Again.\n{PROVOKABLE}"), &rogue());
    wait_for_events(&namespace, "PoliciesApplied", "second", 1);
}

#[test]
fn a_config_map_and_its_copy_keep_what_the_program_set_and_they_do_not_name() {
    let namespace = Namespace::new("own-settings");
    let own = "workers = 1\n[quota.orders]\nsettings.overall = { every = '1h', burst = 3 }\n";
    let start = |name| {
        let controller = Controller::new(paced("widgets", own), namespace.api(), Config::default());
        Runs::of_widgets(controller.policies_from("policies").replica_name(name))
    };
    let both = config(&format!("{own}{RETRY_IN_AN_HOUR}"));
    apply(&namespace, RETRY_IN_AN_HOUR, b"");
    let first = start("first");
    wait_until_last_good_is(&namespace, RETRY_IN_AN_HOUR);
    assert_eq!(first.handle().config(), both);

    apply(&namespace, "a typo", b"");
    let second = start("second");
    wait_for_events(&namespace, "PoliciesRejected", "second", 1);
    assert_eq!(second.handle().config(), both);
}

#[test]
fn a_version_and_a_last_good_copy_whose_registry_was_away_apply_when_it_is_back() {
    let (namespace, journal) = (Namespace::new("registry-away"), Journal::new());
    let (mut registry, user) = (Registry::open(), User::new());
    let reference = registry.reference("retry:1");
    user.push("fast-slow", &reference).unwrap();
    registry.stop();
    let settings = "settings = { fast = '10ms', fast_attempts = 3, slow = '1h' }";
    let remote = format!("[backoff]\npolicy = '{reference}'\n{settings}");
    for (name, policy_file) in [("new", &*remote), ("old", "a typo"), ("old-last-good", &*remote)] {
        namespace.create_json::<ConfigMap>(
            json!({"metadata": {"name": name}, "data": {"paceline.toml": policy_file}}),
        );
    }
    namespace.create(widget("a", "fail"));

    // In processes of their own, for a cache and credentials that are not the developer's.
    let _processes = ["new", "old"].map(|name| {
        let replica = journal.replica(&format!("away-{name}"), name, &namespace.kubeconfig, 1);
        let mut command =
            Replica { policies_from: Some(name.into()), lease_seconds: 15, ..replica }.command();
        command.env("PACELINE_CACHE", user.path(name)).env("DOCKER_CONFIG", user.path(""));
        Process::start(command.env("NO_PROXY", "127.0.0.1"))
    });
    let starts =
        |name| journal.lines().iter().filter(|line| line.what == "start" && line.replica == name).count();
    wait_until("a run on the program's own policies", || starts("new") == 1 && starts("old") == 1);
    assert!(wait_for_events(&namespace, "PoliciesRejected", "new", 1)[0].contains("the registry is away"));

    registry.start();
    wait_until("the retries of the pulled policy", || starts("new") >= 4 && starts("old") >= 4);
    wait_for_events(&namespace, "PoliciesApplied", "new", 1);
    assert_eq!(wait_for_events(&namespace, "PoliciesRejected", "new", 1).len(), 1);
}
