//! HTTP plumbing for both listeners.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

/// A request's body is held in memory, so that it can be sent again.
const MAX_BODY_BYTES: usize = 8 << 20;

pub type Answer = Response<BoxBody<Bytes, hyper::Error>>;

/// Serves until dropped. `handle` gets each request with its whole body, and the client's address.
pub async fn serve<Handling: Future<Output = Answer> + Send>(
    listener: TcpListener,
    handle: impl Fn(Request<Bytes>, SocketAddr) -> Handling + Clone + Send + 'static,
) {
    loop {
        let (stream, client) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let handle = handle.clone();
        let service = service_fn(move |request| {
            let handle = handle.clone();
            async move {
                Ok::<_, Infallible>(match read(request).await {
                    Ok(request) => handle(request, client).await,
                    Err((status, problem)) => text(status, problem),
                })
            }
        });
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn read(request: Request<Incoming>) -> Result<Request<Bytes>, (StatusCode, String)> {
    let (head, body) = request.into_parts();
    match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => Ok(Request::from_parts(head, body.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => {
            Err((StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {MAX_BODY_BYTES} bytes")))
        }
        Err(error) => Err((StatusCode::BAD_REQUEST, error.to_string())),
    }
}

pub fn text(status: StatusCode, message: impl std::fmt::Display) -> Answer {
    let mut answer =
        Response::new(Full::from(format!("{message}\n")).map_err(|never| match never {}).boxed());
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    answer
}
