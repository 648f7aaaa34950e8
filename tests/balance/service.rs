//! The tower service, over hyper's client.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use paceline::balance::service::{Balance, BalanceError, BalanceLayer, Route, Served};
use paceline::balance::{Member, PickError, Pool};
use paceline::throttling::{Throttled, Throttling};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::{Layer, ServiceExt};

use crate::backend::{listen, refusing, saying, serve};
use crate::support::{in_order, member, policy, pool};

fn client(pool: &Pool) -> Balance<Client<HttpConnector, Empty<Bytes>>> {
    BalanceLayer::new(pool.clone()).layer(Client::builder(TokioExecutor::new()).build_http())
}

fn get(route: &Route) -> Request<Empty<Bytes>> {
    Request::get("/").extension(route.clone()).body(Empty::new()).unwrap()
}

#[tokio::test]
async fn requests_take_turns_unless_they_carry_a_token() {
    let pool =
        pool(policy("sticky", json!({ "random_start": false })), vec![saying("a").await, saying("b").await]);
    let mut route = Route::new();
    let mut answers = Vec::new();
    for number in 0..6 {
        let response = client(&pool).oneshot(get(&route)).await.unwrap();
        let token = response.extensions().get::<Served>().unwrap().affinity_token();
        route = if number < 3 { Route::new() } else { Route::new().affinity(token) };
        answers.extend(response.collect().await.unwrap().to_bytes());
    }
    assert_eq!(answers, b"ababbb");
}

#[tokio::test]
async fn copies_of_a_request_go_to_different_members_and_their_results_are_recorded() {
    let answering =
        async |status: StatusCode| serve(Router::new().fallback(move || async move { status })).await;
    let (_socket, closed) = refusing();
    let addresses =
        [closed, answering(StatusCode::BAD_GATEWAY).await, answering(StatusCode::NOT_FOUND).await];
    let mut members: Vec<_> = addresses.iter().map(|address| Member::new(address.to_string())).collect();
    members.push(Member::new("no address"));
    let pool = pool(in_order(), members);

    let request = get(&Route::new());
    let attempt = async || client(&pool).oneshot(request.clone()).await.map(|response| response.status());
    assert!(matches!(attempt().await, Err(BalanceError::Client(error)) if error.is_connect()));
    assert_eq!(attempt().await.unwrap(), StatusCode::BAD_GATEWAY);
    assert_eq!(attempt().await.unwrap(), StatusCode::NOT_FOUND);
    assert!(matches!(attempt().await, Err(BalanceError::Address { address, .. }) if address == "no address"));
    assert!(matches!(attempt().await, Err(BalanceError::Pick(PickError::Exhausted))));
    assert_eq!(
        pool.status().members.iter().map(|member| member.failed_calls).collect::<Vec<_>>(),
        [1, 1, 0, 1]
    );
}

#[tokio::test]
async fn throttling_by_the_standard_rules_or_the_callers_is_no_failure() {
    let throttling = Throttling::default().rule(|status, _| (status == 509).then(Throttled::new));
    let without_a_wait = ["", "0", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(|wait| (503, wait, 1));
    for (status, retry_after, failed_calls) in
        [(503, "5", 0), (509, "", 0), (429, "0", 0), (500, "5", 1)].into_iter().chain(without_a_wait)
    {
        let pool = pool(in_order(), vec![Member::new("a")]);
        let server = tower::service_fn(move |_| async move {
            http::Response::builder().status(status).header("retry-after", retry_after).body(())
        });
        let client = BalanceLayer::new(pool.clone()).throttling(throttling.clone()).layer(server);
        drop(client.oneshot(get(&Route::new())).await.unwrap());
        assert_eq!(member(pool.status(), "a").failed_calls, failed_calls, "{status} {retry_after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_throttles_or_fails_with_a_wait_rests_unless_all_do() {
    // Each member answers with the status that is its name's first three characters.
    let server = tower::service_fn(|request: Request<Empty<Bytes>>| async move {
        http::Response::builder()
            .status(&request.uri().host().unwrap()[..3])
            .header("retry-after", "60")
            .body(())
    });
    let picks_after = async |pool: &Pool, calls: usize| {
        for _ in 0..calls {
            drop(BalanceLayer::new(pool.clone()).layer(server).oneshot(get(&Route::new())).await.unwrap());
        }
        pool.status().members.iter().map(|member| member.picks).collect::<Vec<_>>()
    };
    let of = |names: &[&str]| pool(in_order(), names.iter().map(|&name| Member::new(name)).collect());

    let mixed = of(&["503a", "429b", "403c", "500d", "202e", "404f"]);
    assert_eq!(picks_after(&mixed, 24).await, [1, 1, 1, 1, 10, 10]);
    tokio::time::advance(std::time::Duration::from_secs(61)).await;
    assert_eq!(picks_after(&mixed, 24).await[..4], [2, 2, 2, 2]);
    assert_eq!(picks_after(&of(&["503a"]), 5).await, [5]);
    assert!(picks_after(&of(&["503a", "429b"]), 20).await.iter().all(|&picks| picks >= 9));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_asks_for_a_tiny_wait_is_passed_over_for_a_second() {
    let pool = pool(in_order(), vec![Member::new("a"), Member::new("b")]);
    let server = tower::service_fn(|request: Request<Empty<Bytes>>| async move {
        let status = if request.uri().host() == Some("a") { 503 } else { 200 };
        http::Response::builder().status(status).header("retry-after", "0.001").body(())
    });
    for _ in 0..9 {
        drop(BalanceLayer::new(pool.clone()).layer(server).oneshot(get(&Route::new())).await.unwrap());
        tokio::time::advance(std::time::Duration::from_millis(100)).await;
    }
    assert_eq!(member(pool.status(), "a").picks, 1);
}

#[tokio::test]
async fn the_key_of_a_route_tells_one_bad_key_from_a_bad_member() {
    let pool = pool(in_order(), vec![Member::new("a"), Member::new("b")]);
    let server = tower::service_fn(|_: Request<Empty<Bytes>>| async {
        http::Response::builder().status(500).body(())
    });
    let client = BalanceLayer::new(pool.clone()).layer(server);
    for _ in 0..30 {
        drop(client.clone().oneshot(get(&Route::new().hash_key("bad"))).await.unwrap());
    }
    assert_eq!(pool.status().ejections, 0);
    for _ in 0..2 {
        drop(client.clone().oneshot(get(&Route::new().hash_key("other"))).await.unwrap());
    }
    assert_eq!(pool.status().ejections, 1);
}

#[tokio::test]
async fn a_call_is_in_flight_for_as_long_as_its_body() {
    let endless = async || Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
    let address = serve(Router::new().fallback(endless)).await;
    let pool = pool(in_order(), vec![Member::new(format!("http://{address}"))]);
    let response = client(&pool).oneshot(get(&Route::new())).await.unwrap();
    assert_eq!(pool.status().in_flight, 1);
    drop(response);
    assert_eq!((pool.status().in_flight, pool.status().members[0].failed_calls), (0, 0));
}

#[tokio::test]
async fn a_body_that_breaks_off_is_a_failure() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").await.unwrap();
    });
    let pool = pool(in_order(), vec![Member::new(address.to_string()).named("a")]);
    let response = client(&pool).oneshot(get(&Route::new())).await.unwrap();
    assert!(response.collect().await.is_err());
    assert_eq!(member(pool.status(), "a").failed_calls, 1);
}
