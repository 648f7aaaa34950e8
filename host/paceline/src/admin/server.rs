//! Serves the endpoint on a port of its own, so that no client can use up the process's descriptors.
//!
//! It holds a fixed number of connections, and each has a deadline for what its client does next. When all are
//! taken, a new one takes the place of an idle one, so idle clients cannot lock out a health probe either.

mod connection;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::connection::{Connection, Timeouts};
use super::AdminError;

const MAX_CONNECTIONS: usize = 32;
const TIMEOUTS: Timeouts = Timeouts { idle: Duration::from_secs(10), body: Duration::from_secs(60) };
/// How often a connection that waits for a place looks for one to take.
const EVICTION_INTERVAL: Duration = Duration::from_millis(10);

/// An endpoint that is being served. Dropping it closes the port, and lets the requests in flight finish.
#[derive(Debug)]
#[must_use = "the endpoint stops when this is dropped"]
pub struct Server {
    address: SocketAddr,
    _stop: DropGuard,
}

impl Server {
    pub(super) async fn start(address: SocketAddr, router: Router) -> Result<Self, AdminError> {
        Self::start_with(address, router, TIMEOUTS).await
    }

    async fn start_with(address: SocketAddr, router: Router, timeouts: Timeouts) -> Result<Self, AdminError> {
        let cannot_listen = |source| AdminError::Listen { address, source };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(accept(
            listener,
            router,
            timeouts,
            stop.clone(),
        )));
        tracing::info!("the admin endpoint is at http://{address}");
        Ok(Self { address, _stop: stop.drop_guard() })
    }

    /// Where it listens, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn accept(mut listener: TcpListener, router: Router, timeouts: Timeouts, stop: CancellationToken) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut open: Vec<Arc<Connection>> = Vec::new();
    loop {
        // axum's `accept` waits out errors, such as a lack of descriptors.
        let (stream, _) = Listener::accept(&mut listener).await;
        let place = loop {
            open.retain(|connection| !connection.is_closed());
            if open.len() == MAX_CONNECTIONS {
                connection::make_room(&open);
            }
            if let Ok(place) = tokio::time::timeout(EVICTION_INTERVAL, places.clone().acquire_owned()).await {
                break place;
            }
        };
        let connection = Arc::new(Connection::new(&stop));
        open.push(connection.clone());
        let router = router.clone();
        tokio::spawn(async move {
            connection.serve(stream, router, timeouts).await;
            drop(place);
        });
    }
}
