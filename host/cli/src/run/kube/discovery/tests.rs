//! Groups that fail, from a scripted server on a paused clock.

use std::time::Duration;

use http::header::ACCEPT;
use http::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

use super::super::retries::START_TIMEOUT;
use super::*;

/// In the server's order. Each has `services`, and the last has `widgets` too.
const GROUPS: [&str; 2] = ["first.example", "second.example"];
const FOR_EVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Trouble {
    path: &'static str,
    code: u16,
    seconds: u64,
    /// Whether the server itself says that the first group is down.
    is_stale: bool,
}

fn trouble(path: &'static str, code: u16, seconds: u64) -> Trouble {
    Trouble { path, code, seconds, is_stale: false }
}

fn resources(path: &str) -> Value {
    let resource = |name: &str, short: &str| json!({"name": name, "singularName": "", "kind": "Any", "namespaced": true, "verbs": ["list", "watch"], "shortNames": [short]});
    let mut resources = vec![resource("services", "svc")];
    resources.extend(path.contains(GROUPS[1]).then(|| resource("widgets", "wd")));
    json!({"groupVersion": "v1", "resources": resources})
}

/// The group that was found or the error, and how many seconds it took.
async fn look_up(spelling: &str, trouble: Trouble) -> (Result<String, String>, u64) {
    let start = Instant::now();
    let server = tower::service_fn(move |request: Request<Body>| async move {
        let path = request.uri().path();
        let group = |name| json!({"name": name, "versions": [{"groupVersion": "", "version": "v1"}]});
        let (code, body) = if path == trouble.path && start.elapsed() < Duration::from_secs(trouble.seconds) {
            (trouble.code, json!({"code": trouble.code, "status": "Failure", "message": "not now"}))
        } else if path != "/apis" {
            (200, resources(path))
        } else if trouble.is_stale && request.headers().contains_key(ACCEPT) {
            let versions = [json!({"version": "v1", "freshness": "Stale"})];
            (200, json!({"items": [{"metadata": {"name": GROUPS[0]}, "versions": versions}]}))
        } else {
            (200, json!({"groups": GROUPS.map(group)}))
        };
        Response::builder().status(code).body(Body::from(body.to_string().into_bytes()))
    });
    let found = find(&Client::new(server, "default"), spelling, start + START_TIMEOUT).await;
    (found.map(|found| found.resource.group).map_err(|error| error.to_string()), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_group_that_could_change_the_result_is_waited_for() {
    for code in [429, 503] {
        for (spelling, path, group) in [
            ("services", "/apis", ""),
            ("services", "/api/v1", ""),
            ("svc", "/api/v1", ""),
            ("widgets", "/apis/first.example/v1", GROUPS[1]),
            ("widgets", "/apis/second.example/v1", GROUPS[1]),
        ] {
            let (found, seconds) = look_up(spelling, trouble(path, code, 20)).await;
            assert!(found.as_deref() == Ok(group) && seconds >= 20, "{path}: {found:?} after {seconds} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_add_on_that_stays_down_stops_no_start() {
    let down = trouble("/apis/first.example/v1", 503, FOR_EVER);
    assert_eq!(look_up("services", down).await, (Ok(String::new()), 0));
    assert_eq!(look_up("svc", down).await, (Ok(String::new()), 0));
    assert_eq!(look_up("widgets", Trouble { is_stale: true, ..down }).await, (Ok(GROUPS[1].into()), 0));
    assert_eq!(look_up("widgets", down).await, (Ok(GROUPS[1].into()), 60));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_stays_busy_is_named_and_no_namesake_is_taken() {
    for (spelling, path, code) in [
        ("services", "/apis", 503),
        ("services", "/api/v1", 503),
        ("widgets", "/apis/first.example/v1", 429),
        ("widgets", "/apis/second.example/v1", 503),
    ] {
        let (found, seconds) = look_up(spelling, trouble(path, code, FOR_EVER)).await;
        assert!(found.unwrap_err().contains(&format!("answers {code}")) && seconds == 60, "{path}");
    }
}
