//! Middleware that charges each HTTP request to a quota.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response, request};
use tower::{Layer, Service};

use super::{Quota, Quotas, TakeError};
use crate::model::Outcome;
use crate::throttling::Throttling;

type Price = dyn Fn(&request::Parts) -> Vec<Quota> + Send + Sync;

/// Makes each request wait in line for its quotas, and reports the response to them.
///
/// What [`Throttling`] recognises is throttled, with its wait as the hint. Any other 5xx, or an error, is
/// failed. The rest succeeded: the other side is well, even if it said no. Responses pass through unchanged.
///
/// A request waits with the inner service ready, so that it leaves as soon as it is charged. Put retries
/// outside this layer, so that each try is charged.
#[derive(Clone)]
pub struct QuotaLayer {
    quotas: Quotas,
    price: Arc<Price>,
    throttling: Arc<Throttling>,
}

impl QuotaLayer {
    /// Every request draws `each`.
    pub fn new(quotas: Quotas, each: impl IntoIterator<Item = Quota>) -> Self {
        let each: Vec<_> = each.into_iter().collect();
        Self::per_request(quotas, move |_| each.clone())
    }

    /// `price` says what each request draws. A request that draws nothing goes straight through.
    pub fn per_request<Drawn: IntoIterator<Item = Quota>>(
        quotas: Quotas,
        price: impl Fn(&request::Parts) -> Drawn + Send + Sync + 'static,
    ) -> Self {
        let price: Arc<Price> = Arc::new(move |request| price(request).into_iter().collect());
        Self { quotas, price, throttling: Arc::default() }
    }

    /// Sets the rules by which a response counts as throttled.
    #[must_use]
    pub fn throttling(mut self, throttling: Throttling) -> Self {
        self.throttling = Arc::new(throttling);
        self
    }
}

impl<Inner> Layer<Inner> for QuotaLayer {
    type Service = QuotaService<Inner>;

    fn layer(&self, inner: Inner) -> Self::Service {
        QuotaService { layer: self.clone(), inner }
    }
}

impl fmt::Debug for QuotaLayer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("QuotaLayer").finish_non_exhaustive()
    }
}

/// The service that [`QuotaLayer`] makes.
#[derive(Clone, Debug)]
pub struct QuotaService<Inner> {
    layer: QuotaLayer,
    inner: Inner,
}

/// Why a request through a [`QuotaService`] got no response.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError<Inner> {
    /// It was not sent, and no wait would have helped.
    #[error(transparent)]
    Quota(TakeError),
    /// The inner service failed.
    #[error(transparent)]
    Inner(Inner),
}

impl<Inner, Body, Reply> Service<Request<Body>> for QuotaService<Inner>
where
    Inner: Service<Request<Body>, Response = Response<Reply>, Future: Send> + Clone + Send + 'static,
    Body: Send + 'static,
{
    type Response = Response<Reply>;
    type Error = RequestError<Inner::Error>;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context).map_err(RequestError::Inner)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (head, body) = request.into_parts();
        let turn = self.layer.quotas.wait_for((self.layer.price)(&head));
        let throttling = Arc::clone(&self.layer.throttling);
        let not_ready = self.inner.clone();
        let mut ready = std::mem::replace(&mut self.inner, not_ready);
        Box::pin(async move {
            let permit = turn.await.map_err(RequestError::Quota)?;
            let response = ready.call(Request::from_parts(head, body)).await;
            let (outcome, hint) =
                response.as_ref().map_or((Outcome::Failed, None), |response| throttling.outcome(response));
            permit.report(outcome, hint);
            response.map_err(RequestError::Inner)
        })
    }
}
