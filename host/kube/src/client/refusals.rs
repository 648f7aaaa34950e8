//! Makes a client hand on each refusal at once, with what the headers said.

use std::convert::Infallible;
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use kube::Client;
use kube::client::Body;
use kube::core::Status;
use kube::core::response::{StatusCause, StatusDetails};
use paceline::throttling::{self, Throttling};
use tower::service_fn;

use crate::throttling::THROTTLED_CAUSE;

/// Wraps `client`, so that it retries nothing and its errors say whether and for how long it is throttled.
///
/// kube's default client retries a 429, 503 or 504 fifteen times, for minutes and without a word. It must be
/// called within a tokio runtime.
pub(crate) fn without_retries(client: Client, throttling: Throttling) -> Client {
    let namespace = client.default_namespace().to_owned();
    // kube retries a request only if it can clone the body, and it cannot clone one that is a stream. The only
    // public source of such a body is a response, which this client makes from the request without any I/O.
    let echo = |request: Request<Body>| async { Ok::<_, Infallible>(Response::new(request.into_body())) };
    let echo = Client::new(service_fn(echo), "");
    let send = move |request: Request<Body>| {
        let (client, echo, throttling) = (client.clone(), echo.clone(), throttling.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = echo.send(Request::new(body)).await?.into_body();
            let response = client.send(Request::from_parts(head, body)).await?;
            if response.status().is_client_error() || response.status().is_server_error() {
                complete_status(response, &throttling).await
            } else {
                Ok(response)
            }
        }
    };
    Client::new(service_fn(send), namespace)
}

/// Copies what the head of a refusal says into the `Status` of its body, which is all that kube's errors keep.
/// The API server's own rate limiter answers in plain text, with the delay only in the header.
async fn complete_status(response: Response<Body>, throttling: &Throttling) -> kube::Result<Response<Body>> {
    let (mut head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    let mut status = serde_json::from_slice::<Status>(&body).unwrap_or_default();
    if status.code == 0 {
        let (text, reason) =
            (String::from_utf8_lossy(&body), head.status.canonical_reason().unwrap_or_default());
        let message = if text.trim().is_empty() { reason } else { text.trim() };
        status = Status::failure(message, &reason.replace(' ', "")).with_code(head.status.as_u16());
    }

    let throttled = throttling.recognize(head.status, &head.headers);
    let wait = throttled.and_then(|it| it.retry_after()).or_else(|| throttling::retry_after(&head.headers));
    if throttled.is_some() || wait.is_some() {
        let details = status.details.get_or_insert_with(no_details);
        details.retry_after_seconds = details.retry_after_seconds.max(wait.map_or(0, whole_seconds));
        if throttled.is_some() {
            let message = "the server asks its caller to slow down".into();
            details.causes.push(StatusCause {
                reason: THROTTLED_CAUSE.into(),
                message,
                field: String::new(),
            });
        }
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, serde_json::to_vec(&status).map_err(kube::Error::SerdeError)?.into()))
}

fn whole_seconds(wait: Duration) -> u32 {
    wait.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX)
}

fn no_details() -> StatusDetails {
    StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: 0,
    }
}
