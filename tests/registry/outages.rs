//! Registries, token endpoints and credential helpers that fail or hang.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http::StatusCode;
use http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use paceline::policy::Policy;
use paceline_test_support::{wait_for, wait_until};
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::setting::{User, WAITS_A_DAY, assert_refused, digest_of};

type Fault = fn() -> Response;

/// A registry with a token endpoint, which the real one lacks. It holds `client-go`.
struct TokenRegistry {
    tag: String,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

#[derive(Default)]
struct State {
    /// By the step that it replaces.
    faults: HashMap<&'static str, Fault>,
    wants_password: bool,
    manifest_requests: usize,
    layer_requests: usize,
}

impl TokenRegistry {
    fn start() -> Self {
        let (runtime, state) = (Runtime::new().unwrap(), Arc::<Mutex<State>>::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::clone(&state));
        let handle = move |request| std::future::ready(shared.lock().answer(&request, &address.to_string()));
        runtime.spawn(async { axum::serve(listener, Router::new().fallback(handle)).await });
        Self { tag: format!("oci://{address}/team/backoff:1"), state, _runtime: runtime }
    }

    fn break_only(&self, step: &'static str, fault: Fault) {
        self.state.lock().faults = [(step, fault)].into();
    }
}

impl State {
    fn answer(&mut self, request: &Request, address: &str) -> Response {
        let path = request.uri().path();
        let step =
            ["token", "manifests", "blobs"].into_iter().find(|step| path.contains(step)).unwrap_or("v2");
        self.manifest_requests += usize::from(step == "manifests");
        self.layer_requests += usize::from(step == "blobs");
        if let Some(fault) = self.faults.get(step) {
            return fault();
        }
        let authorization = request.headers().get(AUTHORIZATION).map(|value| value.to_str().unwrap());
        let layer = Policy::standard("client-go").unwrap();
        match step {
            "token" if self.wants_password && authorization != Some("Basic YWRhOm9wZW4gc2VzYW1l") => {
                StatusCode::UNAUTHORIZED.into_response()
            }
            "token" => {
                assert_eq!(request.uri().query(), Some("scope=repository%3Ateam%2Fbackoff%3Apull&service=test"));
                r#"{ "access_token": "pass" }"#.into_response()
            }
            _ if authorization != Some("Bearer pass") => {
                let challenge = format!(r#"Bearer realm="http://{address}/token",service="test""#);
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge)]).into_response()
            }
            "manifests" => axum::Json(json!({
                "schemaVersion": 2,
                "config": { "mediaType": "application/vnd.wasm.config.v0+json", "digest": digest_of(b""), "size": 0 },
                "layers": [{ "mediaType": "application/wasm", "digest": layer.digest(), "size": layer.bytes().len() }],
            }))
            .into_response(),
            _ => layer.bytes().to_vec().into_response(),
        }
    }
}

fn check(user: &User, reference: &str) -> Result<String, String> {
    user.paceline(&["check", reference, "--questions", "10"])
}

fn endless() -> Body {
    Body::from_stream(stream::repeat(Ok::<_, Infallible>(vec![b' '; 1 << 16])))
}

fn install_helper(user: &User, script: &str) {
    user.write("docker-credential-test", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(user.path("docker-credential-test"), fs::Permissions::from_mode(0o755)).unwrap();
    user.write("config.json", r#"{ "credsStore": "test" }"#);
}

/// It waits for a child, whose id it writes down.
const HANGS: &str = "sleep 300 & echo $! > id && mv id child; wait";

fn child_of_helper(user: &User) -> String {
    wait_for("the helper", || fs::read_to_string(user.path("child")).ok())
}

fn wait_until_gone(id: &str) {
    let stat = format!("/proc/{}/stat", id.trim());
    wait_until("the helper's child to end", || {
        fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))
    });
}

#[test]
fn check_pulls_a_reference_and_takes_settings_for_it() {
    let (registry, user) = (TokenRegistry::start(), User::new());
    let report = check(&user, &registry.tag).unwrap();
    assert!(report.contains("client-go") && report.ends_with("passed"), "{report}");
    assert_refused(user.paceline(&["check", &registry.tag, "--settings", "{ odd = 1 }"]), "unknown setting");
    assert_refused(check(&user, "oci://backoff"), "both a registry and a name");
}

#[test]
fn throttling_or_an_outage_at_any_step_is_no_refusal() {
    let (registry, returning) = (TokenRegistry::start(), User::new());
    check(&returning, &registry.tag).unwrap();
    let faults: [Fault; 3] = [
        || StatusCode::SERVICE_UNAVAILABLE.into_response(),
        || {
            (StatusCode::TOO_MANY_REQUESTS, r#"{ "errors": [{ "code": "DENIED", "message": "" }] }"#)
                .into_response()
        },
        || (StatusCode::FORBIDDEN, [(RETRY_AFTER, "60")]).into_response(),
    ];
    for fault in faults {
        for step in ["v2", "token", "manifests", "blobs"] {
            registry.break_only(step, fault);
            assert_refused(check(&User::new(), &registry.tag), "the registry is away");
        }
    }
    registry.break_only("token", faults[0]);
    check(&returning, &registry.tag).unwrap();
    registry.break_only("token", || StatusCode::UNAUTHORIZED.into_response());
    assert_refused(check(&returning, &registry.tag), "docker login");
}

#[test]
fn an_answer_without_end_is_cut_off() {
    let registry = TokenRegistry::start();
    let cases: [(_, Fault, _); 4] = [
        ("token", || endless().into_response(), "gave no token"),
        ("manifests", || endless().into_response(), "manifest is larger than the limit of 4 MiB"),
        ("manifests", || (StatusCode::NOT_FOUND, endless()).into_response(), "no such name"),
        ("blobs", || endless().into_response(), "bytes in its manifest"),
    ];
    for (step, fault, cause) in cases {
        registry.break_only(step, fault);
        assert_refused(check(&User::new(), &registry.tag), cause);
    }
}

#[test]
fn a_helper_that_hangs_is_killed_with_its_children_and_named() {
    let (registry, user) = (TokenRegistry::start(), User::new());
    registry.state.lock().wants_password = true;
    install_helper(&user, HANGS);
    let error = check(&user, &registry.tag).unwrap_err();
    assert!(
        error.contains("docker-credential-test gave no answer") && !error.contains("docker login"),
        "{error}"
    );
    wait_until_gone(&child_of_helper(&user));
}

#[test]
fn a_helper_is_run_once_for_all_of_a_files_references_to_a_registry() {
    let (registry, user) = (TokenRegistry::start(), User::new());
    install_helper(&user, "echo asked >> log; exit 1");
    let tag = &registry.tag;
    user.write(
        "p.toml",
        format!("backoff.policy = '{tag}'\nlimit.policy = '{tag}1'\ndedup.policy = '{tag}2'"),
    );
    // Every reference is pulled before the policy is found to fit only one of the slots.
    let _ = user.paceline(&["check", "p.toml", "--questions", "10"]);
    assert_eq!(registry.state.lock().manifest_requests, 3);
    assert_eq!(fs::read_to_string(user.path("log")).unwrap(), "asked\n");
}

#[test]
fn a_helper_does_not_outlive_a_process_that_is_stopped_or_killed() {
    let registry = TokenRegistry::start();
    for is_killed in [false, true] {
        let user = User::new();
        install_helper(&user, HANGS);
        user.write("p.toml", format!("backoff.policy = '{}'", registry.tag));
        let mut process = user.start_failing();
        let child = child_of_helper(&user);
        if is_killed {
            process.kill();
        } else {
            assert!(process.terminate().code().is_some());
        }
        wait_until_gone(&child);
    }
}

#[test]
fn a_helper_is_heard_though_its_agent_keeps_the_pipe_and_is_cut_off_if_it_floods() {
    let (registry, user) = (TokenRegistry::start(), User::new());
    registry.state.lock().wants_password = true;
    install_helper(&user, "exec yes");
    assert_refused(check(&user, &registry.tag), "docker-credential-test gave none");
    let agent = "(while [ -e config.json ]; do sleep 0.1; done) &";
    install_helper(&user, &format!(r#"{agent} echo '{{ "Username": "ada", "Secret": "open sesame" }}'"#));
    check(&user, &registry.tag).unwrap();
}

#[test]
fn a_pull_that_hangs_does_not_hold_up_the_next_edit() {
    let (registry, user) = (TokenRegistry::start(), User::new());
    registry.break_only("blobs", || {
        Body::from_stream(stream::pending::<Result<String, Infallible>>()).into_response()
    });
    user.write("p.toml", "# the defaults");
    let process = user.start_failing();
    process.wait_for_log(WAITS_A_DAY);
    user.write("p.toml", format!("backoff.policy = '{}'", registry.tag));
    wait_until("the pull", || registry.state.lock().layer_requests > 0);
    // The layer's own deadline is as long as a test's patience.
    user.write("p.toml", "backoff.policy = 'client-go'");
    process.wait_for_log("attempt 1");
    assert!(!process.log().contains("the registry is away"));
}

#[test]
fn the_cache_evicts_what_was_used_longest_ago_and_only_its_own_files() {
    let (registry, user) = (TokenRegistry::start(), User::new());
    check(&user, &registry.tag).unwrap();
    let days_ago = |days: u64| SystemTime::now() - Duration::from_secs(days * 86_400);
    for entry in fs::read_dir(user.path("cache/blobs")).unwrap() {
        File::open(entry.unwrap().path()).unwrap().set_modified(days_ago(100)).unwrap();
    }
    let names = ["1", "2", "3", "4", "5"].map(|digit| digit.repeat(64));
    let paths: Vec<_> = names
        .iter()
        .map(String::as_str)
        .chain(["notes"])
        .map(|name| user.path("cache/blobs").join(name))
        .collect();
    for (age, path) in (1..).zip(&paths) {
        let file = File::create(path).unwrap();
        file.set_len(60 << 20).unwrap();
        file.set_modified(days_ago(age)).unwrap();
    }
    check(&user, &registry.tag).unwrap();
    assert_eq!(
        paths.iter().map(|path| path.exists()).collect::<Vec<_>>(),
        [true, true, true, true, false, true]
    );
    registry.break_only("v2", || StatusCode::BAD_GATEWAY.into_response());
    check(&user, &registry.tag).unwrap();
}
