use std::io;
use std::net::SocketAddr;

use super::guard::TOKEN_LENGTHS;

/// Why the endpoint could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// Make one with `openssl rand -hex 32`.
    #[error(
        "an admin token is {} to {} visible ASCII characters, with no space among them",
        TOKEN_LENGTHS.start(),
        TOKEN_LENGTHS.end()
    )]
    BadToken,
    /// Give it a token, or serve it on loopback. Nothing was bound.
    #[error("{address} is not a loopback address, so the admin endpoint needs a token")]
    #[non_exhaustive]
    NeedsToken {
        /// What was asked for.
        address: SocketAddr,
    },
    /// Most often another process has the port.
    #[error("the admin endpoint cannot listen on {address}")]
    #[non_exhaustive]
    Listen {
        /// What was asked for.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
}
