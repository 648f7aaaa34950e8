//! Who gets an answer.
//!
//! Loopback keeps other machines out, but not a page in the operator's browser. Such a page has two ways in:
//!
//! - A request to another site. The browser then says so in `Origin` or `Sec-Fetch-Site`, and will not
//!   send a JSON body without a preflight, which nothing here grants.
//! - Pointing its own name at 127.0.0.1 (DNS rebinding). `Host` then holds that name.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::AdminError;
use super::refusal::{Kind, Refusal};

pub(super) const TOKEN_LENGTHS: RangeInclusive<usize> = 16..=1024;

/// Gives the token without the space around it, if it is fit to be one.
pub fn check_token(token: &str) -> Result<&str, AdminError> {
    let token = token.trim();
    let is_fit = TOKEN_LENGTHS.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_fit.then_some(token).ok_or(AdminError::BadToken)
}

/// A digest, so that comparing tells nothing of the token's length either.
#[derive(Clone, Copy)]
pub(super) struct Token([u8; 32]);

impl Token {
    pub fn new(token: &str) -> Result<Self, AdminError> {
        Ok(Self(Sha256::digest(check_token(token)?).into()))
    }

    fn is(&self, offered: &str) -> bool {
        self.0.as_slice().ct_eq(&Sha256::digest(offered)).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Token(..)")
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Guard {
    pub token: Option<Token>,
    pub is_on_loopback: bool,
}

/// For health and metrics.
pub(super) async fn admit_observer(State(guard): State<Guard>, request: Request) -> Result<Request, Refusal> {
    let has_token = guard.token.zip(bearer(&request)).is_some_and(|(token, offered)| token.is(offered));
    if guard.is_on_loopback && !has_token {
        check_host(&request)?;
    }
    Ok(request)
}

/// For all of `/v1`.
pub(super) async fn admit_operator(State(guard): State<Guard>, request: Request) -> Result<Request, Refusal> {
    let headers = request.headers();
    // `none` is an address that the operator typed.
    if headers.contains_key(ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none") {
        return Err(Kind::Forbidden.because("the admin endpoint does not answer web pages"));
    }
    match (guard.token, bearer(&request)) {
        (Some(token), Some(offered)) if token.is(offered) => {}
        (Some(_), Some(_)) => return Err(Kind::Unauthorized.because("the admin token is wrong")),
        (Some(_), None) => return Err(Kind::Unauthorized.because("the admin endpoint needs its token")),
        (None, _) if guard.is_on_loopback => check_host(&request)?,
        (None, _) => {
            return Err(Kind::Forbidden.because(
                "the admin endpoint was mounted with neither `token` nor `on_loopback`, \
                 so it serves only health and metrics",
            ));
        }
    }
    Ok(request)
}

fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Passes a host that no web site can own.
fn check_host(request: &Request) -> Result<(), Refusal> {
    let is_safe = |authority: &Authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<Ipv4Addr>().is_ok()
            || host.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_ok()
    };
    let mut headers = request.headers().get_all(HOST).iter();
    // HTTP/2, which an embedder's server may speak, has the host in the URI.
    if headers.all(|host| Authority::try_from(host.as_bytes()).is_ok_and(|host| is_safe(&host)))
        && request.uri().authority().is_none_or(is_safe)
    {
        return Ok(());
    }
    Err(Kind::Forbidden.because("on loopback, ask for the admin endpoint as localhost or by its IP address"))
}
