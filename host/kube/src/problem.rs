//! Failed requests, in words that say what to fix.

use std::error::Error;
use std::iter;
use std::time::Duration;

use kube::Api;
use kube::core::Status;

use crate::throttling::retry_after;

/// A request that failed.
#[derive(Debug)]
pub struct Problem {
    /// As RBAC spells it.
    pub verb: &'static str,
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    /// What went wrong, for the user.
    pub reason: String,
    /// How long the server asked its caller to wait.
    pub retry_after: Option<Duration>,
    /// Nothing came for too long, so the connection may be dead.
    pub is_timeout: bool,
    /// The server cannot go on from the version that a watch named.
    pub is_expired: bool,
}

impl Problem {
    pub(crate) fn new(verb: &'static str, error: &kube::Error) -> Self {
        let problem = Self::other(verb, explain(error));
        let kube::Error::Api(status) = error else { return problem };
        Self {
            code: Some(status.code),
            retry_after: retry_after(status),
            is_expired: is_expired(status),
            ..problem
        }
    }

    pub(crate) fn other(verb: &'static str, reason: impl Into<String>) -> Self {
        Self {
            verb,
            code: None,
            reason: reason.into(),
            retry_after: None,
            is_timeout: false,
            is_expired: false,
        }
    }

    pub(crate) fn timeout(verb: &'static str, reason: impl Into<String>) -> Self {
        Self { is_timeout: true, ..Self::other(verb, reason) }
    }

    pub(crate) fn unreadable(verb: &'static str, error: &serde_json::Error) -> Self {
        Self::other(verb, format!("the answer cannot be read: {error}"))
    }

    /// Somebody else wrote first.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    /// The same request may work later, with nobody's help.
    pub fn is_transient(&self) -> bool {
        self.retry_after.is_some() || self.code.is_none_or(|code| code == 429 || code >= 500)
    }
}

/// A version is too old, or is ahead of a server that was restored from a backup.
fn is_expired(status: &Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    status.code == 410 || causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
}

/// Awaits a request for at most `limit`. By default the client would wait for ever.
pub async fn call<T>(
    verb: &'static str,
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Problem> {
    match tokio::time::timeout(limit, request).await {
        Ok(answer) => answer.map_err(|error| Problem::new(verb, &error)),
        Err(_) => Err(Problem::timeout(verb, format!("no answer from the API server in {limit:?}"))),
    }
}

/// The cause of a client error, without the dump of the response that its `Display` has.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => match status.code {
            401 => format!("the API server does not accept these credentials ({})", status.message),
            403 => format!("{} (check the RBAC rules)", status.message),
            404 if status.details.as_ref().is_none_or(|details| details.name.is_empty()) => {
                "the API server has no such resource (is its CustomResourceDefinition installed?)".into()
            }
            410 => format!("{}; listing again", status.message),
            code @ (429 | 500..) => format!("the API server answers {code}: {}", status.message),
            _ => status.message.clone(),
        },
        kube::Error::Service(_) | kube::Error::HyperError(_) | kube::Error::ReadEvents(_) => {
            explain_connection(error)
        }
        _ => error.to_string(),
    }
}

/// Says which hop failed. hyper-util does not export the types of its proxy errors, so their text must tell.
fn explain_connection(error: &kube::Error) -> String {
    let root = causes(error).last().unwrap_or(error).to_string();
    let mut texts = causes(error).map(ToString::to_string);
    match texts.find(|text| text.starts_with("tunnel error: ") || text.starts_with("SOCKS error: ")) {
        None => format!("the API server is unreachable: {root}"),
        Some(_) if root.contains("invalid peer certificate") => format!(
            "the proxy's certificate is refused: {root} (as in kubectl, it must fit the cluster's certificate-authority and tls-server-name)"
        ),
        Some(text) if text.ends_with("underlying connection") => format!("the proxy is unreachable: {root}"),
        Some(_) => format!("the proxy gives no connection to the API server: {root}"),
    }
}

/// An error, then its source, and so on.
pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// What an `Api` reaches, such as `deployments.apps in namespace shop`.
pub fn describe<K: kube::Resource>(api: &Api<K>) -> String {
    let url = api.resource_url();
    let plural = url.rsplit('/').next().unwrap_or(url);
    let resource = match url.strip_prefix("/apis/").and_then(|rest| rest.split_once('/')) {
        Some((group, _)) => format!("{plural}.{group}"),
        None => plural.to_owned(),
    };
    match api.namespace() {
        Some(namespace) => format!("{resource} in namespace {namespace}"),
        None => format!("{resource} across the cluster"),
    }
}
