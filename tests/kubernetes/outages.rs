//! An API server that restarts, forgets, refuses or cannot be reached.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use paceline::Cause::*;
use paceline::Done;
use paceline::balance::Pool;
use paceline_kube::{Controller, Endpoints, Leases};
use paceline_test_support::wait_until;
use serde_json::json;

use crate::harness::{
    Background, Cluster, Fault, Gateway, Namespace, Proxy, Runs, Widget, client_from, logged, wait_for_log,
    widget,
};

#[test]
fn no_change_or_deletion_is_missed_across_a_restart_and_an_expired_watch() {
    let cluster = Cluster::start();
    let namespace = Namespace::of(&cluster, "restart");
    let names = ["parent", "same", "edited", "labelled", "removed", "replaced"];
    let parent = namespace.create_all(names.map(|name| widget(name, "ok"))).remove(0);
    namespace.create_json::<ConfigMap>(
        json!({"metadata": {"name": "child", "ownerReferences": [parent.owner_ref(&())]}}),
    );

    // One sees the server die under it. The other is away, and comes back to a server that has no
    // history from before its start.
    let proxy = Proxy::to(&cluster);
    let [connected, away] = [namespace.client.clone(), client_from(&namespace.kubeconfig_through(&proxy))]
        .map(|client| {
            let controller =
                Controller::new("widgets", Api::default_namespaced(client.clone()), Config::default());
            Runs::of_widgets(controller.owns(Api::<ConfigMap>::default_namespaced(client), Config::default()))
        });
    wait_until("the first runs", || connected.total() == names.len() && away.total() == names.len());
    proxy.cut();
    namespace.patch::<Widget>("edited", json!({"spec": {"mode": "new"}}));
    namespace.delete::<Widget>("replaced");
    namespace.delete::<ConfigMap>("child");
    cluster.restart_api_server();
    cluster.wait_until_served::<Widget>();
    namespace.patch::<Widget>("labelled", json!({"metadata": {"labels": {"a": "b"}}}));
    namespace.delete::<Widget>("removed");
    namespace.create_all([widget("replaced", "ok"), widget("added", "ok")]);
    proxy.mend();

    let changes = [
        ("edited", Changed),
        ("labelled", Metadata),
        ("replaced", Created),
        ("added", Created),
        ("parent", Related),
    ];
    for runs in [&connected, &away] {
        for (name, cause) in changes {
            wait_until(&format!("a {cause} run of {name}"), || runs.causes(name).contains(&Some(cause)));
        }
        wait_until("the deletion", || runs.events("removed").contains(&Deleted));
        wait_until("its key to be forgotten", || runs.handle().explain(&namespace.key("removed")).is_none());
        runs.expect("added", Changed, || {
            namespace.patch::<Widget>("added", json!({"spec": {"mode": format!("{:p}", runs)}}))
        });
    }
    assert_eq!(away.events("same"), [Listed, Resync], "its watch must have expired");
    assert_eq!(away.events("replaced"), [Listed, Created]);
}

#[test]
fn a_missing_permission_is_named_once_and_retried_with_backoff_until_it_is_granted() {
    let namespace = Namespace::new("forbidden");
    namespace.create(widget("a", "ok"));
    namespace.kubectl("create serviceaccount limited");
    let client = client_from(&namespace.kubeconfig_of("limited"));
    let start = Instant::now();
    let runs =
        Runs::of_widgets(Controller::new("widgets", Api::default_namespaced(client), Config::default()));

    let problem = "cannot list widgets.example.com in namespace forbidden";
    assert!(wait_for_log(&["WARN", problem]).contains("system:serviceaccount:forbidden:limited"));
    wait_until("three retries", || logged(&[problem]).len() >= 4);
    assert!(start.elapsed() >= Duration::from_secs_f64((0.5 + 1.0 + 2.0) * 0.75));
    assert_eq!(logged(&["WARN", problem, "RBAC"]).len(), 1);

    namespace.kubectl("create role list --verb=list --resource=widgets.example.com");
    namespace.kubectl("create rolebinding list --role=list --serviceaccount=forbidden:limited");
    runs.wait_for_runs("a", 1);
    wait_for_log(&["WARN", "cannot watch widgets.example.com in namespace forbidden"]);
}

#[test]
fn an_unknown_resource_and_an_unreachable_server_are_named() {
    let namespace = Namespace::new("unknown");
    let gadgets = ApiResource::from_gvk(&GroupVersionKind::gvk("example.org", "v1", "Gadget"));
    let api = Api::<DynamicObject>::default_namespaced_with(namespace.client.clone(), &gadgets);
    let _gadgets =
        Runs::of(Controller::new_with("gadgets", api, Config::default(), gadgets), async |_, _| {
            Ok(Done::ok())
        });
    wait_for_log(&["WARN", "cannot list gadgets.example.org in namespace unknown", "has no such resource"]);

    let proxy = Proxy::to(namespace.cluster);
    proxy.cut();
    let api = Api::default_namespaced(client_from(&namespace.kubeconfig_through(&proxy)));
    let _widgets = Runs::of_widgets(Controller::new("widgets", api, Config::default()));
    wait_for_log(&[
        "WARN",
        "cannot list widgets.example.com in namespace unknown",
        "the API server is unreachable",
    ]);
}

fn failing_sources(runs: &Runs) -> Vec<String> {
    let sources = runs.handle().status().sources.into_iter();
    sources.filter(|source| source.failing_for.is_some()).map(|source| source.name).collect()
}

#[test]
fn every_watch_reports_the_refusals_that_kubes_default_client_would_hide() {
    let namespace = Namespace::new("hidden");
    namespace.create(widget("a", "ok"));
    let gateway = Gateway::to(&namespace);
    let client = gateway.default_client();
    gateway.spoil(&["watch=true"], Fault::Refuse(503, None));
    let controller = Controller::new("widgets", Api::default_namespaced(client.clone()), Config::default())
        .owns(Api::<ConfigMap>::default_namespaced(client.clone()), Config::default())
        .policies_from("policies");
    let runs = Runs::of_widgets(controller);
    let endpoints = Endpoints::new(Api::default_namespaced(client), "web").report_to(runs.handle());
    let _endpoints = Background::start(endpoints.feed(Pool::builder("hidden").build().unwrap()));

    wait_until("four sources to fail", || failing_sources(&runs).len() == 4);
    for name in failing_sources(&runs) {
        wait_for_log(&["WARN", &format!("cannot watch {name}: the API server answers 503")]);
    }
    gateway.mend();
    runs.expect("a", Changed, || namespace.patch::<Widget>("a", json!({"spec": {"mode": "new"}})));
    wait_until("them all to work", || failing_sources(&runs).is_empty());
}

#[test]
fn a_watch_that_is_refused_with_410_lists_again() {
    let namespace = Namespace::new("gone");
    namespace.create(widget("a", "ok"));
    let gateway = Gateway::to(&namespace);
    gateway.spoil(&["watch=true"], Fault::Refuse(410, None));
    let api = Api::default_namespaced(gateway.default_client());
    let runs = Runs::of_widgets(Controller::new("widgets", api, Config::default()));
    runs.wait_for_runs("a", 1);
    runs.expect("a", Changed, || namespace.patch::<Widget>("a", json!({"spec": {"mode": "new"}})));
    wait_for_log(&["cannot watch widgets.example.com in namespace gone", "listing again"]);
}

#[test]
fn the_requests_for_leases_heed_retry_after_and_are_reported_while_they_fail() {
    let namespace = Namespace::new("busy-leases");
    namespace.create(widget("a", "ok"));
    let gateway = Gateway::to(&namespace);
    gateway.spoil(&["/leases"], Fault::Refuse(429, Some(2)));
    let api = Api::default_namespaced(gateway.default_client());
    let runs = Runs::of_widgets(Controller::new("widgets", api, Config::default()).leases(Leases::leader()));

    wait_until("a second attempt", || gateway.faults().len() >= 2);
    assert!(gateway.faults()[1] - gateway.faults()[0] >= Duration::from_secs(2));
    assert_eq!(failing_sources(&runs), ["leases.coordination.k8s.io in namespace busy-leases"]);
    gateway.mend();
    runs.wait_for_runs("a", 1);
    wait_until("the source to work", || failing_sources(&runs).is_empty());
}

#[test]
fn events_that_hang_or_are_refused_hold_no_policy_back() {
    let namespace = Namespace::new("busy-events");
    namespace.create(widget("a", "ok"));
    namespace.kubectl("create configmap policies --from-literal=paceline.toml=workers=7");
    let gateway = Gateway::to(&namespace);
    let mut faults = [Some(Fault::Refuse(429, Some(1))), None, Some(Fault::Hang)].into_iter();
    gateway.set(move |request| request.contains("/events").then(|| faults.next()?)?);
    let api = Api::default_namespaced(gateway.default_client());
    let runs = Runs::of_widgets(Controller::new("widgets", api, Config::default()).policies_from("policies"));
    wait_until("the Event's second attempt", || namespace.events("PoliciesApplied").len() == 1);

    for workers in [8, 9] {
        namespace
            .patch::<ConfigMap>("policies", json!({"data": {"paceline.toml": format!("workers={workers}")}}));
        wait_until("the new policies", || runs.handle().config().workers == workers);
    }
    assert_eq!(namespace.events("PoliciesApplied").len(), 1, "the others are behind the one that hangs");
}
