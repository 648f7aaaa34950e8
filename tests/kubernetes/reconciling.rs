//! What a reconciler is given, and what becomes of its answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::finalizer::Event;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use paceline::status::{Phase, WaitsFor};
use paceline::throttling::{Throttled, Throttling};
use paceline::{Cause, Done, Failure, Outcome};
use paceline_kube::{Connector, Controller, Leases, finalizer};
use paceline_test_support::{wait_for, wait_until};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use crate::harness::{
    Background, Fault, Gateway, Namespace, Proxy, Runs, Widget, block_on, client_from, wait_for_log, widget,
};

#[test]
fn nothing_runs_until_every_resource_has_been_listed() {
    let namespace = Namespace::new("sync");
    namespace.create_all((0..30).map(|n| widget(&format!("w{n}"), "ok")));
    let proxy = Proxy::to(namespace.cluster);
    proxy.cut();
    let children = Api::<ConfigMap>::default_namespaced(client_from(&namespace.kubeconfig_through(&proxy)));
    let controller = Controller::<Widget>::new("widgets", namespace.api(), Config::default().page_size(7))
        .owns(children, Config::default());
    let store = controller.store();
    let runs = Runs::of(controller, async |_, _| Ok(Done::ok()));

    wait_for_log(&["cannot list configmaps in namespace sync"]);
    let status = runs.handle().status();
    assert_eq!((store.len(), status.phase, runs.total()), (30, Phase::Syncing, 0));
    proxy.mend();
    wait_until("every object to run", || runs.total() == 30);
}

#[test]
fn a_dynamic_resource_with_no_namespace_is_keyed_by_name_and_can_be_rerun_whole() {
    let namespace = Namespace::new("dynamic");
    let resource = ApiResource::erase::<ClusterRole>(&());
    let api = Api::<DynamicObject>::all_with(namespace.client.clone(), &resource);
    let again = Arc::new(Notify::new());
    let trigger = futures_util::stream::once(again.clone().notified_owned());
    let controller =
        Controller::new_with("roles", api, Config::default().fields("metadata.name=view"), resource);
    let runs = Runs::of(controller.reconcile_all_on(trigger), async |_, _| Ok(Done::ok()));

    runs.wait_for_runs("view", 1);
    assert!(runs.handle().explain("view").is_some());
    runs.expect("view", Cause::Related, || again.notify_one());
}

#[test]
fn a_finalizer_stays_until_the_clean_up_has_succeeded() {
    let namespace = Namespace::new("finalizer");
    let (api, steps) = (namespace.api::<Widget>(), Arc::new(Mutex::new(Vec::new())));
    let (seen, cleanups) = (steps.clone(), Arc::new(AtomicUsize::new(0)));
    let reconcile = move |widget, _| {
        let (api, seen, cleanups) = (api.clone(), seen.clone(), cleanups.clone());
        let step = async move |event| {
            let Event::Cleanup(_) = event else {
                seen.lock().push("apply");
                return Ok(Done::ok());
            };
            let (step, result) = match cleanups.fetch_add(1, SeqCst) {
                0 => ("fail", Err(std::io::Error::other("not now"))),
                1 => ("wait", Ok(Done::waiting())),
                _ => ("clean", Ok(Done::ok())),
            };
            seen.lock().push(step);
            result
        };
        async move { Ok(finalizer(&api, "example.com/clean", widget, step).await?) }
    };
    let _runs = Runs::of(Controller::new("widgets", namespace.api(), Config::default()), reconcile);

    namespace.create(widget("a", "ok"));
    wait_until("the first apply", || !steps.lock().is_empty());
    assert_eq!(namespace.get::<Widget>("a").unwrap().finalizers(), ["example.com/clean"]);
    namespace.delete::<Widget>("a");
    wait_until("the object to go", || namespace.get::<Widget>("a").is_none());
    steps.lock().dedup();
    assert_eq!(*steps.lock(), ["apply", "fail", "wait", "clean"]);
}

#[test]
fn a_429_from_the_api_server_is_throttled_for_as_long_as_it_asks() {
    // It answers 429 to an eviction under a budget that no controller has looked at yet.
    let namespace = Namespace::new("throttled");
    namespace.create_json::<ServiceAccount>(json!({"metadata": {"name": "default"}}));
    namespace.create_json::<Pod>(
        json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}),
    );
    namespace.patch::<Pod>(
        "a",
        json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
    );
    namespace.create_json::<PodDisruptionBudget>(
        json!({"metadata": {"name": "a"}, "spec": {"minAvailable": 1, "selector": {}}}),
    );
    let pods = namespace.api::<Pod>();
    let evict = move |pod: Arc<Pod>, _| {
        let pods = pods.clone();
        async move { Ok(pods.evict(&pod.name_any(), &Default::default()).await.map(|_| Done::ok())?) }
    };
    let runs = Runs::of(Controller::new("evictor", namespace.api(), Config::default()), evict);

    let failed = wait_for("a failure", || {
        let key = runs.handle().explain(&namespace.key("a"))?;
        (key.failures > 0 && key.left.is_some()).then_some(key)
    });
    assert_eq!(failed.runs[0].outcome, Outcome::Throttled);
    assert!([WaitsFor::RetryAfter, WaitsFor::Timer].contains(&failed.waits_for));
    assert!(failed.left.unwrap() + failed.runs[0].ago > Duration::from_secs(9), "{failed:?}");
}

#[test]
fn a_delay_that_is_only_in_the_header_reaches_the_policy_and_a_caller_can_add_rules() {
    let namespace = Namespace::new("retry-after");
    let cases = [
        ("429", Outcome::Throttled),
        ("503", Outcome::Throttled),
        ("504", Outcome::Failed),
        ("400", Outcome::Throttled),
        ("420", Outcome::Throttled),
    ];
    namespace.create_all(cases.map(|(name, _)| widget(name, "ok")));
    let gateway = Gateway::to(&namespace);
    gateway.set(|request| {
        Some(Fault::Refuse(request.split_once("/configmaps/")?.1[..3].parse().ok()?, Some(600)))
    });
    let also = |code: u16| Throttling::default().rule(move |status, _| (status == code).then(Throttled::new));
    let client = block_on(Connector::new().config(gateway.config()).throttling(also(400)).connect()).unwrap();
    let maps = Api::<ConfigMap>::default_namespaced(client);
    let controller = Controller::new("widgets", namespace.api(), Config::default()).throttling(also(420));
    let runs = Runs::of(controller, move |widget: Arc<Widget>, _| {
        let maps = maps.clone();
        async move { Ok(maps.get(&widget.name_any()).await.map(|_| Done::ok())?) }
    });

    for (name, outcome) in cases {
        let failed = wait_for("a failure", || {
            runs.handle().explain(&namespace.key(name)).filter(|key| key.failures > 0)
        });
        assert_eq!(failed.runs[0].outcome, outcome, "{name}");
        assert!(failed.left.unwrap() + failed.runs[0].ago > Duration::from_secs(599), "{failed:?}");
    }
    assert_eq!(gateway.faults().len(), cases.len());
}

#[test]
fn the_classifier_sees_the_object_and_the_context() {
    let namespace = Namespace::new("classify");
    namespace.create_all([widget("a", "hopeless"), widget("b", "unlucky")]);
    let (give, handle) = std::sync::mpsc::channel();
    let controller = Controller::<Widget>::new("widgets", namespace.api(), Config::default())
        .on_start(move |handle| give.send(handle).unwrap());
    let classify = |widget: Arc<Widget>, error: &'static str, terminal_mode: Arc<String>| {
        if widget.spec.mode == *terminal_mode { Failure::terminal(error) } else { Failure::new(error) }
    };
    let context = Arc::new("hopeless".to_owned());
    let _running = Background::start(controller.run(async |_, _, _| Err("it broke"), classify, context));

    let handle = handle.recv().unwrap();
    let outcome =
        |name| wait_for("a run", || Some(handle.explain(&namespace.key(name))?.runs.first()?.outcome));
    assert_eq!(["a", "b"].map(outcome), [Outcome::Terminal, Outcome::Failed]);
}

#[test]
fn an_option_out_of_range_is_refused_by_name() {
    let namespace = Namespace::new("options");
    let new = |name: &str| Controller::<Widget>::new(name, namespace.api(), Config::default());
    let refusals = [
        (new("a").leases(Leases::shards(0)), "the number of shards must be from 1 to 256, but is 0"),
        (new("a").leases(Leases::shards(257)), "but is 257"),
        (new("a").leases(Leases::leader().duration(Duration::from_millis(1500))), "whole seconds"),
        (new("a").save_every(Duration::ZERO), "the interval between saves"),
        (new("My Widgets").leases(Leases::leader()), "the controller's name must be a DNS label"),
    ];
    for (controller, expected) in refusals {
        let run =
            controller.run(async |_, _, _| Ok(Done::ok()), |_, failure: Failure, _| failure, Arc::new(()));
        let message = block_on(run).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
