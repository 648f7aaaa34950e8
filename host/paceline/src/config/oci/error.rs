use std::error::Error;
use std::time::Duration;
use std::{io, iter};

use oci_client::errors::{OciDistributionError, OciErrorCode};

use crate::model::truncated;

/// Why a policy could not be pulled or pushed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// The text is no reference.
    #[error("{0}; write oci://REGISTRY/NAME:TAG, or oci://REGISTRY/NAME@sha256:DIGEST")]
    Reference(String),
    /// It did not answer, or not in time, or said that it cannot for now.
    #[error("the registry is away: {why}")]
    Away {
        /// What happened.
        why: String,
        /// The wait that it asked for.
        retry_after: Option<Duration>,
    },
    /// It wants credentials, and the helper that has them hangs.
    #[error("the registry wants credentials, and {0}")]
    HelperTimedOut(String),
    /// Renew the certificate, or have the system trust its issuer.
    #[error("the registry's certificate is not trusted: {0}")]
    Untrusted(String),
    /// Log in, or ask for access.
    #[error("the registry refused access {credentials}; try: docker login {registry}")]
    Denied {
        /// Its host and port.
        registry: String,
        /// What it was sent.
        credentials: String,
    },
    /// Check the name, and the tag or digest.
    #[error("the registry has no such name, tag or digest")]
    NotFound,
    /// What came is not what was asked for.
    #[error("what the registry sent does not match its digest: {0}")]
    Mismatch(String),
    /// The artifact is no policy, or the registry's answer makes no sense.
    #[error("{0}")]
    Unusable(String),
}

impl RegistryError {
    pub(super) fn away(why: String) -> Self {
        Self::Away { why, retry_after: None }
    }

    pub(in crate::config) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Away { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    pub(in crate::config) fn is_temporary(&self) -> bool {
        matches!(self, Self::Away { .. } | Self::HelperTimedOut(_))
    }

    pub(super) fn of(error: OciDistributionError, denied: impl FnOnce() -> Self) -> Self {
        use OciDistributionError as Oci;
        match error {
            Oci::UnauthorizedError { .. } | Oci::AuthenticationFailure(_) => denied(),
            Oci::ServerError { code: 401 | 403, .. } => denied(),
            Oci::ServerError { code: 404, .. } | Oci::ImageManifestNotFoundError(_) => Self::NotFound,
            Oci::ServerError { code: code @ (408 | 429 | 500..), .. } => {
                Self::away(format!("HTTP status {code}"))
            }
            Oci::RequestError(request) => match request.status().map(|status| status.as_u16()) {
                Some(401 | 403) => denied(),
                Some(404) => Self::NotFound,
                _ => request.into(),
            },
            Oci::RegistryError { envelope, .. } => match envelope.errors.first().map(|error| &error.code) {
                Some(OciErrorCode::Unauthorized | OciErrorCode::Denied) => denied(),
                Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound) => {
                    Self::NotFound
                }
                Some(OciErrorCode::Toomanyrequests) => Self::away("it limits our requests".into()),
                _ => Self::Unusable(truncated(&envelope.to_string(), 500).into()),
            },
            Oci::DigestError(digest) => Self::Mismatch(digest.to_string()),
            _ => Self::Unusable(truncated(&error.to_string(), 500).into()),
        }
    }
}

impl From<reqwest::Error> for RegistryError {
    fn from(error: reqwest::Error) -> Self {
        if is_about_certificate(&error) {
            Self::Untrusted(root_cause(&error))
        } else if error.is_builder() {
            Self::Unusable(root_cause(&error))
        } else {
            Self::away(root_cause(&error))
        }
    }
}

/// The outer layers of an HTTP error say only that there was one.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

fn is_about_certificate(error: &(dyn Error + 'static)) -> bool {
    let mut layers = iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &dyn Error),
        None => error.source(),
    });
    layers.any(|error| matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}
