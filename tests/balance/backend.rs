//! HTTP backends on loopback.

use std::net::SocketAddr;

use axum::Router;
use paceline::balance::Member;
use tokio::net::{TcpListener, TcpSocket};

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves until the test's runtime ends.
pub async fn serve(routes: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

/// A backend that answers everything with its name.
pub async fn saying(name: &'static str) -> Member {
    let address = serve(Router::new().fallback(move || async move { name })).await;
    Member::new(address.to_string()).named(name)
}

/// An address that refuses connections for as long as the socket is held.
pub fn refusing() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
