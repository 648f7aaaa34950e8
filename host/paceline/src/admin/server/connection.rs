//! One client's connection: what it is waited for, for how long, and when it must give way to another.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

/// The time that a client has to send its request, or to take its answer, before it can lose its place.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For taking the last answer and sending the whole head of the next request.
    pub idle: Duration,
    /// For sending a request's body.
    pub body: Duration,
}

/// In the order in which connections give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Idle,
    ReceivingBody,
    /// The client waits for us, so it has no deadline and keeps its place.
    Working,
}

pub struct Connection {
    /// With the time at which it began.
    phase: watch::Sender<(Phase, Instant)>,
    /// Another client has had to wait for a place, so the next answer is the last.
    is_crowded: AtomicBool,
    server_stop: CancellationToken,
    closed: CancellationToken,
}

/// Closes the connection that has been idle for longest or, with none idle, the oldest upload.
pub fn make_room(open: &[Arc<Connection>]) {
    let phases = Vec::from_iter(open.iter().map(|connection| *connection.phase.borrow()));
    let Some(((phase, since), oldest)) = phases.iter().zip(open).min_by_key(|(phase, _)| **phase) else {
        return;
    };
    if *phase != Phase::Working && since.elapsed() >= GRACE {
        oldest.closed.cancel();
        return;
    }
    // Clients that send one request after another are never idle for long.
    for connection in open {
        connection.is_crowded.store(true, Relaxed);
    }
}

impl Connection {
    pub fn new(server_stop: &CancellationToken) -> Self {
        Self {
            phase: watch::Sender::new((Phase::Idle, Instant::now())),
            is_crowded: AtomicBool::new(false),
            server_stop: server_stop.clone(),
            closed: CancellationToken::new(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, router: Router, timeouts: Timeouts) {
        let _when_over = self.closed.drop_guard_ref();
        let service = service_fn(|request| self.clone().answer(request, router.clone()));
        let serving = async {
            let mut http = pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            if self.server_stop.run_until_cancelled(&mut http).await.is_none() {
                http.as_mut().graceful_shutdown();
                let _ = http.await;
            }
        };
        tokio::select! {
            biased;
            () = self.closed.cancelled() => {}
            () = serving => {}
            () = self.overdue(timeouts) => {}
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        router: Router,
    ) -> Result<Response, Infallible> {
        let request = request.map(|body| {
            if body.is_end_stream() {
                self.enter(Phase::Working);
                return Body::empty();
            }
            self.enter(Phase::ReceivingBody);
            let connection = self.clone();
            let end = stream::poll_fn(move |_| {
                connection.enter(Phase::Working);
                Poll::Ready(None)
            });
            Body::from_stream(Body::new(body).into_data_stream().chain(end))
        });
        let mut response = router.oneshot(request).await?;
        if self.is_crowded.load(Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.enter(Phase::Idle);
        Ok(response)
    }

    fn enter(&self, phase: Phase) {
        self.phase.send_replace((phase, Instant::now()));
    }

    /// Completes when the client has taken too long.
    async fn overdue(&self, timeouts: Timeouts) {
        let mut changes = self.phase.subscribe();
        loop {
            let (phase, since) = *changes.borrow_and_update();
            let allowed = match phase {
                Phase::Idle => timeouts.idle,
                Phase::ReceivingBody => timeouts.body,
                Phase::Working => Duration::MAX,
            };
            if tokio::time::timeout(allowed.saturating_sub(since.elapsed()), changes.changed()).await.is_err()
            {
                return;
            }
        }
    }
}
