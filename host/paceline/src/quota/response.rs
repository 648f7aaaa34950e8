//! What an HTTP response says about its call.

use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{Response, StatusCode};

use crate::model::Outcome;

/// With the hint, if it was throttled.
pub(super) fn outcome_of<Reply>(response: &Response<Reply>) -> (Outcome, Option<Duration>) {
    let hint = response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?.trim()));
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => (Outcome::Throttled, hint),
        StatusCode::SERVICE_UNAVAILABLE if hint.is_some() => (Outcome::Throttled, hint),
        status if status.is_server_error() => (Outcome::Failed, None),
        _ => (Outcome::Succeeded, None),
    }
}

/// The wait that a `Retry-After` header asks for, in either of its forms.
pub fn retry_after(text: &str) -> Option<Duration> {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(text.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
}
