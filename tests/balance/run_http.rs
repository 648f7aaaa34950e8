//! `paceline run --http`, against backends on loopback.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, future};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::stream;
use http::header::{AUTHORIZATION, LOCATION, RETRY_AFTER};
use http::{HeaderMap, StatusCode, Uri};
use paceline_test_support::{Process, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::backend::{refusing, serve};

/// What a backend was sent.
struct Post {
    body: Value,
    uri: Uri,
    headers: HeaderMap,
    at: Instant,
}

struct Backend {
    address: SocketAddr,
    posts: Arc<Mutex<Vec<Post>>>,
    _runtime: Runtime,
}

impl Backend {
    /// `answer` gets each POST's key and failures.
    fn start<Answer: IntoResponse + 'static>(answer: fn(&str, u64) -> Answer) -> Self {
        let (runtime, posts) = (Runtime::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let seen = Arc::clone(&posts);
        let handle = move |uri, headers, Json(body): Json<Value>| {
            let response =
                answer(body["key"].as_str().unwrap(), body["failures"].as_u64().unwrap()).into_response();
            seen.lock().unwrap().push(Post { body, uri, headers, at: Instant::now() });
            future::ready(response)
        };
        let address = runtime.block_on(serve(Router::new().fallback(axum::routing::post(handle))));
        Self { address, posts, _runtime: runtime }
    }

    fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    fn keys(&self) -> Vec<String> {
        self.posts.lock().unwrap().iter().map(|post| post.body["key"].as_str().unwrap().into()).collect()
    }
}

/// Runs until every key has succeeded or given up. Gives the exit code and the log.
fn run_once(policy_file: &str, urls: &[String], keys: &str) -> (i32, String) {
    let (mut process, _folder) = start_once(policy_file, urls, keys);
    (process.wait().code().unwrap(), process.log())
}

fn start_once(policy_file: &str, urls: &[String], keys: &str) -> (Process, TempDir) {
    let (folder, (_socket, closed)) = (tempfile::tempdir().unwrap(), refusing());
    fs::write(folder.path().join("paceline.toml"), policy_file).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.current_dir(&folder).args(["run", "--config", "paceline.toml", "--stdin", "--once"]);
    command.args(urls.iter().flat_map(|url| ["--http", url]));
    command.env("RUST_LOG", "paceline=debug");
    // Loopback must not go through a proxy.
    command.env("HTTP_PROXY", format!("http://{closed}")).env_remove("NO_PROXY").env_remove("no_proxy");
    let mut process = Process::start(&mut command);
    // It may have refused its arguments and gone.
    let _ = process.take_input().write_all(keys.as_bytes());
    (process, folder)
}

fn many_keys(count: usize) -> String {
    (0..count).map(|number| format!("key-{number}\n")).collect()
}

#[test]
fn a_run_posts_its_key_cause_why_and_failures() {
    let backend =
        Backend::start(|_, failures| if failures == 0 { StatusCode::BAD_GATEWAY } else { StatusCode::OK });
    assert_eq!(run_once("", &[backend.url()], "shop/\"é\"\n").0, 0);
    let bodies: Vec<_> = backend.posts.lock().unwrap().iter().map(|post| post.body.clone()).collect();
    let body = |cause, why, failures| json!({ "key": "shop/\"é\"", "cause": cause, "why": why, "failures": failures });
    assert_eq!(bodies, [body("changed", "event", 0), body("timer", "retry", 1)]);
}

#[test]
fn each_status_has_its_outcome_and_no_redirect_is_followed() {
    let backend = Backend::start(|key, failures| {
        let status = if failures == 0 { key.parse().unwrap() } else { StatusCode::OK };
        (status, [(LOCATION, "/elsewhere")], "the \x1b[2J reason")
    });
    let (code, log) = run_once("", &[backend.url()], "200\n201\n202\n307\n404\n422\n429\n503\n");
    assert_eq!(code, 1, "422 gives up\n{log}");
    let mut keys = backend.keys();
    keys.sort();
    assert_eq!(keys.join(" "), "200 201 202 202 307 307 404 404 422 429 429 503 503");
    assert!(backend.posts.lock().unwrap().iter().all(|post| post.uri == "/hook"));
    for (status, outcome) in
        [("202", "waiting"), ("307", "failed"), ("422", "terminal"), ("429", "throttled")]
    {
        let key = format!("key=\"{status}\"");
        assert!(log.lines().any(|line| line.contains(&key) && line.contains(outcome)), "{status}\n{log}");
    }
    assert!(log.contains("answered 503 Service Unavailable: the \\u{1b}[2J reason"), "{log}");
}

#[test]
fn retry_after_in_either_form_is_the_hint() {
    let backend = Backend::start(|key, failures| match (key, failures) {
        ("seconds", 0) => (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "2")]).into_response(),
        ("date", 0) => {
            let then =
                jiff::Timestamp::try_from(SystemTime::now()).unwrap() + jiff::SignedDuration::from_secs(4);
            let date = then.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
            (StatusCode::ACCEPTED, [(RETRY_AFTER, date)]).into_response()
        }
        ("nonsense", 0) => (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "-1")]).into_response(),
        _ => ().into_response(),
    });
    assert_eq!(run_once("", &[backend.url()], "seconds\ndate\nnonsense\n").0, 0);
    let posts = backend.posts.lock().unwrap();
    for key in ["seconds", "date"] {
        let times: Vec<_> = posts.iter().filter(|post| post.body["key"] == key).map(|post| post.at).collect();
        assert!((times[1] - times[0]).as_secs() >= 2, "{key}");
    }
}

#[test]
fn runs_are_balanced_by_the_policy_files_policy() {
    let backends = [Backend::start(|_, _| ()), Backend::start(|_, _| ())];
    let urls = [backends[0].url(), backends[1].url(), backends[1].url()];
    assert_eq!(run_once("", &urls, &many_keys(30)).0, 0);
    assert_eq!(backends.each_ref().map(|backend| backend.keys().len()), [10, 20]);

    let fail_twice =
        |_: &str, failures| if failures < 2 { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
    let backends = [Backend::start(fail_twice), Backend::start(fail_twice)];
    assert_eq!(
        run_once("balance.policy = 'maglev'", &backends.each_ref().map(Backend::url), &many_keys(40)).0,
        0
    );
    let [first, second] = backends.each_ref().map(Backend::keys);
    assert!(!first.is_empty() && !second.is_empty() && first.iter().all(|key| !second.contains(key)));
}

#[test]
fn a_url_that_refuses_connections_fails_no_run_and_is_ejected() {
    let (backend, (_socket, closed)) = (Backend::start(|_, _| ()), refusing());
    let urls = [format!("http://{closed}"), backend.url()];
    let (code, log) = run_once("workers = 1\nhealth.eject_for = '1h'", &urls, &many_keys(30));
    assert_eq!((code, log.matches("trying another URL").count()), (0, 5), "{log}");
    assert!(backend.posts.lock().unwrap().iter().all(|post| post.body["failures"] == 0));
}

#[test]
fn a_url_whose_runs_time_out_is_ejected() {
    let hung = Backend::start(|_, _| Body::from_stream(stream::pending::<Result<String, Infallible>>()));
    let well = Backend::start(|_, _| ());
    let settings = "workers = 2\ntimeout = '2s'\n[health]\nfailures = 1\nmax_ejected = 1\neject_for = '1h'";
    let (mut process, _folder) = start_once(settings, &[hung.url(), well.url()], &many_keys(4));
    process.wait_for_log("ejected for 1h");
    // A connection that closes ends the wait for its answer.
    drop(hung);
    assert!(process.wait().success() && !process.log().contains("closing the unanswered"));
}

#[test]
fn runs_that_events_cancel_do_not_count_against_their_url() {
    let hang = |_: &str, _| Body::from_stream(stream::pending::<Result<String, Infallible>>());
    let (backends, folder) = ([Backend::start(hang), Backend::start(hang)], tempfile::tempdir().unwrap());
    fs::write(folder.path().join("p.toml"), "cancel_on = ['changed']\nhealth.failures = 1").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.current_dir(&folder).args(["run", "--config", "p.toml", "--stdin"]);
    let mut process =
        Process::start(command.args(backends.iter().flat_map(|to| ["--http".into(), to.url()])));
    let mut input = process.take_input();
    input.write_all(many_keys(4).as_bytes()).unwrap();
    wait_for("four requests", || backends.iter().all(|backend| backend.keys().len() == 2).then_some(()));

    input.write_all(many_keys(4).as_bytes()).unwrap();
    wait_for("four ends", || (process.log().matches("request unanswered").count() == 4).then_some(()));
    assert!(!process.log().contains("ejected"), "{}", process.log());
}

/// A server whose answers the test writes, with a process whose first request to it has timed out.
fn timed_out() -> (TcpListener, TcpStream, Process, TempDir) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    // Twice, so that the pool has another member to try.
    let urls = vec![format!("http://{}/", server.local_addr().unwrap()); 2];
    let (process, folder) = start_once("timeout = '1s'", &urls, "key\n");
    let request = next_request(&server);
    process.wait_for_log("with its request unanswered");
    (server, request, process, folder)
}

fn next_request(server: &TcpListener) -> TcpStream {
    wait_for("a request", || {
        let (mut stream, mut request) = (server.accept().ok()?.0, Vec::new());
        stream.set_nonblocking(false).unwrap();
        while request.last() != Some(&b'}') {
            let mut byte = [0];
            stream.read_exact(&mut byte).ok()?;
            request.extend(byte);
        }
        Some(stream)
    })
}

#[test]
fn a_key_whose_request_timed_out_is_not_sent_again_until_the_answer_has_ended() {
    let (server, mut request, _process, _folder) = timed_out();
    for part in ["HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n", "ok"] {
        std::thread::sleep(Duration::from_secs(1));
        assert!(server.accept().is_err(), "it was sent again before {part:?}");
        request.write_all(part.as_bytes()).unwrap();
    }
    next_request(&server);
}

#[test]
fn a_late_answer_that_throttles_is_obeyed() {
    let (server, mut request, process, _folder) = timed_out();
    request
        .write_all(b"HTTP/1.1 429 Too Many Requests\r\nretry-after: 7200\r\ncontent-length: 0\r\n\r\n")
        .unwrap();
    process.wait_for_log("429 Too Many Requests; next run in 2h");
    assert!(process.log().contains("throttled") && server.accept().is_err(), "{}", process.log());
}

#[test]
fn a_key_whose_request_a_killed_process_had_sent_waits_a_timeout_after_the_restart() {
    let (server, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    server.set_nonblocking(true).unwrap();
    fs::write(folder.path().join("paceline.toml"), "timeout = '4s'").unwrap();
    let start = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
        command.current_dir(&folder).args(["run", "--config", "paceline.toml", "--stdin", "--once"]);
        command.args(["--state", "state", "--http", &format!("http://{}/", server.local_addr().unwrap())]);
        let mut process = Process::start(&mut command);
        process.take_input().write_all(b"key\n").unwrap();
        process
    };
    let mut killed = start();
    let _unanswered = next_request(&server);
    killed.kill();
    let (restarted, _process) = (Instant::now(), start());
    next_request(&server);
    assert!(restarted.elapsed() >= Duration::from_secs(4), "{:?}", restarted.elapsed());
}

#[test]
fn a_second_ctrl_c_ends_the_wait_for_a_late_answer() {
    let (_server, _request, mut process, _folder) = timed_out();
    let pid = Pid::from_raw(process.id().cast_signed()).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    process.wait_for_log("stopping");
    kill_process(pid, Signal::INT).unwrap();
    assert_eq!(process.wait().code(), Some(130));
}

#[test]
fn a_403_or_503_that_asks_for_a_wait_is_throttled() {
    let backend = Backend::start(|key, failures| match (key, failures) {
        ("spent", 0) => (StatusCode::FORBIDDEN, [("x-ratelimit-remaining", "0")]).into_response(),
        (_, 0) => (key.parse::<StatusCode>().unwrap(), [(RETRY_AFTER, "0.2")]).into_response(),
        _ => ().into_response(),
    });
    let (_, log) = run_once("", &[backend.url()], "spent\n403\n503\n500\n");
    for (key, outcome) in
        [("spent", "throttled"), ("403", "throttled"), ("503", "throttled"), ("500", "failed")]
    {
        let key = format!("key=\"{key}\"");
        assert!(log.lines().any(|line| line.contains(&key) && line.contains(outcome)), "{key}\n{log}");
    }
}

#[test]
fn a_url_that_answers_503_with_no_real_wait_is_ejected() {
    let zero = Backend::start(|_, _| (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "0")]));
    let unreadable = Backend::start(|_, _| (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "soon")]));
    for down in [zero, unreadable] {
        let well = Backend::start(|_, _| ());
        let settings = "workers = 1\n[health]\nfailures = 1\nmax_ejected = 1\neject_for = '1h'";
        let _running = start_once(settings, &[down.url(), well.url()], &many_keys(20));
        wait_for("every key", || (down.keys().len() + well.keys().len() >= 20).then_some(()));
        assert_eq!(down.keys().iter().collect::<BTreeSet<_>>().len(), 2, "ejection takes two keys");
    }
}

#[test]
fn one_key_that_fails_everywhere_ejects_no_url() {
    let backends = [(); 2].map(|()| Backend::start(|_, _| StatusCode::INTERNAL_SERVER_ERROR));
    let settings =
        "[backoff]\npolicy = 'exponential'\nsettings = { base = '1ms', max = '2ms', max_attempts = 20 }";
    let (code, log) = run_once(settings, &backends.each_ref().map(Backend::url), "bad\n");
    assert!(code == 1 && !log.contains("ejected"), "{log}");
    assert!(backends.iter().all(|backend| backend.keys().len() > 5));
}

#[test]
fn urls_that_answer_with_retry_after_rest() {
    let resting = [
        Backend::start(|_, _| (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "3600")])),
        Backend::start(|_, _| (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "3600")])),
        Backend::start(|_, _| (StatusCode::BAD_GATEWAY, [(RETRY_AFTER, "3600")])),
    ];
    let well = Backend::start(|_, _| (StatusCode::ACCEPTED, [(RETRY_AFTER, "3600")]));
    let all = || resting.iter().chain([&well]);
    let _running = start_once("workers = 1", &all().map(Backend::url).collect::<Vec<_>>(), &many_keys(20));
    wait_for("every key", || (all().map(|backend| backend.keys().len()).sum::<usize>() == 20).then_some(()));
    assert_eq!(resting.each_ref().map(|backend| backend.keys().len()), [1, 1, 1]);
}

#[test]
fn an_endless_body_is_cut_short() {
    let backend = Backend::start(|_, _| -> Response {
        let body = Body::from_stream(stream::repeat(Ok::<_, Infallible>("é".repeat(5000))));
        (StatusCode::UNPROCESSABLE_ENTITY, body).into_response()
    });
    let (code, log) = run_once("", &[backend.url()], "key\n");
    assert!(code == 1 && log.contains("éé") && !log.contains(&"é".repeat(513)), "{log}");
}

#[test]
fn a_password_and_a_query_are_sent_and_never_shown() {
    let (backend, (_socket, closed)) = (Backend::start(|_, _| StatusCode::UNPROCESSABLE_ENTITY), refusing());
    let urls =
        [closed, backend.address].map(|address| format!("http://user:hunter2@{address}/hook?token=hunter2"));
    let (_, log) = run_once("", &urls, "one\ntwo\n");
    assert!(
        log.contains("/hook answered 422") && log.contains("trying another URL") && !log.contains("hunter2"),
        "{log}"
    );
    let post = &backend.posts.lock().unwrap()[0];
    assert_eq!(
        (post.uri.query(), &post.headers[AUTHORIZATION]),
        (Some("token=hunter2"), &"Basic dXNlcjpodW50ZXIy".parse().unwrap())
    );
}

#[test]
fn a_bad_url_is_refused_with_an_example() {
    for url in [
        "localhost:8080",
        "127.0.0.1:8080",
        "",
        "ftp://user:hunter2@localhost/",
        "http://user:hunter2@localhost:port/",
    ] {
        let (code, log) = run_once("", &[url.into()], "key\n");
        assert!(code == 2 && log.contains("give a URL such as http://") && !log.contains("hunter2"), "{log}");
    }
}
