//! The routes that need no token: metrics, health and readiness.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;

use super::census::{self, Named};
use super::refusal::Refusal;
use super::routes::off_thread;
use crate::model::Printable;
use crate::status::Phase;

pub(super) async fn metrics() -> Result<impl IntoResponse, Refusal> {
    let text = off_thread(|| Ok(super::metrics::render())).await?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

/// Listing the controllers takes each one's lock, so a process that is stuck gives no answer.
pub(super) async fn health() -> Result<&'static str, Refusal> {
    off_thread(|| Ok(census::controllers())).await.map(|_| "ok\n")
}

pub(super) async fn readiness() -> Result<(StatusCode, String), Refusal> {
    let obstacles = off_thread(|| Ok(obstacles())).await?;
    Ok(if obstacles.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, obstacles)
    })
}

/// A line for each reason not to be ready.
fn obstacles() -> String {
    let controllers = census::controllers();
    if controllers.is_empty() && crate::balance::pools().is_empty() && census::quotas().is_empty() {
        return "there is no controller, quota or pool\n".into();
    }
    let obstacle = |controller: &Named| {
        let state = match controller.handle.status().phase {
            Phase::Running => return None,
            Phase::Built => "has not been started",
            Phase::Syncing => "waits for its sources to sync",
            Phase::Stopping | Phase::Stopped => "is stopping",
        };
        Some(format!("{} {state}\n", Printable(&controller.name)))
    };
    controllers.iter().filter_map(obstacle).collect()
}
