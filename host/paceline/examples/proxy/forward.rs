//! Sends each request to a member of the pool, and to another if the first cannot be reached.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use cookie::{Cookie, SameSite};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, COOKIE, HeaderMap, HeaderValue, SET_COOKIE};
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use paceline::Outcome;
use paceline::balance::{Call, Pick, PickError, Pool};
use paceline::throttling::retry_after;
use tokio::net::TcpListener;

use super::server::{self, Answer, text};

const AFFINITY_COOKIE: &str = "route";
const ATTEMPTS: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Headers that describe one connection, and not the message.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

#[derive(Clone)]
struct Proxy {
    pool: Pool,
    client: Client<HttpConnector, Full<Bytes>>,
}

pub async fn serve(listener: TcpListener, pool: Pool) {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    let proxy = Proxy { pool, client };
    server::serve(listener, move |request, from| proxy.clone().forward(request, from.ip())).await;
}

impl Proxy {
    async fn forward(self, mut request: Request<Bytes>, from: IpAddr) -> Answer {
        let (from, token) = (from.to_canonical().to_string(), affinity_token(request.headers()));
        remove_hop_by_hop(request.headers_mut());
        request.headers_mut().insert("x-forwarded-for", from.parse().expect("an address is a valid header"));
        *request.version_mut() = Version::HTTP_11;

        let mut call = Call::new().hash_key(&from).affinity(&token);
        for _ in 0..ATTEMPTS {
            let pick = match self.pool.pick_for(&mut call) {
                Ok(pick) => pick,
                Err(PickError::Exhausted) => break,
                Err(error) => return text(StatusCode::SERVICE_UNAVAILABLE, error),
            };
            let error = match self.send(&request, pick.member().address()).await {
                Ok(response) => return relay(response, pick, &token),
                Err(error) => error,
            };
            tracing::warn!(member = pick.member().name(), "{error:#}");
            pick.finish(Outcome::Failed);
            // Otherwise the member may have acted on it.
            let never_sent = error.downcast_ref().is_some_and(legacy::Error::is_connect);
            if !never_sent && !request.method().is_idempotent() {
                break;
            }
        }
        text(StatusCode::BAD_GATEWAY, "no backend answered")
    }

    async fn send(&self, request: &Request<Bytes>, address: &str) -> anyhow::Result<Response<Incoming>> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let mut copy = request.clone().map(Full::new);
        *copy.uri_mut() = Uri::builder().scheme("http").authority(address).path_and_query(path).build()?;
        Ok(tokio::time::timeout(ANSWER_TIMEOUT, self.client.request(copy)).await??)
    }
}

fn relay(mut response: Response<Incoming>, mut pick: Pick, token: &str) -> Answer {
    let wait = retry_after(response.headers());
    match response.status() {
        StatusCode::SERVICE_UNAVAILABLE => pick.report_unavailable(wait),
        StatusCode::TOO_MANY_REQUESTS => pick.report_with_wait(Outcome::Throttled, wait),
        status if status.is_server_error() => pick.report_with_wait(Outcome::Failed, wait),
        _ => pick.report(Outcome::Succeeded),
    }
    remove_hop_by_hop(response.headers_mut());
    // A backend's HTTP/1.0 would close the client's connection.
    *response.version_mut() = Version::HTTP_11;
    if pick.affinity_token() != token {
        let cookie = Cookie::build((AFFINITY_COOKIE, pick.affinity_token()));
        let cookie = cookie.path("/").http_only(true).same_site(SameSite::Lax).to_string();
        response.headers_mut().append(SET_COOKIE, cookie.parse().expect("a token is a valid header"));
    }
    // The body owns the pick, so the call is in flight until the last byte.
    response.map(|body| {
        let broke_off = move |error| {
            pick.report(Outcome::Failed);
            error
        };
        body.map_err(broke_off).boxed()
    })
}

/// Empty if there is none.
fn affinity_token(headers: &HeaderMap) -> String {
    let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies
        .find(|cookie| cookie.name() == AFFINITY_COOKIE)
        .map(|cookie| cookie.value().into())
        .unwrap_or_default()
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let lists: Vec<HeaderValue> = headers.get_all(CONNECTION).iter().cloned().collect();
    let named = lists.iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    for name in named.map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
