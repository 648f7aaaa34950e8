use std::net::SocketAddr;

use axum::Router;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::AdminError;

/// An endpoint that is being served. Dropping it closes the port, and lets the requests in flight finish.
#[derive(Debug)]
#[must_use = "the endpoint stops when this is dropped"]
pub struct Server {
    address: SocketAddr,
    _stop: DropGuard,
}

impl Server {
    pub(super) async fn start(address: SocketAddr, router: Router) -> Result<Self, AdminError> {
        let cannot_listen = |source| AdminError::Listen { address, source };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let stop = CancellationToken::new();
        let serving = axum::serve(listener, router).with_graceful_shutdown(stop.clone().cancelled_owned());
        tokio::spawn(serving.into_future());
        tracing::info!("the admin endpoint is at http://{address}");
        Ok(Self { address, _stop: stop.drop_guard() })
    }

    /// Where it listens, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
