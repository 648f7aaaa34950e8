//! What changes while no replica watches has the effect that it would have had live.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::{Patch, PatchParams};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use paceline::Cause::*;
use paceline::{Done, Failure, Run};
use paceline_kube::{Controller, Leases, Source};
use paceline_test_support::wait_until;
use serde_json::json;

use crate::harness::{Namespace, RETRY_IN_AN_HOUR, Runs, Widget, block_on, paced, widget};

const HOUR: Duration = Duration::from_secs(3600);

fn failing(controller: Controller<Widget>) -> Runs {
    Runs::of(controller, async |_, _| Err(Failure::terminal("it is meant to fail")))
}

/// Waits until the keys are there and every run that their listing calls for has ended.
fn wait_until_quiet(runs: &Runs, keys: usize) {
    wait_until("the keys to be listed", || runs.handle().status().keys.total == keys);
    wait_until("the controller to be ready", || runs.handle().status().is_ready());
    block_on(runs.handle().settled());
}

fn child(name: &str, owner: &Widget) -> serde_json::Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "ownerReferences": [owner.owner_ref(&())]}})
}

/// `saving` gives a controller that resumes from where the last one stopped.
fn each_change_has_its_cause(namespace: &Namespace, saving: impl Fn() -> Controller<Widget>) {
    let expected = [
        ("same", None),
        ("status", None),
        ("edited", Some(Changed)),
        ("labelled", Some(Metadata)),
        ("annotated", Some(Metadata)),
        ("finalized", Some(Metadata)),
        ("adopted", Some(Metadata)),
        ("deleting", Some(Deleted)),
        ("child-edited", Some(Related)),
        ("child-added", Some(Related)),
        ("child-removed", Some(Related)),
        ("secret-added", Some(Related)),
    ];
    let widgets = namespace.create_all(expected.map(|(name, _)| widget(name, "any")));
    let widgets = BTreeMap::from_iter(widgets.into_iter().map(|widget| (widget.name_any(), widget)));
    let add_child = |name: &str| drop(namespace.create_json::<ConfigMap>(child(name, &widgets[name])));
    ["same", "child-edited", "child-removed"].into_iter().for_each(add_child);
    let patch = |name, change| namespace.patch::<Widget>(name, change);
    let finalizer = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    patch("deleting", finalizer.clone());
    let start = || {
        let namesake = |secret: Secret| Some(ObjectRef::new(&secret.name_any()).within(&secret.namespace()?));
        let owning = saving().owns(namespace.api::<ConfigMap>(), Config::default());
        failing(owning.watches(namespace.api(), Config::default(), namesake))
    };
    let first = start();
    wait_until_quiet(&first, expected.len());
    first.background.stop();

    patch("status", json!({"status": {"note": "no edit"}}));
    patch("edited", json!({"spec": {"mode": "other"}}));
    patch("labelled", json!({"metadata": {"labels": {"a": "b"}}}));
    patch("annotated", json!({"metadata": {"annotations": {"a": "b"}}}));
    patch("finalized", finalizer);
    patch("adopted", json!({"metadata": {"ownerReferences": [widgets["same"].owner_ref(&())]}}));
    namespace.delete::<Widget>("deleting");
    namespace.patch::<ConfigMap>("child-edited", json!({"data": {"a": "b"}}));
    add_child("child-added");
    namespace.delete::<ConfigMap>("child-removed");
    namespace.create_json::<Secret>(json!({"metadata": {"name": "secret-added"}}));

    let second = start();
    for (name, _) in expected.iter().filter(|(_, cause)| cause.is_some()) {
        second.wait_for_runs(name, 1);
    }
    wait_until_quiet(&second, expected.len());
    for (name, cause) in expected {
        assert_eq!(second.causes(name), Vec::from_iter(cause.map(Some)), "{name}");
    }
    second.background.stop();

    let third = start();
    wait_until_quiet(&third, expected.len());
    third.expect("same", Changed, || patch("same", json!({"spec": {"mode": "other"}})));
    assert_eq!(third.total(), 1, "each change counts once");
}

#[test]
fn each_change_has_its_cause_after_a_restart_from_a_file() {
    let (namespace, folder) = (Namespace::new("down-file"), tempfile::tempdir().unwrap());
    each_change_has_its_cause(&namespace, || {
        let builder = paced("widgets", "").state_file(folder.path().join("state"));
        Controller::new(builder, namespace.api(), Config::default())
    });
}

#[test]
fn each_change_has_its_cause_after_a_failover() {
    let namespace = Namespace::new("down-shards");
    each_change_has_its_cause(&namespace, || {
        Controller::new(paced("widgets", ""), namespace.api(), Config::default())
            .leases(Leases::shards(2))
            .save_every(HOUR)
    });
}

#[test]
fn the_controllers_own_unseen_writes_cut_no_backoff_short_but_do_not_hide_anothers() {
    let namespace = Namespace::new("down-own");
    let names = ["own", "both", "child-of-both"];
    let widgets = namespace.create_all(names.map(|name| widget(name, "any")));
    namespace.patch_as::<Widget>("us", "own", json!({"spec": {"mode": "ours"}}));
    let start = || {
        let controller = Controller::new(paced("us", ""), namespace.api(), Config::default());
        failing(controller.owns(namespace.api::<ConfigMap>(), Config::default()).save_every(HOUR))
    };
    let first = start();
    wait_until_quiet(&first, names.len());
    first.background.stop();

    // managedFields count whole seconds.
    std::thread::sleep(Duration::from_secs(1));
    namespace.patch::<Widget>("both", json!({"metadata": {"labels": {"a": "b"}}}));
    namespace.create_json::<ConfigMap>(child("theirs", &widgets[2]));
    for (name, widget) in names.into_iter().zip(&widgets) {
        namespace.patch_as::<Widget>("us", name, json!({"metadata": {"annotations": {"tried": "now"}}}));
        let (api, ours) = (namespace.api::<ConfigMap>(), Patch::Apply(child(name, widget)));
        block_on(api.patch(name, &PatchParams::apply("us"), &ours)).unwrap();
    }
    namespace.patch_as::<Widget>("us", "own", json!({"spec": {"mode": "defaulted"}}));

    let second = start();
    second.wait_for_runs("both", 1);
    second.wait_for_runs("child-of-both", 1);
    wait_until_quiet(&second, names.len());
    assert_eq!(names.map(|name| second.causes(name)), [vec![], vec![Some(Metadata)], vec![Some(Related)]]);
}

#[test]
fn an_edit_is_changed_though_the_kind_leaves_its_generation_alone() {
    let namespace = Namespace::new("down-body");
    let classes = Api::<PriorityClass>::all(namespace.client.clone());
    let describe = |text: &str| {
        let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
            "metadata": {"name": "down-body"}, "value": 5, "description": text});
        block_on(classes.patch("down-body", &PatchParams::apply("user"), &Patch::Apply(class))).unwrap()
    };
    let start = || {
        let only_it = Config::default().fields("metadata.name=down-body");
        let controller = Controller::new(paced("classes", RETRY_IN_AN_HOUR), classes.clone(), only_it);
        Runs::of(controller.save_every(HOUR), async |_, _| Err("it is meant to fail".into()))
    };
    let generation = describe("first").metadata.generation;
    let first = start();
    first.wait_for_runs("down-body", 1);
    first.expect("down-body", Changed, || drop(describe("second")));
    first.background.stop();

    assert_eq!((describe("third").metadata.generation, generation), (Some(1), Some(1)));
    let second = start();
    second.wait_for_runs("down-body", 1);
    assert_eq!(second.causes("down-body"), [Some(Changed)]);
}

#[test]
fn a_single_key_hears_of_an_object_that_came_or_went() {
    let (namespace, folder) = (Namespace::new("down-single"), tempfile::tempdir().unwrap());
    let causes_of_a_pass = || {
        let (give, causes) = std::sync::mpsc::channel();
        let builder = paced("rules", "").state_file(folder.path().join("state")).wait_for_sync();
        let controller = block_on(builder.build()).unwrap();
        let (handle, source) =
            (controller.handle(), Source::<Widget>::new(namespace.api(), Config::default()));
        block_on(source.single_key("all").feed_once(handle.clone()));
        let reconcile = move |run: Run| {
            give.send(run.cause()).unwrap();
            async { Err::<Done, _>(Failure::terminal("it is meant to fail")) }
        };
        block_on(controller.run(reconcile, handle.settled())).unwrap();
        Vec::from_iter(causes.try_iter().flatten())
    };
    namespace.create(widget("a", "any"));
    assert_eq!([causes_of_a_pass(), causes_of_a_pass()], [vec![Listed], vec![]]);
    namespace.patch::<Widget>("a", json!({"metadata": {"labels": {"a": "b"}}}));
    assert_eq!(causes_of_a_pass(), [Metadata]);
    namespace.delete::<Widget>("a");
    assert_eq!(causes_of_a_pass(), [Changed]);
}
