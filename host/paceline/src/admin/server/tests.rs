use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::{MAX_CONNECTIONS, Server, Timeouts};

const LONG: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(120);
const REQUEST: &str = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nhi";
const HALF_A_HEAD: &str = "POST / HTTP/1.1\r\nho";
const HALF_A_BODY: &str = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nh";

async fn serve(router: Router, timeout: Duration) -> Server {
    let router = router.route("/", post(async |body: String| body));
    let timeouts = Timeouts { idle: timeout, body: timeout };
    Server::start_with((Ipv4Addr::LOCALHOST, 0).into(), router, timeouts).await.unwrap()
}

async fn send(server: &Server, text: &str) -> TcpStream {
    let mut client = TcpStream::connect(server.address()).await.unwrap();
    client.write_all(text.as_bytes()).await.unwrap();
    client
}

/// False if the connection closes first.
async fn is_answered(client: &mut TcpStream) -> bool {
    let mut answer = Vec::new();
    while !answer.ends_with(b"hi") {
        let read = tokio::time::timeout(PATIENCE, client.read_buf(&mut answer)).await.expect("no end");
        if !matches!(read, Ok(1..)) {
            return false;
        }
    }
    true
}

#[tokio::test]
async fn a_client_that_stops_at_any_point_is_cut_off() {
    let server = serve(Router::new(), Duration::from_millis(200)).await;
    for text in ["", HALF_A_HEAD, HALF_A_BODY] {
        assert!(!is_answered(&mut send(&server, text).await).await, "{text}");
    }
    let mut kept_alive = send(&server, REQUEST).await;
    assert!(is_answered(&mut kept_alive).await);
    assert!(!is_answered(&mut kept_alive).await);
}

#[tokio::test]
async fn stalled_clients_give_way_to_a_new_one_and_a_request_at_work_does_not() {
    static STARTED: Semaphore = Semaphore::const_new(0);
    static RELEASED: Semaphore = Semaphore::const_new(0);
    let slow = post(async |body: String| {
        STARTED.add_permits(1);
        RELEASED.acquire().await.unwrap().forget();
        body
    });
    for text in ["", HALF_A_HEAD, HALF_A_BODY, REQUEST] {
        let server = serve(Router::new().route("/slow", slow.clone()), LONG).await;
        let mut at_work = send(&server, &REQUEST.replacen('/', "/slow", 1)).await;
        STARTED.acquire().await.unwrap().forget();
        let mut stalled = Vec::new();
        for _ in 0..MAX_CONNECTIONS + 8 {
            stalled.push(send(&server, text).await);
        }
        assert!(is_answered(&mut send(&server, REQUEST).await).await, "{text}");
        RELEASED.add_permits(1);
        assert!(is_answered(&mut at_work).await, "{text}");
    }
}

#[tokio::test]
async fn clients_that_never_rest_take_turns_with_a_new_one() {
    let server = serve(Router::new(), LONG).await;
    for _ in 0..MAX_CONNECTIONS {
        let mut client = send(&server, REQUEST).await;
        tokio::spawn(async move {
            while is_answered(&mut client).await && client.write_all(REQUEST.as_bytes()).await.is_ok() {}
        });
    }
    assert!(is_answered(&mut send(&server, REQUEST).await).await);
}
