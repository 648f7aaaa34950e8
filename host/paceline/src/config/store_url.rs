use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

/// The address of a Valkey or Redis server. `Display` and `Debug` leave its password out.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct StoreUrl(Url);

impl StoreUrl {
    /// The whole URL, password and all: for connecting, never for showing.
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }
}

/// Why a text is no [`StoreUrl`]. It does not repeat the text, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0}; write redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], rediss:// for TLS or unix:///PATH, \
     and percent-encode any / ? # or @ in the password"
)]
pub struct StoreUrlError(String);

impl FromStr for StoreUrl {
    type Err = StoreUrlError;

    fn from_str(text: &str) -> Result<Self, StoreUrlError> {
        let url = Url::parse(text).map_err(|error| StoreUrlError(format!("not a URL ({error})")))?;
        let problem = match url.scheme() {
            // A bare / ? or # in a password makes its start pass for the host, which would then be shown.
            _ if url[url::Position::BeforePath..].contains('@') => "the URL has an @ after its host",
            "unix" | "redis+unix" | "valkey+unix" => return Ok(Self(url)),
            "redis" | "rediss" | "valkey" | "valkeys" => {
                if url.host_str().is_none_or(str::is_empty) {
                    "the URL has no host"
                } else if !url.path().trim_matches('/').bytes().all(|byte| byte.is_ascii_digit()) {
                    "the URL's database is not a number"
                } else {
                    return Ok(Self(url));
                }
            }
            _ => "not the URL of a Valkey or Redis server",
        };
        Err(StoreUrlError(problem.into()))
    }
}

impl<'de> Deserialize<'de> for StoreUrl {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(D::Error::custom)
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A socket's password is in the query, and a user name is sometimes a misplaced password.
        write!(out, "{}://{}", self.0.scheme(), &self.0[url::Position::BeforeHost..url::Position::AfterPath])
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "StoreUrl({self})")
    }
}
