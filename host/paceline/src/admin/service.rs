//! The routes as a tower service, so that no type of axum's shows in the API.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};

type BoxError = Box<dyn Error + Send + Sync>;

/// The admin endpoint, to mount in a server of your own. It answers 404 to any path but its routes.
#[derive(Clone, Debug)]
pub struct AdminService(pub(super) axum::Router);

/// The body of an [`AdminService`]'s response.
#[derive(Debug)]
pub struct AdminBody(axum::body::Body);

impl<RequestBody> tower::Service<Request<RequestBody>> for AdminService
where
    RequestBody: Body<Data = Bytes> + Send + 'static,
    RequestBody::Error: Into<BoxError>,
{
    type Response = Response<AdminBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        tower::Service::<Request<RequestBody>>::poll_ready(&mut self.0, context)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let response = self.0.call(request);
        Box::pin(async { Ok(response.await?.map(AdminBody)) })
    }
}

impl Body for AdminBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(context).map_err(axum::Error::into_inner)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
