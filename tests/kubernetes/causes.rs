//! Each row of the table of causes in docs/kubernetes.md.

use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use kube::api::{Patch, PatchParams};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Config;
use kube::{Resource, ResourceExt};
use paceline::Cause::*;
use paceline::Done;
use paceline::status::WaitsFor;
use paceline_kube::Controller;
use paceline_test_support::wait_until;
use serde_json::json;

use crate::harness::{Namespace, RETRY_IN_AN_HOUR, Runs, Widget, block_on, paced, widget};

fn controller(namespace: &Namespace) -> Controller<Widget> {
    Controller::new(paced("widgets", RETRY_IN_AN_HOUR), namespace.api(), Config::default())
}

#[test]
fn each_kind_of_write_has_its_cause() {
    let namespace = Namespace::new("causes");
    namespace.create(widget("a", "ok"));
    let runs = Runs::of_widgets(controller(&namespace));
    runs.wait_for_runs("a", 1);

    let patch = |change| namespace.patch::<Widget>("a", change);
    patch(json!({"spec": {"mode": "other"}}));
    patch(json!({"metadata": {"labels": {"a": "b"}}}));
    patch(json!({"metadata": {"annotations": {"a": "b"}}}));
    patch(json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    patch(json!({"status": {"note": "1"}}));
    namespace.delete::<Widget>("a");
    patch(json!({"status": {"note": "2"}}));
    patch(json!({"metadata": {"finalizers": null}}));
    namespace.create(widget("a", "ok"));

    let expected = [Listed, Changed, Metadata, Metadata, Metadata, Status, Deleted, Status, Deleted, Created];
    wait_until("every event", || runs.events("a").len() >= expected.len());
    assert_eq!(runs.events("a"), expected);
}

#[test]
fn without_a_generation_a_change_outside_metadata_and_status_is_changed() {
    let namespace = Namespace::new("no-generation");
    let service: Service = namespace.create_json(
        json!({"metadata": {"name": "a"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 1}]}}),
    );
    assert_eq!(service.metadata.generation, None);
    let controller = Controller::<Service>::new("services", namespace.api(), Config::default());
    let runs = Runs::of(controller, async |_, _| Ok(Done::ok()));
    runs.wait_for_runs("a", 1);

    namespace.patch::<Service>("a", json!({"spec": {"selector": {"a": "b"}}}));
    namespace.patch::<Service>("a", json!({"metadata": {"labels": {"a": "b"}}}));
    namespace.patch::<Service>(
        "a",
        json!({"status": {"loadBalancer": {"ingress": [{"hostname": "example.com"}]}}}),
    );
    wait_until("every event", || runs.events("a").len() >= 4);
    assert_eq!(runs.events("a"), [Listed, Changed, Metadata, Status]);
}

#[test]
fn an_object_that_leaves_the_selector_is_deleted_and_forgotten_without_a_run() {
    let namespace = Namespace::new("selector");
    let controller = Controller::new("widgets", namespace.api(), Config::default().labels("!ignored"));
    namespace.create(widget("a", "ok"));
    let runs = Runs::of_widgets(controller);
    runs.wait_for_runs("a", 1);

    namespace.patch::<Widget>("a", json!({"metadata": {"labels": {"ignored": ""}}}));
    wait_until("the key to be forgotten", || runs.handle().explain(&namespace.key("a")).is_none());
    assert_eq!((runs.events("a"), runs.total()), (vec![Listed, Deleted], 1));
}

#[test]
fn an_owned_or_watched_object_is_related_to_its_old_and_new_targets() {
    let namespace = Namespace::new("related");
    let owner = namespace.create_all([widget("a", "ok"), widget("b", "ok")]).remove(0);
    let named = |secret: Secret| {
        let target = ObjectRef::new(secret.annotations().get("for")?);
        Some(target.within(&secret.namespace()?))
    };
    let controller = controller(&namespace).owns(namespace.api::<ConfigMap>(), Config::default()).watches(
        namespace.api(),
        Config::default(),
        named,
    );
    let runs = Runs::of_widgets(controller);
    runs.wait_for_runs("a", 1);
    runs.wait_for_runs("b", 1);

    let child = json!({"metadata": {"name": "child", "ownerReferences": [owner.controller_owner_ref(&())]}});
    runs.expect("a", Related, || drop(namespace.create_json::<ConfigMap>(child)));
    runs.expect("a", Related, || namespace.delete::<ConfigMap>("child"));
    assert_eq!(runs.causes("b"), [Some(Listed)]);

    let secret = json!({"metadata": {"name": "key", "annotations": {"for": "a"}}});
    runs.expect("a", Related, || drop(namespace.create_json::<Secret>(secret)));
    let moved = json!({"metadata": {"annotations": {"for": "b"}}});
    runs.expect("a", Related, || runs.expect("b", Related, || namespace.patch::<Secret>("key", moved)));
}

#[test]
fn only_the_writes_of_others_cut_a_backoff_short() {
    let namespace = Namespace::new("self-caused");
    let owner = namespace.create_all([widget("a", "fail"), widget("marker", "ok")]).remove(0);
    let policies = format!(
        "{RETRY_IN_AN_HOUR}[dedup]\npolicy = 'on-change'\nsettings.early_on = ['metadata', 'status', 'related']"
    );
    let controller = Controller::new(paced("widgets", &policies), namespace.api(), Config::default())
        .owns(namespace.api::<ConfigMap>(), Config::default())
        .field_manager("us");
    let runs = Runs::of_widgets(controller);
    let explain = || runs.handle().explain(&namespace.key("a"));
    wait_until("the first failure", || explain().is_some_and(|key| key.failures == 1));

    // Several to a second, which is all that the times in managedFields can tell apart.
    for round in ["1", "2", "3", "4", "5"] {
        namespace.patch_as::<Widget>("us", "a", json!({"status": {"note": round}}));
        namespace.patch_as::<Widget>("us", "a", json!({"metadata": {"annotations": {"ours": round}}}));
        namespace.patch_as::<Widget>("us", "a", json!({"spec": {"mode": round}}));
        namespace.patch_as::<Widget>("us", "a", json!({"spec": {"mode": "fail"}}));
    }
    let child = |name: &str, owner: &Widget| {
        let child = json!({"apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": name, "ownerReferences": [owner.controller_owner_ref(&())]}});
        let params = PatchParams::apply("us");
        block_on(namespace.api::<ConfigMap>().patch(name, &params, &Patch::Apply(child))).unwrap();
    };
    child("of-a", &owner);
    // Each watch keeps its order, so once the marker has run for both, all of the above has arrived.
    runs.expect("marker", Related, || child("of-marker", &namespace.get("marker").unwrap()));
    runs.expect("marker", Changed, || namespace.patch::<Widget>("marker", json!({"spec": {"mode": "new"}})));
    assert_eq!((runs.causes("a").len(), explain().unwrap().waits_for), (1, WaitsFor::Timer));

    // A removal leaves no trace of who made it, and the field was ours.
    runs.expect("a", Metadata, || namespace.patch::<Widget>("a", json!({"metadata": {"annotations": null}})));
    runs.expect("a", Status, || namespace.patch::<Widget>("a", json!({"status": {"note": "theirs"}})));
}

#[test]
fn an_approval_in_the_status_of_a_failing_object_is_heard_with_no_setting() {
    let namespace = Namespace::new("approval");
    namespace.create(widget("a", "fail"));
    let builder = paced("widgets", RETRY_IN_AN_HOUR);
    let runs = Runs::of_widgets(Controller::new(builder, namespace.api(), Config::default()));
    let last_run = || runs.handle().explain(&namespace.key("a"))?.runs.pop();
    wait_until("the time for an echo to pass", || last_run().is_some_and(|run| run.ago.as_millis() > 1000));
    runs.expect("a", Status, || namespace.patch::<Widget>("a", json!({"status": {"note": "approved"}})));
}
