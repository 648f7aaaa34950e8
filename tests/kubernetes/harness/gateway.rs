use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{HOST, RETRY_AFTER};
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{Background, Namespace, block_on};

/// What the gateway does in place of passing a request on.
#[derive(Clone)]
pub enum Fault {
    /// A status, and the seconds of its `Retry-After`. As from the API server's rate limiter, the body is text.
    Refuse(u16, Option<u32>),
    Answer(String),
    Hang,
}

type Rule = dyn FnMut(&str) -> Option<Fault> + Send;

/// Stands in front of the API server, and sees each request as a line such as `GET /api/v1/pods?watch=true`.
pub struct Gateway {
    url: String,
    namespace: &'static str,
    rule: Arc<Mutex<Box<Rule>>>,
    faults: Arc<Mutex<Vec<Instant>>>,
    folder: TempDir,
    _serving: Background,
}

impl Gateway {
    pub fn to(namespace: &Namespace) -> Self {
        let listener = block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let rule: Arc<Mutex<Box<Rule>>> = Arc::new(Mutex::new(Box::new(|_| None)));
        let faults = Arc::<Mutex<Vec<Instant>>>::default();
        let (upstream, asked, noted) = (namespace.client.clone(), rule.clone(), faults.clone());
        let handler = async move |request: Request| {
            let fault = asked.lock()(&format!("{} {}", request.method(), request.uri()));
            let Some(fault) = fault else { return pass_on(&upstream, request).await };
            noted.lock().push(Instant::now());
            match fault {
                Fault::Refuse(code, wait) => {
                    let wait = wait.map(|seconds| [(RETRY_AFTER, seconds)]);
                    (StatusCode::from_u16(code).unwrap(), wait, "not now").into_response()
                }
                Fault::Answer(text) => text.into_response(),
                Fault::Hang => std::future::pending().await,
            }
        };
        let serving =
            Background::start(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self {
            url,
            namespace: namespace.name,
            rule,
            faults,
            folder: TempDir::new().unwrap(),
            _serving: serving,
        }
    }

    pub fn set(&self, rule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        self.faults.lock().clear();
        *self.rule.lock() = Box::new(rule);
    }

    /// Does `fault` to each request that has all of `parts`.
    pub fn spoil(&self, parts: &'static [&'static str], fault: Fault) {
        self.set(move |request| parts.iter().all(|part| request.contains(part)).then(|| fault.clone()));
    }

    pub fn mend(&self) {
        self.set(|_| None);
    }

    /// When each request came that the present rule spoiled.
    pub fn faults(&self) -> Vec<Instant> {
        self.faults.lock().clone()
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new(self.url.parse().unwrap());
        config.default_namespace = self.namespace.into();
        config
    }

    /// As kube makes it by default, with its own retries.
    pub fn default_client(&self) -> Client {
        block_on(async { Client::try_from(self.config()).unwrap() })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        let config = json!({
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        });
        let path = self.folder.path().join("kubeconfig");
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }
}

async fn pass_on(upstream: &Client, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    head.headers.remove(HOST);
    let Ok(body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    match upstream.send(http::Request::from_parts(head, body.into())).await {
        Ok(response) => response.map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}
