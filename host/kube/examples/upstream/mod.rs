//! A loopback server in the role of the service that an example calls. It logs and keeps each call.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;

/// Given a call's body and its number, gives the reason to refuse it, if there is one.
pub type Judge = fn(&Value, usize) -> Option<String>;

#[derive(Clone)]
pub struct Upstream {
    url: String,
    client: reqwest::Client,
    calls: Arc<Mutex<Vec<(Instant, Value)>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("refused: {0}")]
    Refused(String),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
}

impl Upstream {
    pub async fn start(judge: Judge) -> anyhow::Result<Self> {
        // An error only means that one is installed already.
        #[allow(deprecated, reason = "ring is the provider that needs no CMake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let upstream = Self {
            url: format!("http://{}/", listener.local_addr()?),
            client: reqwest::Client::builder().no_proxy().build()?,
            calls: Arc::default(),
        };
        let server = upstream.clone();
        let answer = async move |Json(body): Json<Value>| {
            let number = server.calls().len() + 1;
            let refusal = judge(&body, number);
            tracing::info!(number, refusal, "the upstream was called");
            server.calls.lock().push((Instant::now(), body));
            refusal.map_or((StatusCode::OK, String::new()), |why| (StatusCode::BAD_REQUEST, why))
        };
        let routes = axum::Router::new().route("/", axum::routing::post(answer));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(upstream)
    }

    pub async fn call(&self, body: &Value) -> Result<(), CallError> {
        let answer = self.client.post(&self.url).json(body).send().await?;
        if answer.status().is_success() { Ok(()) } else { Err(CallError::Refused(answer.text().await?)) }
    }

    /// When each call arrived, and its body.
    pub fn calls(&self) -> parking_lot::MutexGuard<'_, Vec<(Instant, Value)>> {
        self.calls.lock()
    }
}
