//! The routes that change a controller, and the dry run.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Request};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::census::{self, Named};
use super::differences::differences;
use super::refusal::{Kind, Refusal};
use super::reports::{Parameters, Which};
use super::routes::off_thread;
use super::wire::{
    ApplyRequest, Changed, Forecast, Held, HoldRequest, Of, ReleaseRequest, Released, RollbackRequest,
};
use crate::config::{Config, ConfigError};

const MAX_NAME_BYTES: usize = 4096;

/// Bounds how many policy files the process holds and compiles for its operators at once.
static BUNDLES: Semaphore = Semaphore::const_new(2);
/// So that a client that has gone silent does not keep its turn.
const UPLOAD_TIME: Duration = Duration::from_secs(120);

type Body<T> = Result<Json<T>, JsonRejection>;
type Answer<T> = Result<Json<Of<T>>, Refusal>;

pub(super) async fn hold(which: Parameters<Which>, body: Body<HoldRequest>) -> Answer<Held> {
    let Json(HoldRequest { glob, seconds }) = body?;
    if seconds <= 0.0 {
        return Err(Kind::BadRequest.because("a hold must last longer than 0 seconds"));
    }
    let Named { name, handle } = chosen(which)?;
    let span = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(handle.config().max_delay);
    let keys = handle.hold(&glob, span).await?;
    Ok(Json(Of { controller: name, answer: Held { glob, keys, seconds: span.as_secs_f64() } }))
}

pub(super) async fn release(which: Parameters<Which>, body: Body<ReleaseRequest>) -> Answer<Released> {
    let Json(ReleaseRequest { glob }) = body?;
    let Named { name, handle } = chosen(which)?;
    let keys = handle.release(&glob).await?;
    Ok(Json(Of { controller: name, answer: Released { glob, keys } }))
}

/// It takes a JSON body, though an empty one, since no HTML form can send that.
pub(super) async fn rollback(which: Parameters<Which>, body: Body<RollbackRequest>) -> Answer<Changed> {
    let Json(RollbackRequest {}) = body?;
    let controller = chosen(which)?;
    let before = controller.handle.config();
    controller.handle.rollback().await?;
    Ok(changed(&before, &controller.handle.config(), controller))
}

pub(super) async fn apply(which: Parameters<Which>, request: Request) -> Answer<Changed> {
    let upload = Upload::receive(request).await?;
    let controller = chosen(which)?;
    let (source, parsed) = upload.parse().await?;
    let config = parsed.map_err(|error| {
        controller.handle.reject(&source, &error);
        Kind::Rejected.because(error)
    })?;
    let before = controller.handle.config();
    controller.handle.apply(config.clone(), &source).await?;
    Ok(changed(&before, &config, controller))
}

pub(super) async fn dry_run(which: Parameters<Which>, request: Request) -> Answer<Forecast> {
    let upload = Upload::receive(request).await?;
    let Named { name, handle } = chosen(which)?;
    let config = upload.parse().await?.1.map_err(|error| Kind::Rejected.because(error))?;
    let differences = differences(&handle.config(), &config);
    let effects = handle.dry_run(config).await?;
    Ok(Json(Of { controller: name, answer: Forecast { differences, effects } }))
}

fn chosen(which: Parameters<Which>) -> Result<Named, Refusal> {
    census::one(which?.controller.as_deref())
}

fn changed(before: &Config, after: &Config, controller: Named) -> Json<Of<Changed>> {
    let answer = Changed { differences: differences(before, after), status: controller.status() };
    Json(Of { controller: controller.name, answer })
}

struct Upload {
    bundle: ApplyRequest,
    turn: SemaphorePermit<'static>,
}

impl Upload {
    async fn receive(request: Request) -> Result<Self, Refusal> {
        let turn = BUNDLES.acquire().await.map_err(|error| Kind::Internal.because(error))?;
        let body = tokio::time::timeout(UPLOAD_TIME, Json::<ApplyRequest>::from_request(request, &())).await;
        let Json(bundle) =
            body.map_err(|_| Kind::BadRequest.because("the body took too long to arrive"))??;
        if !(1..=MAX_NAME_BYTES).contains(&bundle.name.len()) {
            return Err(Kind::BadRequest.because(format!("`name` must have 1 to {MAX_NAME_BYTES} bytes")));
        }
        Ok(Self { bundle, turn })
    }

    /// Gives the file's name too.
    async fn parse(self) -> Result<(String, Result<Config, ConfigError>), Refusal> {
        let Self { bundle: ApplyRequest { name, policy_file, files }, turn } = self;
        off_thread(move || {
            let _turn = turn;
            let files = files.into_iter().map(|(path, bytes)| (path, bytes.0)).collect();
            let parsed = Config::parse(&name, &policy_file.0, &files);
            Ok((name, parsed))
        })
        .await
    }
}
