//! `PUT /members` and `GET /status`. It asks for no password, so keep its listener on loopback.

use bytes::Bytes;
use hyper::{Method, Request, StatusCode};
use paceline::balance::{Member, MemberState, Pool};
use serde::Deserialize;
use tokio::net::TcpListener;

use super::server::{self, Answer, text};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Endpoint {
    address: String,
    weight: Option<u32>,
    #[serde(default)]
    state: MemberState,
}

impl From<Endpoint> for Member {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(endpoint.address).with_weight(endpoint.weight.unwrap_or(1)).with_state(endpoint.state)
    }
}

pub async fn serve(listener: TcpListener, pool: Pool) {
    server::serve(listener, move |request, _| handle(pool.clone(), request)).await;
}

async fn handle(pool: Pool, request: Request<Bytes>) -> Answer {
    let result = match (request.method(), request.uri().path()) {
        (&Method::PUT, "/members") => update(pool, request.body()).await,
        (&Method::GET, "/status") => serde_json::to_string_pretty(&pool.status()).map_err(Into::into),
        _ => return text(StatusCode::NOT_FOUND, "try PUT /members or GET /status"),
    };
    match result {
        Ok(answer) => text(StatusCode::OK, answer),
        Err(error) => text(StatusCode::UNPROCESSABLE_ENTITY, error),
    }
}

/// Answers once the members are in effect, or with the reason why they are not.
async fn update(pool: Pool, json: &[u8]) -> anyhow::Result<String> {
    let endpoints: Vec<Endpoint> = serde_json::from_slice(json)?;
    tokio::task::spawn_blocking(move || pool.update(endpoints.into_iter().map(Member::from))).await??;
    Ok("updated".into())
}
