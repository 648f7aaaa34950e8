//! The routes under `/v1` that change nothing.

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use serde::Deserialize;

use super::census::{self, Named};
use super::refusal::{Kind, Refusal};
use super::routes::off_thread;
use super::wire::{Explanations, Of, OfEach, Overview, Tops};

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
