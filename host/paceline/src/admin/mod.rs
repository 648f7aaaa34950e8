//! Metrics, health checks, and the HTTP endpoint that the operator's commands talk to.
//!
//! One endpoint serves every controller, quota and pool of the process, whenever they are built.
//!
//! ```no_run
//! # async fn example() -> Result<(), paceline::admin::AdminError> {
//! use paceline::admin::{Admin, DEFAULT_ADDRESS};
//!
//! let _admin = Admin::new().serve(DEFAULT_ADDRESS).await?;
//! # Ok(()) }
//! ```
//!
//! `/metrics`, `/healthz` and `/readyz` need no token. The routes under `/v1` show keys and change
//! policies, so they need one unless the endpoint is on loopback. They never answer a web page.

mod census;
mod changes;
mod differences;
mod error;
mod guard;
mod metrics;
mod monitoring;
mod refusal;
mod reports;
mod routes;
mod server;
mod service;
mod wire;

use std::net::{Ipv4Addr, SocketAddr};

pub use error::AdminError;
use guard::{Guard, Token};
pub use server::Server;
pub use service::{AdminBody, AdminService};

/// What paceline's own crates share. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use super::guard::check_token;
    pub use super::wire::*;
}

/// Where the operator's commands look unless they are told otherwise: `127.0.0.1:7223`.
pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7223);

/// The admin endpoint, to [`serve`](Self::serve) on an address of its own or to mount as a
/// [`service`](Self::service).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Admin {
    guard: Guard,
    expects_controller: bool,
}

impl Admin {
    /// An endpoint with no token.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires `Authorization: Bearer TOKEN` on the routes under `/v1`, on loopback too. Only a digest of
    /// the token is kept.
    ///
    /// # Errors
    ///
    /// Unless it is 16 to 1,024 visible ASCII characters. Space around it is ignored.
    pub fn token(mut self, token: &str) -> Result<Self, AdminError> {
        self.guard.token = Some(Token::new(token)?);
        Ok(self)
    }

    /// Promises that the [`service`](Self::service) is served on loopback only, so that it needs no token.
    /// [`serve`](Self::serve) goes by its address instead.
    pub fn on_loopback(mut self) -> Self {
        self.guard.is_on_loopback = true;
        self
    }

    /// Keeps `/readyz` at 503 until the process has a controller, even if it has a pool or a quota already. That
    /// goes without saying while a controller is being built.
    pub fn expects_controller(mut self) -> Self {
        self.expects_controller = true;
        self
    }

    /// The routes as a tower service, for hyper, axum or any other server of `http` requests. It cannot see
    /// what it is bound to, so it refuses all of `/v1` unless it has a [`token`](Self::token) or is
    /// [`on_loopback`](Self::on_loopback).
    ///
    /// ```
    /// # use paceline::admin::Admin;
    /// let admin = Admin::new().on_loopback().service();
    /// let application: axum::Router = axum::Router::new().nest_service("/paceline", admin);
    /// ```
    pub fn service(self) -> AdminService {
        AdminService(routes::router(self.guard, self.expects_controller))
    }

    /// Listens on `address`, and serves in a task of its own until the [`Server`] is dropped.
    ///
    /// # Errors
    ///
    /// If the address is not a loopback one and there is no token, or it cannot be bound.
    pub async fn serve(mut self, address: impl Into<SocketAddr>) -> Result<Server, AdminError> {
        let address = address.into();
        self.guard.is_on_loopback = address.ip().to_canonical().is_loopback();
        if !self.guard.is_on_loopback && self.guard.token.is_none() {
            return Err(AdminError::NeedsToken { address });
        }
        Server::start(address, routes::router(self.guard, self.expects_controller)).await
    }
}

/// What `/metrics` serves, in Prometheus's text format, for a process that has such a route already. It can
/// be appended to other metrics in that format.
pub fn metrics() -> String {
    metrics::render()
}
