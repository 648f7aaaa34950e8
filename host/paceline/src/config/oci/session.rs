//! Requests to one repository of a registry, with the authorization that the registry asks for.
//!
//! These do not go through `oci_client`, which reads every answer to its end however long it is, and reports
//! any status of a token endpoint as a refusal of the credentials.

use http::header::{ACCEPT, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use http_auth::ChallengeParser;
use oci_client::Reference;
use oci_client::errors::{OciDistributionError, OciEnvelope};
use oci_client::secrets::RegistryAuth;
use reqwest::{Client, RequestBuilder, Response};
use serde::Deserialize;

use super::RegistryError;
use super::credentials::Credentials;
use super::registry::{CONNECT_TIMEOUT, USER_AGENT, is_loopback};
use crate::throttling::{Throttling, retry_after};

/// For a token or an error.
const MAX_SHORT_ANSWER_BYTES: usize = 1 << 20;

pub(super) struct Session<'a> {
    reference: &'a Reference,
    client: Client,
    credentials: Credentials,
    /// Anonymous until [`Session::log_in`].
    pub auth: RegistryAuth,
}

impl<'a> Session<'a> {
    /// Sends nothing yet.
    pub fn new(reference: &'a Reference, credentials: Credentials) -> Result<Self, RegistryError> {
        // An error only means that the embedder has installed its own.
        #[allow(deprecated, reason = "ring is the provider that needs no CMake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder().user_agent(USER_AGENT).connect_timeout(CONNECT_TIMEOUT);
        if is_loopback(reference.registry()) {
            client = client.no_proxy();
        }
        let client = client.build()?;
        Ok(Self { reference, client, credentials, auth: RegistryAuth::Anonymous })
    }

    /// Answers the registry's challenge, if it has one. `actions` are `pull` or `pull,push`.
    pub async fn log_in(&mut self, actions: &str) -> Result<(), RegistryError> {
        let response = self.client.get(self.url("")).send().await?;
        check_present(&response)?;
        if !response.headers().contains_key(WWW_AUTHENTICATE) {
            return Ok(());
        }
        if let Credentials::Password { user, password } = &self.credentials {
            self.auth = RegistryAuth::Basic(user.clone(), password.clone());
        }
        if let Some(challenge) = BearerChallenge::find(response.headers()) {
            self.auth = RegistryAuth::Bearer(self.token(&challenge, actions).await?);
        }
        Ok(())
    }

    async fn token(&self, challenge: &BearerChallenge, actions: &str) -> Result<String, RegistryError> {
        #[derive(Deserialize)]
        struct Answer {
            token: Option<String>,
            access_token: Option<String>,
        }

        let scope = format!("repository:{}:{actions}", self.reference.repository());
        let query = [("scope", Some(&scope)), ("service", challenge.service.as_ref())];
        let response = self.authorize(self.client.get(&challenge.realm).query(&query)).send().await?;
        check_present(&response)?;
        if !response.status().is_success() {
            return Err(self.denied());
        }
        let body = read_up_to(response, MAX_SHORT_ANSWER_BYTES).await?.unwrap_or_default();
        let answer = serde_json::from_slice::<Answer>(&body).ok();
        let token = answer.and_then(|answer| answer.token.or(answer.access_token));
        // oci_client panics on a token that is no header value.
        token
            .filter(|token| http::HeaderValue::from_str(token).is_ok())
            .ok_or_else(|| RegistryError::Unusable("the registry's token endpoint gave no token".into()))
    }

    /// Gets `path`, which is under the repository. Any status but success is an error.
    pub async fn get(&self, path: &str, accept: &[&str]) -> Result<Response, RegistryError> {
        let url = self.url(&format!("{}/{path}", self.reference.repository()));
        let response = self.authorize(self.client.get(&url)).header(ACCEPT, accept.join(", ")).send().await?;
        check_present(&response)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = read_up_to(response, MAX_SHORT_ANSWER_BYTES).await?.unwrap_or_default();
        Err(self.error(match serde_json::from_slice::<OciEnvelope>(&body) {
            Ok(envelope) if status != StatusCode::UNAUTHORIZED => {
                OciDistributionError::RegistryError { envelope, url }
            }
            _ => OciDistributionError::ServerError { code: status.as_u16(), url, message: String::new() },
        }))
    }

    pub fn error(&self, error: OciDistributionError) -> RegistryError {
        match RegistryError::of(error, || self.denied()) {
            // Some registries hide a private repository from those who have not logged in.
            RegistryError::NotFound if matches!(self.credentials, Credentials::HelperTimedOut(_)) => {
                self.denied()
            }
            error => error,
        }
    }

    fn denied(&self) -> RegistryError {
        let credentials = match &self.credentials {
            Credentials::Password { user, .. } => format!("to the user {user:?}"),
            Credentials::Missing(why) => format!("without credentials ({why})"),
            Credentials::HelperTimedOut(problem) => return RegistryError::HelperTimedOut(problem.clone()),
        };
        RegistryError::Denied { registry: self.reference.registry().into(), credentials }
    }

    fn url(&self, path: &str) -> String {
        let scheme = if is_loopback(self.reference.registry()) { "http" } else { "https" };
        format!("{scheme}://{}/v2/{path}", self.reference.resolve_registry())
    }

    fn authorize(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.auth {
            RegistryAuth::Anonymous => request,
            RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
            RegistryAuth::Bearer(token) => request.bearer_auth(token),
        }
    }
}

/// Fails if the answer says to come back later.
fn check_present(response: &Response) -> Result<(), RegistryError> {
    let status = response.status();
    let throttled = Throttling::default().recognize(status, response.headers());
    if throttled.is_some() || status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
        return Err(RegistryError::Away {
            why: format!("HTTP status {}", status.as_u16()),
            retry_after: throttled
                .map_or_else(|| retry_after(response.headers()), |throttled| throttled.retry_after()),
        });
    }
    Ok(())
}

/// The body, or none if it is longer than `max_bytes`.
pub(super) async fn read_up_to(
    mut response: Response,
    max_bytes: usize,
) -> Result<Option<Vec<u8>>, RegistryError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > max_bytes {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

/// Where a registry sends its clients for a token.
struct BearerChallenge {
    realm: String,
    service: Option<String>,
}

impl BearerChallenge {
    fn find(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
        let mut challenges = values.flat_map(|value| ChallengeParser::new(value).map_while(Result::ok));
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |name| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        Some(Self { realm: parameter("realm")?, service: parameter("service") })
    }
}
