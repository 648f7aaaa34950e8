//! Carries a pick from the request to the end of the response's body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::BalanceError;
use crate::balance::roster::Entry;
use crate::balance::{Member, Pick};
use crate::model::Outcome;
use crate::throttling::{Throttling, retry_after};

/// A response extension that names the member that answered.
#[derive(Clone, Debug)]
pub struct Served(Arc<Entry>);

impl Served {
    /// The member that answered.
    pub fn member(&self) -> &Member {
        &self.0.member
    }

    /// See [`Pick::affinity_token`].
    pub fn affinity_token(&self) -> &str {
        &self.0.token
    }
}

pin_project! {
    /// The response of a [`Balance`](super::Balance).
    pub struct ResponseFuture<F, E> {
        #[pin]
        sent: Option<F>,
        pick: Option<Result<(Pick, Arc<Throttling>), BalanceError<E>>>,
    }
}

impl<F, E> ResponseFuture<F, E> {
    pub(super) fn sent(future: F, pick: Pick, throttling: Arc<Throttling>) -> Self {
        Self { sent: Some(future), pick: Some(Ok((pick, throttling))) }
    }

    pub(super) fn refused(error: BalanceError<E>) -> Self {
        Self { sent: None, pick: Some(Err(error)) }
    }
}

impl<F, B, E> Future for ResponseFuture<F, E>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<ResponseBody<B>>, BalanceError<E>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let answer = match this.sent.as_pin_mut() {
            Some(sent) => Some(ready!(sent.poll(context))),
            None => None,
        };
        let (mut pick, throttling) = this.pick.take().expect("a future is not polled after it is ready")?;
        let answer = answer.expect("a request with a pick was sent");
        let mut response = match answer {
            Ok(response) => response,
            Err(error) => {
                pick.finish(Outcome::Failed);
                return Poll::Ready(Err(BalanceError::Client(error)));
            }
        };
        match throttling.outcome(&response) {
            (_, wait) if response.status() == StatusCode::SERVICE_UNAVAILABLE => {
                pick.report_unavailable(wait)
            }
            (Outcome::Failed, _) => pick.report_with_wait(Outcome::Failed, retry_after(response.headers())),
            (outcome, wait) => pick.report_with_wait(outcome, wait),
        }
        response.extensions_mut().insert(Served(Arc::clone(&pick.ticket.entry)));
        Poll::Ready(Ok(response.map(|body| ResponseBody { body, pick: Some(pick) })))
    }
}

pin_project! {
    /// A body that keeps its call in flight until it ends or is dropped. If it breaks off, the call failed.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        body: B,
        pick: Option<Pick>,
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let frame = ready!(this.body.poll_frame(context));
        if let Some(pick) = this.pick.take_if(|_| !matches!(frame, Some(Ok(_))))
            && frame.is_some()
        {
            pick.finish(Outcome::Failed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
