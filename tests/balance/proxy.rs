//! The example proxy, between real clients and real backends.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use http::header::{COOKIE, SET_COOKIE};
use http::request::Builder;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use paceline::balance::{Member, Pool};
use paceline_test_support::PATIENCE;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::backend::{listen, refusing, saying, serve};
use crate::example::{control, forward};
use crate::support::POLICIES;

/// One connection, which is never opened again: if the proxy closes it, the test fails.
struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    async fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn send(&mut self, request: Builder, body: impl Into<Bytes>) -> Response<String> {
        self.0.ready().await.expect("the connection is open");
        let request = request.header("host", "shop.example").body(Full::new(body.into())).unwrap();
        let (head, body) = self.0.send_request(request).await.unwrap().into_parts();
        Response::from_parts(
            head,
            String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
        )
    }
}

struct Proxy {
    pool: Pool,
    address: SocketAddr,
    control: SocketAddr,
    folder: TempDir,
}

impl Proxy {
    async fn start(policy_file: &str, members: &[Member]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("proxy.toml"), policy_file).unwrap();
        let pool = Pool::builder("proxy").policy_file(folder.path().join("proxy.toml")).build().unwrap();
        let ((public, address), (private, control)) = (listen().await, listen().await);
        tokio::spawn(forward::serve(public, pool.clone()));
        tokio::spawn(control::serve(private, pool.clone()));
        let proxy = Self { pool, address, control, folder };
        assert_eq!(proxy.put(members).await.status(), StatusCode::OK);
        proxy
    }

    async fn put(&self, members: &[Member]) -> Response<String> {
        let list: Vec<_> = members.iter().map(|member| json!({ "address": member.address() })).collect();
        Connection::open(self.control).await.send(Request::put("/members"), json!(list).to_string()).await
    }

    async fn until(&self, what: &str, holds: impl Fn(&Pool) -> bool) {
        let poll = async {
            while !holds(&self.pool) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(PATIENCE, poll).await.expect(what);
    }
}

/// Eight clients call without pause through 100 changes of members and 20 of the policy file. The backends
/// `a` to `d` stay throughout. Gives the names of the backends that answered.
async fn churn(policy_file: impl Fn(usize) -> String) -> String {
    let mut backends = Vec::new();
    for name in ["a", "b", "c", "d", "x", "y"] {
        backends.push(saying(name).await);
    }
    let (proxy, done) =
        (Proxy::start(&policy_file(0), &backends[..4]).await, Arc::new(AtomicBool::new(false)));
    let client = async |address, done: Arc<AtomicBool>| {
        let (mut connection, mut names) = (Connection::open(address).await, String::new());
        while !done.load(Ordering::Relaxed) {
            let response = connection.send(Request::post("/"), "an order").await;
            assert_eq!(response.status(), StatusCode::OK, "{}", response.body());
            names += response.body();
        }
        names
    };
    let clients: Vec<_> = (0..8).map(|_| tokio::spawn(client(proxy.address, Arc::clone(&done)))).collect();

    let mut random = fastrand::Rng::with_seed(5);
    for change in 1..=100 {
        let mut members = backends[..4 + change % 3].to_vec();
        random.shuffle(&mut members);
        assert_eq!(proxy.put(&members).await.status(), StatusCode::OK);
        let before = proxy.pool.status();
        if change % 5 == 0 {
            fs::write(proxy.folder.path().join("proxy.toml"), policy_file(change / 5)).unwrap();
            proxy.until("the swap", |pool| pool.status().changes > before.changes).await;
        }
        proxy.until("more calls", |pool| pool.status().picks > before.picks + 10).await;
    }
    done.store(true, Ordering::Relaxed);
    let names: String = futures_util::future::try_join_all(clients).await.unwrap().concat();

    let status = proxy.pool.status();
    println!("{} requests", names.len());
    assert_eq!((status.changes, status.rejections), (1 + 100 + 20, 0));
    assert_eq!(status.picks, names.len() as u64, "no request needed a second attempt");
    names
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn round_robin_stays_even_through_a_hundred_updates_and_twenty_swaps() {
    // It begins in order, because a random start counts some members as served already.
    let names =
        churn(|swap| format!("[balance]\npolicy = 'round-robin'\nsettings.random_start = {}", swap % 2 == 1))
            .await;
    let counts = ['a', 'b', 'c', 'd'].map(|name| names.matches(name).count());
    assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
    assert!(names.contains('x') && names.contains('y'));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn swaps_through_every_policy_lose_no_request_and_close_no_connection() {
    let names = churn(|swap| format!("balance.policy = '{}'", POLICIES[swap % POLICIES.len()])).await;
    assert!(names.len() > 1000);
}

#[tokio::test]
async fn a_cookie_keeps_a_client_on_its_backend_until_that_leaves() {
    let backends = [saying("a").await, saying("b").await];
    let proxy = Proxy::start("[balance]\npolicy = 'sticky'\nsettings.random_start = false", &backends).await;
    let mut client = Connection::open(proxy.address).await;
    let first = client.send(Request::get("/"), "").await;
    let (cookie, attributes) = first.headers()[SET_COOKIE].to_str().unwrap().split_once("; ").unwrap();
    assert_eq!((&**first.body(), attributes), ("a", "HttpOnly; SameSite=Lax; Path=/"));

    let cookies = HeaderValue::from_bytes(format!("name=Zoë; {cookie}").as_bytes()).unwrap();
    let request = || Request::get("/").header(COOKIE, &cookies);
    for _ in 0..3 {
        let again = client.send(request(), "").await;
        assert_eq!((&**again.body(), again.headers().get(SET_COOKIE)), ("a", None));
    }
    proxy.put(&backends[1..]).await;
    let moved = client.send(request(), "").await;
    assert!(moved.body() == "b" && moved.headers().contains_key(SET_COOKIE));
}

#[tokio::test]
async fn a_backend_that_refuses_connections_costs_no_request_and_is_soon_passed_over() {
    let (_socket, closed) = refusing();
    let dead = Member::new(closed.to_string());
    let proxy = Proxy::start("health.eject_for = '1h'", &[dead.clone(), saying("a").await]).await;
    let mut client = Connection::open(proxy.address).await;
    for _ in 0..20 {
        assert_eq!(client.send(Request::post("/"), "an order").await.body(), "a");
    }
    assert_eq!(proxy.pool.status().members[0].picks, 5);
    proxy.put(&[dead]).await;
    assert_eq!(client.send(Request::get("/"), "").await.status(), StatusCode::BAD_GATEWAY);
    proxy.put(&[]).await;
    assert_eq!(client.send(Request::get("/"), "").await.status(), StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test]
async fn a_backend_gets_the_request_without_the_headers_of_the_clients_connection() {
    let echo = async |uri: http::Uri, headers: HeaderMap, body: String| {
        let [host, from, hop] = ["host", "x-forwarded-for", "x-hop"].map(|name| headers.get(name));
        format!("{uri} {host:?} {from:?} {hop:?} {body}")
    };
    let proxy = Proxy::start("", &[Member::new(serve(Router::new().fallback(echo)).await.to_string())]).await;
    let request = Request::put("/a?b").header("connection", "X-Hop").header("x-hop", "1");
    let response = Connection::open(proxy.address).await.send(request, "an order").await;
    assert_eq!(response.body(), r#"/a?b Some("shop.example") Some("127.0.0.1") None an order"#);
}

#[tokio::test]
async fn the_control_port_answers_a_bad_list_with_the_reason() {
    let backend = saying("a").await;
    let proxy = Proxy::start("", std::slice::from_ref(&backend)).await;
    let refused = proxy.put(&[backend.clone(), backend]).await;
    assert_eq!(refused.status(), StatusCode::UNPROCESSABLE_ENTITY);
    assert!(refused.body().starts_with("two members are named"));
    assert_eq!(Connection::open(proxy.address).await.send(Request::get("/"), "").await.body(), "a");
}
