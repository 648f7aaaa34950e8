//! The routes that need no token: metrics, health and readiness.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;

use super::census::{self, Named};
use super::refusal::Refusal;
use super::routes::off_thread;
use crate::controller;
use crate::model::{Printable, Rounded};
use crate::status::Phase;

pub(super) async fn metrics() -> Result<impl IntoResponse, Refusal> {
    let text = off_thread(|| Ok(super::metrics::render())).await?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

/// Listing the controllers takes each one's lock, so a process that is stuck gives no answer.
pub(super) async fn health() -> Result<&'static str, Refusal> {
    off_thread(|| Ok(census::controllers())).await.map(|_| "ok\n")
}

pub(super) async fn readiness(expects_controller: bool) -> Result<(StatusCode, String), Refusal> {
    let obstacles = off_thread(move || Ok(obstacles(expects_controller))).await?;
    Ok(if obstacles.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, obstacles)
    })
}

/// A line for each reason not to be ready.
fn obstacles(expects_controller: bool) -> String {
    // Asked first, so that a controller whose build ends between the two questions is not missed.
    if controller::is_building() {
        return "a controller is being built\n".into();
    }
    let controllers = census::controllers();
    if controllers.is_empty() && expects_controller {
        return "there is no controller\n".into();
    }
    if controllers.is_empty() && crate::balance::pools().is_empty() && census::quotas().is_empty() {
        return "there is no controller, quota or pool\n".into();
    }
    controllers.iter().flat_map(obstacles_of).collect()
}

fn obstacles_of(controller: &Named) -> Vec<String> {
    let (name, status) = (Printable(&controller.name), controller.handle.status());
    let phase = match status.phase {
        Phase::Running => None,
        Phase::Built => Some("has not been started"),
        Phase::Syncing => Some("waits for its sources to sync"),
        Phase::Stopping | Phase::Stopped => Some("is stopping"),
    };
    // The problem is left out, since this route needs no token.
    let blind = status.sources.iter().filter(|source| source.is_blind()).map(|source| {
        let since = Rounded(source.failing_for.unwrap_or_default());
        format!("{name} has not heard from {} for {since}\n", Printable(&source.name))
    });
    phase.map(|phase| format!("{name} {phase}\n")).into_iter().chain(blind).collect()
}
