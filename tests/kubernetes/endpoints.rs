//! A pool's members from EndpointSlices. No call is ever sent to these addresses.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use paceline::balance::MemberState::{self, *};
use paceline::balance::Pool;
use paceline_kube::Endpoints;
use paceline_test_support::wait_until;
use serde_json::{Value, json};

use crate::harness::{Background, Namespace, wait_for_log};

fn create_slice(namespace: &Namespace, name: &str, service: &str, family: &str, endpoints: Value) {
    namespace.create_json::<EndpointSlice>(json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
        "addressType": family,
        "ports": [{"name": "metrics", "port": 9090}, {"name": "http", "port": 8080}],
        "endpoints": endpoints,
    }));
}

fn endpoint(address: &str, conditions: Value) -> Value {
    json!({"addresses": [address], "conditions": conditions, "zone": "zone-a"})
}

fn follow(endpoints: Endpoints) -> (Pool, Background) {
    let pool = Pool::builder("web").build().unwrap();
    (pool.clone(), Background::start(endpoints.feed(pool)))
}

#[track_caller]
fn wait_for_members(pool: &Pool, expected: &[(&str, MemberState)]) {
    wait_until(&format!("the members {expected:?}"), || {
        pool.members().iter().map(|member| (member.address(), member.state())).eq(expected.iter().copied())
    });
}

#[test]
fn a_pool_follows_the_conditions_and_zones_of_all_of_a_services_slices() {
    let namespace = Namespace::new("endpoints");
    let terminating = |serving| json!({"ready": false, "serving": serving, "terminating": true});
    let first = json!([
        endpoint("192.0.2.1", json!({})),
        endpoint("192.0.2.2", json!({"ready": false})),
        endpoint("192.0.2.3", terminating(true)),
        endpoint("192.0.2.4", terminating(false)),
    ]);
    create_slice(&namespace, "first", "web", "IPv4", first);
    create_slice(&namespace, "other", "db", "IPv4", json!([endpoint("192.0.2.9", json!({}))]));
    let (pool, _following) = follow(Endpoints::new(namespace.api(), "web").port("http"));
    let [one, two, three, four] = ["192.0.2.1:8080", "192.0.2.2:8080", "192.0.2.3:8080", "192.0.2.4:8080"];
    wait_for_members(&pool, &[(one, Up), (two, Down), (three, Draining), (four, Down)]);
    assert_eq!(pool.members()[0].label("zone"), Some("zone-a"));
    assert_eq!(pool.pick().unwrap().member().address(), one);

    create_slice(&namespace, "second", "web", "IPv4", json!([endpoint("192.0.2.2", json!({"ready": true}))]));
    wait_for_members(&pool, &[(one, Up), (two, Up), (three, Draining), (four, Down)]);

    namespace.delete::<EndpointSlice>("second");
    namespace
        .patch::<EndpointSlice>("first", json!({"endpoints": [endpoint("192.0.2.3", terminating(true))]}));
    wait_for_members(&pool, &[(three, Draining)]);
    assert_eq!(pool.pick().unwrap().member().address(), three);

    namespace.patch::<EndpointSlice>("first", json!({"endpoints": null}));
    wait_for_members(&pool, &[]);
}

#[test]
fn a_dual_stack_service_gives_one_family_and_a_wrong_port_is_named() {
    let namespace = Namespace::new("dual-stack");
    create_slice(&namespace, "four", "dual", "IPv4", json!([endpoint("192.0.2.1", json!({}))]));
    create_slice(&namespace, "six", "dual", "IPv6", json!([endpoint("2001:db8::1", json!({}))]));
    let endpoints = || Endpoints::new(namespace.api(), "dual");

    let (pool, _following) = follow(endpoints().port("metrics"));
    wait_for_members(&pool, &[("192.0.2.1:9090", Up)]);
    let (pool, _following) = follow(endpoints().port("http").prefer_ipv6());
    wait_for_members(&pool, &[("[2001:db8::1]:8080", Up)]);
    let (_, _following) = follow(endpoints().port("https"));
    wait_for_log(&["WARN", "Service dual", r#"choose one of its ports: {"http", "metrics"}"#]);
}
