//! Policies from a ConfigMap.

use std::fs;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::Config;
use paceline::Cause;
use paceline_kube::Controller;
use paceline_test_support::{in_repository, wait_until};
use serde_json::json;

use crate::harness::{Namespace, RETRY_IN_AN_HOUR, Runs, Widget, wait_for_log, widget};

fn replica(namespace: &Namespace, name: &str) -> Runs {
    let controller = Controller::new("widgets", namespace.api(), Config::default());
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

fn wait_until_last_good_is(namespace: &Namespace, policy_file: &str) {
    let kept = || namespace.get::<ConfigMap>("policies-last-good")?.data?.remove("paceline.toml");
    wait_until("the copy of the last good policies", || kept().is_some_and(|kept| kept == policy_file));
}

#[test]
fn kubectl_apply_swaps_every_replica_and_a_bad_change_swaps_none() {
    let namespace = Namespace::new("policies");
    namespace.create(widget("a", "fail"));
    apply(&namespace, RETRY_IN_AN_HOUR, b"");
    let replicas = ["one", "two"].map(|name| (name, replica(&namespace, name)));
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

#[test]
fn a_policy_sees_the_labels_and_one_that_they_make_fault_is_no_longer_the_last_good() {
    let namespace = Namespace::new("rollback");
    namespace.create(widget("a", "ok"));
    apply(&namespace, RETRY_IN_AN_HOUR, b"");
    let runs = replica(&namespace, "one");
    runs.wait_for_runs("a", 1);

    // It hangs when a key has the label `rogue`.
    let provoked = "[dedup]\npolicy = './own.wasm'\nsettings = { mode = 'loop', provoked = true }";
    apply(&namespace, provoked, &rogue());
    wait_until_last_good_is(&namespace, provoked);
    let label = |name: &str, value: u32| {
        namespace.patch::<Widget>("a", json!({"metadata": {"labels": {name: value.to_string()}}}));
    };
    runs.expect("a", Cause::Metadata, || label("harmless", 0));
    let status = runs.handle().status();
    assert!(status.slots.iter().flat_map(|slot| &slot.policies).all(|policy| policy.faults == 0));

    let mut edits = 0;
    wait_until("the rollback", || {
        edits += 1;
        label("rogue", edits);
        runs.handle().status().automatic_rollbacks == 1
    });
    assert!(wait_for_events(&namespace, "PoliciesRejected", "one", 1)[0].contains("rolled back"));
    wait_until_last_good_is(&namespace, RETRY_IN_AN_HOUR);
}
