//! A request that was not carried out, as an HTTP answer.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

pub(super) use super::wire::{Refusal, RefusalKind as Kind};
use crate::controller::SwapError;
use crate::engine::HoldError;
use crate::model::truncated;

/// A message may quote the request, which can be far longer.
const MAX_MESSAGE_BYTES: usize = 4096;

impl Kind {
    pub(super) fn because(self, message: impl Display) -> Refusal {
        Refusal { error: self, message: truncated(&message.to_string(), MAX_MESSAGE_BYTES).into() }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::BadRequest | Self::AmbiguousController => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::UnknownController | Self::UnknownKey => StatusCode::NOT_FOUND,
            Self::NothingToRollBack | Self::TooManyHolds => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Rejected => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let kind = self.error;
        let mut response = (kind.status(), Json(self)).into_response();
        if kind == Kind::Unauthorized {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Kind::BadRequest.because(rejection.body_text())
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        let kind = match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Kind::TooLarge,
            StatusCode::UNSUPPORTED_MEDIA_TYPE => Kind::NotJson,
            _ => Kind::BadRequest,
        };
        kind.because(rejection.body_text())
    }
}

impl From<HoldError> for Refusal {
    fn from(error: HoldError) -> Self {
        match error {
            HoldError::TooMany { .. } => Kind::TooManyHolds.because(error),
            HoldError::BadGlob { .. } => Kind::BadRequest.because(error),
        }
    }
}

impl From<SwapError> for Refusal {
    fn from(error: SwapError) -> Self {
        match error {
            SwapError::NothingToRollBack => Kind::NothingToRollBack.because(error),
            _ => Kind::Rejected.because(error),
        }
    }
}
