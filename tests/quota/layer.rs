//! The tower layer, in front of a real HTTP client.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use paceline::quota::{Quota, QuotaLayer, QuotaService, RequestError, TakeError};
use paceline::throttling::{Throttled, Throttling};
use paceline_test_support::PATIENCE;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{SECOND, api, assert_says, quotas, status, table};
use crate::upstream::Upstream;

fn client(layer: &QuotaLayer) -> QuotaService<Client<HttpConnector, Empty<Bytes>>> {
    layer.layer(Client::builder(TokioExecutor::new()).build_http())
}

fn get(url: &str) -> Request<Empty<Bytes>> {
    Request::get(url).body(Empty::new()).unwrap()
}

#[tokio::test]
async fn a_429_pauses_its_subject_for_the_retry_after_and_no_other() {
    let mut first = true;
    let upstream = Upstream::answering(move |_| match std::mem::take(&mut first) {
        true => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]),
        false => (StatusCode::OK, [("x-nothing", "")]),
    });
    let quotas = quotas(&table("api", "rate", ""));
    let client =
        client(&QuotaLayer::per_request(quotas.clone(), |request| api().subject(request.uri.path())));
    assert_eq!(client.clone().oneshot(get(&upstream.url("a"))).await.unwrap().status(), 429);
    assert!(
        tokio::time::timeout(SECOND / 10, client.clone().oneshot(get(&upstream.url("a")))).await.is_err()
    );
    assert_eq!(client.oneshot(get(&upstream.url("b"))).await.unwrap().status(), 200);
    assert_eq!(upstream.calls_since(Duration::ZERO).len(), 2);
    assert_eq!((status(&quotas).granted, status(&quotas).waiting, status(&quotas).in_use), (2, 0, 0));
}

#[tokio::test]
async fn each_response_tells_the_policy_what_it_should() {
    let chain = "[[quota.api]]\npolicy = 'rate'\n\
                 [[quota.api]]\npolicy = 'breaker'\nsettings = { failures = 1, fail_on = ['failed'], open_for = '1d' }\n";
    for (code, retry_after, paused_hours) in [
        (200, "7200", None),
        (404, "", None),
        (429, "soon", None),
        (429, "7200", Some(2)),
        (403, "", None),
        (403, "7199.5", Some(2)),
        (503, " 7200 ", Some(2)),
        (429, "Fri, 01 Jan 2100 00:00:00 GMT", Some(168)),
        (429, "Thu, 01 Jan 1998 00:00:00 GMT", None),
        (429, "99999999999999999999999", Some(168)),
        (503, "", Some(24)),
        (500, "7200", Some(24)),
    ] {
        let quotas = quotas(chain);
        let server = service_fn(move |_| async move {
            Response::builder().status(code).header("retry-after", retry_after).body(())
        });
        QuotaLayer::new(quotas.clone(), api()).layer(server).oneshot(Request::new(())).await.unwrap();
        let paused = match quotas.take(api()) {
            Err(TakeError::Refused { retry_after, .. }) => {
                Some(retry_after.unwrap().as_secs().div_ceil(3600))
            }
            taken => taken.map(|_| None).unwrap(),
        };
        assert_eq!(paused, paused_hours, "{code} {retry_after}");
    }
}

#[tokio::test]
async fn a_spent_rate_limit_a_callers_rule_and_a_marked_response_each_pause_the_quota() {
    let an_hour = Throttled::after(3600 * SECOND);
    let throttling =
        Throttling::default().rule(move |_, headers| headers.get("x-amzn-errortype").map(|_| an_hour));
    let answer = |status| Response::builder().status(status);
    for (response, is_paused) in [
        (answer(403).header("x-ratelimit-remaining", "0").header("x-ratelimit-reset", "3600"), true),
        (answer(400).header("x-amzn-errortype", "ThrottlingException"), true),
        (answer(400).extension(an_hour), true),
        (answer(400), false),
    ] {
        let (quotas, response) = (quotas(&table("api", "rate", "")), response.body(()).unwrap());
        let described = format!("{response:?}");
        let server = service_fn(move |_| std::future::ready(Ok::<_, http::Error>(response.clone())));
        let layer = QuotaLayer::new(quotas.clone(), api()).throttling(throttling.clone());
        layer.layer(server).oneshot(Request::new(())).await.unwrap();
        assert_eq!(quotas.take(api()).is_err(), is_paused, "{described}");
    }
}

#[tokio::test]
async fn a_request_for_an_unknown_quota_is_not_sent() {
    let upstream = Upstream::start();
    let layer = QuotaLayer::new(quotas(""), Quota::named("dsn"));
    let error = client(&layer).oneshot(get(&upstream.url("a"))).await.unwrap_err();
    assert!(matches!(error, RequestError::Quota(_)));
    assert_says(error, r#"there is no quota "dsn""#);
    assert!(upstream.calls_since(Duration::ZERO).is_empty());
}

/// A busy machine makes fewer calls, so this waits for a good stretch at each limit. The policy's own tests
/// hold the figures for a whole run, in virtual time.
#[tokio::test]
async fn adaptive_finds_a_hidden_limit_and_follows_when_it_halves() {
    const STRETCH: Duration = Duration::from_secs(8);
    let limit = std::sync::Arc::new(parking_lot::Mutex::new(60.0_f64));
    let (hidden, mut tokens, mut last) = (limit.clone(), 30.0_f64, Duration::ZERO);
    let upstream = Upstream::answering(move |now| {
        let limit = *hidden.lock();
        tokens = (tokens + (now - std::mem::replace(&mut last, now)).as_secs_f64() * limit).min(limit / 2.0);
        if tokens < 1.0 {
            return StatusCode::TOO_MANY_REQUESTS;
        }
        tokens -= 1.0;
        StatusCode::OK
    });
    let client = client(&QuotaLayer::new(quotas(&table("api", "adaptive", "")), api()));
    for _ in 0..8 {
        let (client, url) = (client.clone(), upstream.url("a"));
        tokio::spawn(async move { while client.clone().oneshot(get(&url)).await.is_ok() {} });
    }
    for limit_now in [60.0, 30.0] {
        *limit.lock() = limit_now;
        let began = upstream.now();
        tokio::time::sleep(STRETCH).await;
        loop {
            let calls = upstream.calls_since(upstream.now() - STRETCH);
            let served = calls.iter().filter(|call| call.status == StatusCode::OK).count() as f64;
            let reached = served / (limit_now * STRETCH.as_secs_f64());
            if reached >= 0.8 {
                println!(
                    "{:.0}% of {limit_now} a second, {:.1?} after it was set",
                    reached * 100.0,
                    upstream.now() - began
                );
                break;
            }
            assert!(upstream.now() - began < PATIENCE, "it reached {reached} of {limit_now}");
            tokio::time::sleep(SECOND).await;
        }
    }
    let calls = upstream.calls_since(Duration::ZERO);
    let refused = calls.iter().filter(|call| call.status != StatusCode::OK).count();
    println!("{refused} of {} calls refused", calls.len());
    assert!(refused * 20 < calls.len(), "{refused} of {} calls were refused", calls.len());
}
