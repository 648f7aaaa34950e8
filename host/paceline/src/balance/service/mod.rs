//! A tower service that sends each HTTP request to a member of a pool.
//!
//! It wraps a client such as hyper's, and points each request's URI at the member that it picked. A member's
//! address is `host:port`, or `scheme://host:port`. The call is in flight until the response's body ends.
//! What [`Throttling`] recognises is [`Throttled`](crate::Outcome::Throttled). A 503 that asks for no wait,
//! any other 5xx status, or an error, is a failure. A member that throttles or fails with a wait
//! [rests](Pick::report_with_wait) for that long.

mod response;
mod route;

use std::sync::Arc;
use std::task::{Context, Poll};

use http::uri::{PathAndQuery, Scheme};
use http::{Request, Response, Uri};
use tower::{Layer, Service};

pub use response::{ResponseBody, ResponseFuture, Served};
pub use route::Route;

use super::{Pick, PickError, Pool};
use crate::model::{Outcome, Printable};
use crate::throttling::Throttling;

/// Wraps a client in [`Balance`].
#[derive(Clone, Debug)]
pub struct BalanceLayer {
    pool: Pool,
    throttling: Arc<Throttling>,
}

impl BalanceLayer {
    /// Balances over the members of `pool`, as they are at each request.
    pub fn new(pool: Pool) -> Self {
        Self { pool, throttling: Arc::default() }
    }

    /// Sets the rules by which a response counts as throttled.
    #[must_use]
    pub fn throttling(mut self, throttling: Throttling) -> Self {
        self.throttling = Arc::new(throttling);
        self
    }
}

impl<S> Layer<S> for BalanceLayer {
    type Service = Balance<S>;

    fn layer(&self, client: S) -> Balance<S> {
        Balance { pool: self.pool.clone(), throttling: Arc::clone(&self.throttling), client }
    }
}

/// Picks a member for each request. A request may carry a [`Route`], and each response carries [`Served`].
#[derive(Clone, Debug)]
pub struct Balance<S> {
    pool: Pool,
    throttling: Arc<Throttling>,
    client: S,
}

/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BalanceError<E> {
    /// Nothing was sent.
    #[error(transparent)]
    Pick(PickError),
    /// Nothing was sent, and it counts as the member's failure. Correct its address.
    #[error("the member's address \"{}\" is neither host:port nor scheme://host:port", Printable(address))]
    #[non_exhaustive]
    Address {
        /// As the member has it.
        address: String,
    },
    /// The wrapped client failed.
    #[error(transparent)]
    Client(E),
}

impl<S, Sent, Received> Service<Request<Sent>> for Balance<S>
where
    S: Service<Request<Sent>, Response = Response<Received>>,
{
    type Response = Response<ResponseBody<Received>>;
    type Error = BalanceError<S::Error>;
    type Future = ResponseFuture<S::Future, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.client.poll_ready(context).map_err(BalanceError::Client)
    }

    fn call(&mut self, mut request: Request<Sent>) -> Self::Future {
        match direct(&self.pool, &mut request) {
            Ok(pick) => ResponseFuture::sent(self.client.call(request), pick, Arc::clone(&self.throttling)),
            Err(error) => ResponseFuture::refused(error),
        }
    }
}

fn direct<B, E>(pool: &Pool, request: &mut Request<B>) -> Result<Pick, BalanceError<E>> {
    let picked = request.extensions().get::<Route>().map_or_else(|| pool.pick(), |route| route.pick(pool));
    let pick = picked.map_err(BalanceError::Pick)?;
    let Some(uri) = at_address(request.uri(), pick.member().address()) else {
        let error = BalanceError::Address { address: pick.member().address().into() };
        pick.finish(Outcome::Failed);
        return Err(error);
    };
    *request.uri_mut() = uri;
    Ok(pick)
}

/// The scheme is the address's, else the request's, else `http`.
fn at_address(uri: &Uri, address: &str) -> Option<Uri> {
    let mut parts = address.parse::<Uri>().ok()?.into_parts();
    if parts.path_and_query.is_some_and(|path| path != "/") {
        return None;
    }
    parts.scheme = parts.scheme.or_else(|| uri.scheme().cloned()).or(Some(Scheme::HTTP));
    parts.path_and_query = uri.path_and_query().cloned().or(Some(PathAndQuery::from_static("/")));
    Uri::from_parts(parts).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_its_path_and_takes_the_members_address() {
        for (uri, address, expected) in [
            ("/a?b=c", "192.0.2.1:80", Some("http://192.0.2.1:80/a?b=c")),
            ("https://api/a", "[::1]:8443", Some("https://[::1]:8443/a")),
            ("http://api", "https://one.example/", Some("https://one.example/")),
            ("//other.example/a", "one.example", Some("http://one.example//other.example/a")),
            ("/a", "http://one.example/prefix", None),
            ("/a", "/run/api.sock", None),
            ("/a", "two words", None),
        ] {
            let directed = at_address(&uri.parse().unwrap(), address).map(|uri| uri.to_string());
            assert_eq!(directed.as_deref(), expected, "{uri} at {address}");
        }
    }
}
