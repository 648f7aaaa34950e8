//! What changes while no replica watches has the effect that it would have had live.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::{Patch, PatchParams};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Config;
use kube::{Api, CustomResource, Resource, ResourceExt};
use paceline::Cause::*;
use paceline::{Cause, Done, Failure, Run};
use paceline_kube::{Controller, Leases, Source};
use paceline_test_support::wait_until;
use serde::{Deserialize, Serialize};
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
        ("recreated", Some(Created)),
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
    namespace.delete::<Widget>("recreated");
    namespace.create(widget("recreated", "any"));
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

#[test]
fn a_status_write_is_status_unless_it_is_the_controllers_own() {
    let namespace = Namespace::new("down-status");
    let names = ["same", "own", "theirs", "removed", "theirs-and-label"];
    namespace.create_all(names.map(|name| widget(name, "any")));
    let note = |manager, name, note: Option<&str>| {
        namespace.patch_as::<Widget>(manager, name, json!({"status": note.map(|note| json!({"note": note}))}))
    };
    names.into_iter().for_each(|name| note("us", name, Some("first")));
    let start = || {
        let builder = paced("us", "[dedup]\npolicy = 'on-change'\nsettings.early_on = ['status']");
        failing(Controller::new(builder, namespace.api(), Config::default()).save_every(HOUR))
    };
    let first = start();
    wait_until_quiet(&first, names.len());
    first.background.stop();

    note("us", "own", Some("second"));
    note("them", "theirs", Some("second"));
    note("them", "removed", None);
    note("them", "theirs-and-label", Some("second"));
    namespace.patch::<Widget>("theirs-and-label", json!({"metadata": {"labels": {"a": "b"}}}));
    let second = start();
    names[2..].iter().for_each(|name| second.wait_for_runs(name, 1));
    wait_until_quiet(&second, names.len());
    let status = || vec![Some(Status)];
    assert_eq!(names.map(|name| second.causes(name)), [vec![], vec![], status(), status(), status()]);
}

/// The causes of the runs of one pass, each of which ends as `result` says.
fn pass(
    source: Source<Widget>,
    state: &Path,
    dedup: &str,
    result: fn() -> Result<Done, Failure>,
) -> Vec<Cause> {
    let (give, causes) = std::sync::mpsc::channel();
    let builder = paced("us", &format!("[dedup]\npolicy = 'on-change'\nsettings = {{ {dedup} }}"));
    let controller = block_on(builder.state_file(state).wait_for_sync().build()).unwrap();
    let feeding = source.feed_until_settled(controller.handle());
    let reconcile = move |run: Run| {
        give.send(run.cause()).unwrap();
        async move { result() }
    };
    block_on(controller.run(reconcile, feeding)).unwrap();
    Vec::from_iter(causes.try_iter().flatten())
}

/// A source with a key for each object, and one with a single key.
fn both_sources<'a>(namespace: &'a Namespace) -> [Box<dyn Fn() -> Source<Widget> + 'a>; 2] {
    let plain = || Source::new(namespace.api(), Config::default());
    [Box::new(plain), Box::new(move || plain().single_key("all"))]
}

#[test]
fn a_change_that_the_policy_ignores_does_not_cost_a_key_its_listing() {
    let namespace = Namespace::new("down-ignored");
    namespace.create(widget("a", "any"));
    for (round, source) in both_sources(&namespace).iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        let ignore = "ignore = ['changed', 'metadata', 'status']";
        let pass = || pass(source(), &folder.path().join("state"), ignore, || Ok(Done::ok()));
        assert_eq!(pass(), [Listed]);
        let new = round.to_string();
        for change in [
            json!({"metadata": {"labels": {"a": new}}}),
            json!({"spec": {"mode": new}}),
            json!({"status": {"note": new}}),
        ] {
            namespace.patch::<Widget>("a", change.clone());
            assert_eq!(pass(), [Listed], "{change}");
        }
    }
}

#[test]
fn a_single_key_hears_of_anothers_status_write() {
    let (namespace, folder) = (Namespace::new("down-single-status"), tempfile::tempdir().unwrap());
    namespace.create(widget("a", "any"));
    let [_, source] = both_sources(&namespace);
    let pass = || {
        pass(source(), &folder.path().join("state"), "early_on = ['status']", || Err(Failure::terminal("no")))
    };
    assert_eq!(pass(), [Listed]);
    namespace.patch_as::<Widget>("us", "a", json!({"status": {"note": "ours"}}));
    assert_eq!(pass(), []);
    namespace.patch::<Widget>("a", json!({"status": {"note": "theirs"}}));
    assert_eq!(pass(), [Status]);
}

#[test]
fn a_single_pass_saves_its_own_writes_and_no_write_prolongs_it() {
    let (namespace, folder) = (Namespace::new("down-pass"), tempfile::tempdir().unwrap());
    namespace.create_all([widget("ok", "us"), widget("own", "us"), widget("unnamed", "them")]);
    // Each run leaves a new annotation, under the manager that the widget's mode names.
    let pass = || {
        let (give, runs) = std::sync::mpsc::channel();
        let builder = paced("us", "").state_file(folder.path().join("state")).wait_for_sync();
        let controller = block_on(builder.build()).unwrap();
        let (api, source) =
            (namespace.api::<Widget>(), Source::<Widget>::new(namespace.api(), Config::default()));
        let feeding = source.feed_until_settled(controller.handle());
        let reconcile = move |run: Run| {
            let (api, name) = (api.clone(), run.key().rsplit('/').next().unwrap().to_owned());
            give.send(name.clone()).unwrap();
            async move {
                let params = PatchParams {
                    field_manager: Some(api.get(&name).await?.spec.mode),
                    ..Default::default()
                };
                let marks = json!({"metadata": {"annotations": {"failed": "", "try": fastrand::u64(..).to_string()}}});
                api.patch(&name, &params, &Patch::Merge(marks)).await?;
                if name == "ok" { Ok(Done::ok()) } else { Err(Failure::terminal("it is meant to fail")) }
            }
        };
        block_on(controller.run(reconcile, feeding)).unwrap();
        let mut runs = Vec::from_iter(runs.try_iter());
        runs.sort();
        runs
    };
    // managedFields count whole seconds.
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(pass(), ["ok", "own", "unnamed"]);
    namespace.patch::<Widget>("own", json!({"metadata": {"annotations": {"failed": null}}}));
    assert_eq!(pass(), ["ok", "own", "unnamed"]);
    assert_eq!(pass(), ["ok", "unnamed"]);
}

/// A Widget as a later build reads it. No two reads write its set in the same order.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Widget",
    root = "Later",
    namespaced,
    schema = "disabled"
)]
struct LaterSpec {
    mode: String,
    #[serde(default = "many")]
    tags: HashSet<u8>,
}

fn many() -> HashSet<u8> {
    (0..32).collect()
}

#[test]
fn neither_a_new_default_nor_the_order_of_a_set_is_an_edit() {
    let namespace = Namespace::new("down-typed");
    namespace.create(widget("a", "any"));
    let first =
        failing(Controller::new(paced("us", ""), namespace.api(), Config::default()).save_every(HOUR));
    wait_until_quiet(&first, 1);
    first.background.stop();

    let controller = Controller::<Later>::new(paced("us", ""), namespace.api(), Config::default());
    let second = Runs::of(controller.save_every(HOUR), async |_, _| Err(Failure::terminal("no")));
    wait_until_quiet(&second, 1);
    namespace.patch::<Widget>("a", json!({"status": {"note": "no edit"}}));
    wait_until("the write's event", || second.events("a").len() == 2);
    assert_eq!((second.events("a"), second.total()), (vec![Listed, Status], 0));
}
