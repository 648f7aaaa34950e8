//! The programs in host/kube/examples, counted by the calls that reach their loopback servers.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use paceline::Cause;
use paceline_test_support::{in_repository, wait_for, wait_until};
use serde_json::json;

use crate::certificates::{self, CHALLENGE_ANNOTATION, Certificate, CertificateSpec};
use crate::harness::{
    Background, Namespace, Runs, block_on, client_from, config, logged, paced, saved_state,
};
use crate::upstream::Upstream;
use crate::{rule_sync, webhook_table};

fn labelled(name: &str, label: &str, entry: (&str, &str)) -> ConfigMap {
    serde_json::from_value(
        json!({"metadata": {"name": name, "labels": {label: ""}}, "data": {entry.0: entry.1}}),
    )
    .unwrap()
}

#[test]
fn certificates_that_cannot_be_validated_back_off_alone_until_they_are_fixed() {
    let namespace = Namespace::new("certificates");
    namespace.kubectl("apply -f crd.yaml -f rbac.yaml -f deployment.yaml -f policies.yaml");
    namespace.cluster.wait_until_served::<Certificate>();
    namespace.kubectl("apply -f certificates.yaml");
    let certificate = |name: &str, domain: String| Certificate::new(name, CertificateSpec { domain });
    let healthy = (1..200).map(|n| certificate(&format!("c{n}"), format!("c{n}.example.com")));
    namespace.create_all(healthy.chain([certificate("typo", "*shop.example.com".into())]));

    // As the Deployment's pods would run it: with their account, which has the Role and no more.
    let pods = namespace.get::<Deployment>("certificates").unwrap().spec.unwrap().template.spec.unwrap();
    let client = client_from(&namespace.kubeconfig_of(&pods.service_account_name.unwrap()));
    let authority = block_on(Upstream::start(certificates::authority)).unwrap();
    let context = Arc::new(certificates::Context { client: client.clone(), authority: authority.clone() });
    let runs = Runs::of(certificates::controller(client), move |certificate, run| {
        let context = context.clone();
        let reconciled = certificates::reconcile(certificate.clone(), context.clone(), run);
        async { reconciled.await.map_err(|error| certificates::classify(certificate, error, context)) }
    });
    let orders = |domain: &str| {
        let calls = authority.calls();
        Vec::from_iter(calls.iter().filter(|(_, order)| order["domain"] == domain).map(|(at, _)| *at))
    };
    let status = |name| namespace.get::<Certificate>(name).unwrap().status.unwrap_or_default();

    // A healthy one runs twice: to order, and for the status that it wrote.
    let healthy_runs =
        || runs.causes("web").len() + (1..200).map(|n| runs.causes(&format!("c{n}")).len()).sum::<usize>();
    wait_until("the healthy certificates", || healthy_runs() >= 400);
    let first_error = wait_for("an error in the status", || status("wildcard").error);
    wait_until("a new error", || status("wildcard").error.as_ref() != Some(&first_error));
    for (retry, pair) in orders("*.example.com").windows(2).enumerate() {
        assert!(pair[1] - pair[0] >= Duration::from_millis(4500 << retry), "base is 5s, and jitter a tenth");
    }

    // With the next retry an hour away, only the fix itself can bring a run.
    let policies = namespace.get::<ConfigMap>("certificates-policies").unwrap().data.unwrap();
    let slow = policies["paceline.toml"].replace(r#"base = "5s", max = "30m""#, r#"base = "1h", max = "2h""#);
    namespace.patch::<ConfigMap>("certificates-policies", json!({"data": {"paceline.toml": slow}}));
    let left = |name| runs.handle().explain(&namespace.key(name)).and_then(|key| key.left);
    wait_until("the longer backoff", || {
        [left("wildcard"), left("typo")].iter().all(|left| *left > Some(Duration::from_secs(1800)))
    });
    let switch = json!({"metadata": {"annotations": {CHALLENGE_ANNOTATION: "dns"}}});
    runs.expect("wildcard", Cause::Metadata, || namespace.patch::<Certificate>("wildcard", switch));
    let fix = json!({"spec": {"domain": "shop.example.com"}});
    runs.expect("typo", Cause::Changed, || namespace.patch::<Certificate>("typo", fix));
    wait_until("both to be issued", || {
        status("wildcard").issued_for.is_some() && status("typo").issued_for.is_some()
    });

    assert_eq!(healthy_runs(), 400);
    assert!((1..200).all(|n| orders(&format!("c{n}.example.com")).len() == 1));
    runs.background.stop();
    let saved =
        [0, 1].map(|shard| saved_state(&namespace, &format!("certificates-state-{shard}")).unwrap().len());
    assert_eq!(saved[0] + saved[1], 202);
    assert_eq!(namespace.events("PoliciesApplied").len(), 2);
    assert_eq!(logged(&["namespace certificates", "RBAC"]), [""; 0]);
}

#[test]
fn a_storm_of_rule_changes_gives_two_syncs_then_one_per_minimum_interval_then_one_per_maximum() {
    let namespace = Namespace::new("rule-sync");
    namespace.create(labelled("rule", rule_sync::LABEL, ("allow", "0")));
    let shipped = fs::read_to_string(in_repository("host/kube/examples/rule-sync/paceline.toml")).unwrap();
    let with_intervals = |min: &str, max: &str| {
        let (shipped_min, shipped_max) = (r#"every = "1s""#, r#"resync = "30s""#);
        assert!(shipped.contains(shipped_min) && shipped.contains(shipped_max));
        shipped
            .replace(shipped_min, &format!("every = '{min}'"))
            .replace(shipped_max, &format!("resync = '{max}'"))
    };
    let controller =
        block_on(paced("rule-sync", &with_intervals("1h", "2h")).wait_for_sync().build()).unwrap();
    let (handle, firewall) = (controller.handle(), block_on(Upstream::start(|_, _| None)).unwrap());
    let program =
        rule_sync::run(controller, namespace.client.clone(), firewall.clone(), std::future::pending());
    let _running = Background::start(program);
    let syncs = || firewall.calls().len();
    let mut updates = 0;
    let mut update = || {
        updates += 1;
        namespace.patch::<ConfigMap>("rule", json!({"data": {"allow": updates.to_string()}}));
    };

    wait_until("the burst to be spent", || {
        update();
        handle.status().keys.paused == 1
    });
    (0..100).for_each(|_| update());
    assert_eq!(syncs(), 2);

    let (min, max) = (Duration::from_millis(500), Duration::from_secs(2));
    let swapped = Instant::now();
    block_on(handle.apply(config(&with_intervals("500ms", "2s")), "the test")).unwrap();
    wait_until("six more syncs", || {
        update();
        syncs() >= 8
    });
    assert!(swapped.elapsed() >= min * 4, "six syncs are a burst of two at most, and four intervals");

    let last_update = updates.to_string();
    let is_current = |rules: &serde_json::Value| rules["rule"]["allow"] == last_update;
    let quiet =
        || Vec::from_iter(firewall.calls().iter().filter(|(_, rules)| is_current(rules)).map(|(at, _)| *at));
    // The last event may arrive just after a sync that already had its change.
    wait_until("the syncs of a quiet time", || quiet().len() >= 4);
    assert!(quiet()[1..].windows(2).all(|pair| pair[1] - pair[0] >= max));
}

#[test]
fn two_thousand_webhooks_at_the_start_cost_one_rebuild_of_their_table() {
    let namespace = Namespace::new("webhook-table");
    let webhook = |n: usize| labelled(&format!("hook-{n}"), webhook_table::LABEL, ("path", &format!("/{n}")));
    namespace.create_all((0..2000).map(webhook));
    let router = block_on(Upstream::start(|_, _| None)).unwrap();
    let (controller, context) = webhook_table::controller(namespace.client.clone(), router.clone());
    let runs =
        Runs::of(controller, move |webhook, run| webhook_table::reconcile(webhook, context.clone(), run));
    let tables = || {
        block_on(runs.handle().settled());
        let table = |(_, table): &(_, serde_json::Value)| serde_json::from_value(table.clone()).unwrap();
        router
            .calls()
            .iter()
            .map(table)
            .map(|table: BTreeMap<String, String>| table.len())
            .collect::<Vec<_>>()
    };

    wait_until("every webhook to run", || runs.total() >= 2000);
    assert_eq!(tables(), [2000]);
    runs.expect("hook-2000", Cause::Created, || drop(namespace.create(webhook(2000))));
    assert_eq!(tables(), [2000, 2001]);
}
