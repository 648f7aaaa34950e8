//! A loopback server that counts calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

#[derive(Clone, Debug)]
pub struct Call {
    /// Since the server started.
    pub at: Duration,
    /// The path, without its slash.
    pub from: String,
    pub status: StatusCode,
}

pub struct Upstream {
    port: u16,
    started: Instant,
    calls: Arc<Mutex<Vec<Call>>>,
    _stop: oneshot::Sender<()>,
}

impl Upstream {
    pub fn start() -> Self {
        Self::answering(|_| StatusCode::OK)
    }

    /// `answer` is given the time of each call.
    pub fn answering<Answer: IntoResponse>(answer: impl FnMut(Duration) -> Answer + Send + 'static) -> Self {
        let (started, calls, answer) =
            (Instant::now(), Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(answer)));
        let log = calls.clone();
        let handle = move |Path(from): Path<String>, _: bytes::Bytes| {
            let at = started.elapsed();
            let response: Response = answer.lock()(at).into_response();
            log.lock().push(Call { at, from, status: response.status() });
            async { response }
        };
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, (stop, stopped)) = (listener.local_addr().unwrap().port(), oneshot::channel());
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let app = Router::new().route("/{from}", any(handle));
                tokio::spawn(axum::serve(TcpListener::from_std(listener).unwrap(), app).into_future());
                let _ = stopped.await;
            });
        });
        Self { port, started, calls, _stop: stop }
    }

    pub fn url(&self, from: &str) -> String {
        format!("http://127.0.0.1:{}/{from}", self.port)
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn calls_since(&self, time: Duration) -> Vec<Call> {
        self.calls.lock().iter().filter(|call| call.at >= time).cloned().collect()
    }
}
