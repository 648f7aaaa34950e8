//! Requests to the admin endpoint, and what went wrong with them in an operator's words.

use std::fmt;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::Method;
use http::header::CONTENT_TYPE;
use paceline::admin::internals::{ApplyRequest, MAX_BUNDLE_BYTES, Refusal, RefusalKind};
use paceline::internals::Printable;
use reqwest::blocking::RequestBuilder;
use reqwest::redirect;
use serde::Serialize;
use serde_json::Value;
use url::{Host, Url};

use super::token;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const REPORT_TIME: Duration = Duration::from_secs(60);
/// A change may have to pull and compile its policies.
const CHANGE_TIME: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

pub struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    token: Option<String>,
    controller: Option<String>,
}

/// The endpoint understood the request, and did not carry it out.
#[derive(Debug)]
pub struct Refused {
    pub kind: RefusalKind,
    message: String,
}

impl Client {
    pub fn new(address: &str, token: Option<String>, controller: Option<String>) -> anyhow::Result<Self> {
        let base = base_url(address)?;
        // A redirect would take the request, and perhaps the token, to where the operator did not send it.
        let mut http = reqwest::blocking::Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIME);
        if is_this_machine(&base) {
            http = http.no_proxy();
        }
        if base.scheme() == "http" {
            // The system's certificates are slow to load, and a small container has none.
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build().context("cannot set up an HTTP client")?, base, token, controller })
    }

    pub fn get(&self, route: &str, query: &[(&str, &str)]) -> anyhow::Result<Value> {
        self.send(self.request(Method::GET, route).query(query).timeout(REPORT_TIME), "")
    }

    pub fn post(&self, route: &str, body: &impl Serialize) -> anyhow::Result<Value> {
        self.post_json(route, serde_json::to_vec(body)?)
    }

    pub fn upload(&self, route: &str, bundle: &ApplyRequest) -> anyhow::Result<Value> {
        let body = serde_json::to_vec(bundle)?;
        ensure!(
            body.len() <= MAX_BUNDLE_BYTES,
            "{} and its .wasm files come to more than the {} MiB that a controller takes, in Base64",
            bundle.name,
            MAX_BUNDLE_BYTES >> 20,
        );
        // The endpoint refuses a wrong token without reading the body, which would look like a broken line.
        self.get("top", &[("count", "0")])?;
        self.post_json(route, body)
    }

    fn post_json(&self, route: &str, body: Vec<u8>) -> anyhow::Result<Value> {
        let request = self.request(Method::POST, route).header(CONTENT_TYPE, "application/json").body(body);
        self.send(request.timeout(CHANGE_TIME), "; `paceline status` shows whether the change was made")
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/v1/{route}", self.address()));
        let request = request.query(&[("controller", &self.controller)]);
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// `doubt` is for a request that went out and got no answer.
    fn send(&self, request: RequestBuilder, doubt: &str) -> anyhow::Result<Value> {
        let address = self.address();
        let response = request.send().map_err(|error| {
            let never_left = error.is_connect();
            let cause = anyhow!(error).root_cause().to_string();
            if never_left {
                anyhow!(
                    "cannot reach {address}: {cause}\n\
                     Start the controller with --admin, and give the same address in --admin or PACELINE_ADMIN."
                )
            } else {
                anyhow!("no answer from {address}: {cause}{doubt}")
            }
        })?;
        let (status, mut body) = (response.status(), Vec::new());
        let read = response.take(MAX_ANSWER_BYTES).read_to_end(&mut body);
        read.with_context(|| format!("the answer from {address} broke off{doubt}"))?;

        if let Ok(Refusal { error, message }) = serde_json::from_slice(&body) {
            bail!(Refused { kind: error, message });
        }
        let is_ours = |answer: &Value| answer["controller"].is_string() || answer["controllers"].is_array();
        let answer =
            serde_json::from_slice(&body).ok().filter(|answer| status.is_success() && is_ours(answer));
        answer.with_context(|| {
            format!("{address} answered {status}, and not as a paceline admin endpoint does")
        })
    }

    fn address(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }
}

/// Errors do not quote the address, in case it holds a password.
fn base_url(address: &str) -> anyhow::Result<Url> {
    const FORMS: &str = "--admin takes a port, HOST:PORT, or an http:// or https:// URL";
    let text = match address.parse::<u16>() {
        Ok(port) => format!("http://127.0.0.1:{port}"),
        Err(_) if address.contains("://") => address.into(),
        Err(_) => {
            let has_port = address.parse::<http::uri::Authority>().is_ok_and(|host| host.port().is_some());
            ensure!(has_port, FORMS);
            format!("http://{address}")
        }
    };
    let url = Url::parse(&text).context(FORMS)?;
    ensure!(matches!(url.scheme(), "http" | "https"), FORMS);
    ensure!(url.query().is_none() && url.fragment().is_none(), "--admin takes no query or fragment");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "--admin takes no password; {}",
        token::ADVICE
    );
    Ok(url)
}

fn is_this_machine(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        name => return name == Some(Host::Domain("localhost")),
    };
    address.is_loopback() || address.is_unspecified()
}

impl fmt::Display for Refused {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", Printable(&self.message))?;
        match self.kind {
            RefusalKind::Unauthorized => write!(out, "; {}", token::ADVICE),
            RefusalKind::AmbiguousController => out.write_str("; choose one with --controller NAME"),
            RefusalKind::Rejected => out.write_str("\nNothing was changed."),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Refused {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_port_a_host_and_port_or_a_url() {
        for (address, url, is_local) in [
            ("7223", "http://127.0.0.1:7223/", true),
            ("LOCALHOST:1", "http://localhost:1/", true),
            ("[::1]:1", "http://[::1]:1/", true),
            ("0.0.0.0:1", "http://0.0.0.0:1/", true),
            ("192.0.2.1:80", "http://192.0.2.1/", false),
            ("https://localhost.example/paceline", "https://localhost.example/paceline", false),
        ] {
            let parsed = base_url(address).unwrap();
            assert_eq!((parsed.as_str(), is_this_machine(&parsed)), (url, is_local));
        }
    }

    #[test]
    fn any_other_address_is_refused_and_not_quoted() {
        for address in ["", "secret", "72230", ":1", "ftp://secret", "http://a:secret@b", "http://a/?secret"]
        {
            let error = format!("{:#}", base_url(address).unwrap_err());
            assert!(error.starts_with("--admin takes") && !error.contains("secret"), "{address}: {error}");
        }
    }
}
