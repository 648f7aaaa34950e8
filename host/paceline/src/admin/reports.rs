//! The routes that change nothing.

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use serde::Deserialize;

use super::census::{self, Named};
use super::refusal::{Kind, Refusal};
use super::routes::off_thread;
use super::wire::{Explanations, Of, OfEach, Overview, Tops};
use crate::model::Printable;
use crate::status::Phase;

const TOP_KEYS: usize = 10;

pub(super) type Parameters<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    pub controller: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HowMany {
    controller: Option<String>,
    count: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichKey {
    controller: Option<String>,
    key: String,
}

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

pub(super) async fn status(parameters: Parameters<Which>) -> Result<Json<Overview>, Refusal> {
    let Query(Which { controller }) = parameters?;
    off_thread(move || {
        Ok(Json(Overview {
            version: env!("CARGO_PKG_VERSION").into(),
            controllers: census::some(controller.as_deref())?.iter().map(Named::status).collect(),
            quotas: census::quotas(),
            pools: census::pools(),
        }))
    })
    .await
}

pub(super) async fn top(parameters: Parameters<HowMany>) -> Result<Json<Tops>, Refusal> {
    let Query(HowMany { controller, count }) = parameters?;
    let top =
        move |Named { name, handle }| Of { controller: name, answer: handle.top(count.unwrap_or(TOP_KEYS)) };
    off_thread(move || {
        let controllers = census::some(controller.as_deref())?.into_iter().map(top).collect();
        Ok(Json(OfEach { controllers }))
    })
    .await
}

pub(super) async fn explain(parameters: Parameters<WhichKey>) -> Result<Json<Explanations>, Refusal> {
    let Query(WhichKey { controller, key }) = parameters?;
    off_thread(move || {
        let explain = |Named { name, handle }| Some(Of { controller: name, answer: handle.explain(&key)? });
        let controllers: Vec<_> =
            census::some(controller.as_deref())?.into_iter().filter_map(explain).collect();
        if controllers.is_empty() {
            return Err(Kind::UnknownKey.because(format!(
                "the key \"{key}\" is not known: no event has named it, or it was deleted and is done with"
            )));
        }
        Ok(Json(OfEach { controllers }))
    })
    .await
}
