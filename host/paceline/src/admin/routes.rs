//! Which route does what, behind which guard and within which limit.

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::{map_request_with_state, map_response};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};

use super::guard::{Guard, admit_observer, admit_operator};
use super::refusal::{Kind, Refusal};
use super::wire::{MAX_BODY_BYTES, MAX_BUNDLE_BYTES};
use super::{changes, monitoring, reports};

pub(super) fn router(guard: Guard, expects_controller: bool) -> Router {
    let observers = Router::new()
        .route("/metrics", get(monitoring::metrics))
        .route("/healthz", get(monitoring::health))
        .route("/readyz", get(move || monitoring::readiness(expects_controller)))
        .route_layer(map_request_with_state(guard, admit_observer));
    let operators = Router::new()
        .route("/v1/status", get(reports::status))
        .route("/v1/top", get(reports::top))
        .route("/v1/explain", get(reports::explain))
        .route("/v1/hold", limited(post(changes::hold), MAX_BODY_BYTES))
        .route("/v1/release", limited(post(changes::release), MAX_BODY_BYTES))
        .route("/v1/rollback", limited(post(changes::rollback), MAX_BODY_BYTES))
        .route("/v1/apply", limited(post(changes::apply), MAX_BUNDLE_BYTES))
        .route("/v1/dry-run", limited(post(changes::dry_run), MAX_BUNDLE_BYTES))
        .route_layer(map_request_with_state(guard, admit_operator));
    // `with_state` builds the routes now, and not for each request.
    observers.merge(operators).route_layer(map_response(keep_from_browsers)).with_state(())
}

fn limited(route: MethodRouter, bytes: usize) -> MethodRouter {
    route.layer(DefaultBodyLimit::max(bytes)).layer(map_request_with_state(bytes, check_length))
}

/// Refuses a body that is announced as too long, before any of it is read.
async fn check_length(State(limit): State<usize>, request: Request) -> Result<Request, Refusal> {
    let length = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    match length {
        Some::<u64>(length) if length > limit as u64 => {
            Err(Kind::TooLarge.because(format!("the body has {length} bytes, and the limit is {limit}")))
        }
        _ => Ok(request),
    }
}

/// No page may load an answer as a script or an image, and nothing may keep it.
async fn keep_from_browsers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Runs work that takes locks or compiles where it holds up no task.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Kind::Internal.because(error))?
}
