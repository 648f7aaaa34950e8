//! Clients for the API server.
//!
//! [`Connector`] makes one from a kubeconfig: `kubeconfig` and `proxy` say where the server is and how to reach
//! it, and `plugin` keeps the credentials fresh, those of a `provider` too. `refusals` wraps any client, a user's own too, so that a
//! refusal is seen at once and with all that the server said.

mod kubeconfig;
mod plugin;
mod provider;
mod proxy;
mod refusals;

use std::time::Duration;

use kube::{Client, Config};
use paceline::throttling::Throttling;

use crate::error::Error;
pub use kubeconfig::load_config;
pub(crate) use refusals::without_retries;

/// kube reads certificates and tokens from files while it builds a client, and a read can hang.
const BUILD_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes a [`Client`] for a controller and its reconciler, in place of [`Client::try_default`].
///
/// - It retries nothing, so a throttled run frees its worker, and the error carries the server's `Retry-After`.
/// - A credential plugin blocks no thread, and is killed if it hangs. Credentials are renewed in the
///   background, before they expire.
/// - It reads `HTTPS_PROXY`, `NO_PROXY` and the kubeconfig's `proxy-url` as kubectl does.
///
/// ```no_run
/// # async fn example() -> Result<(), paceline_kube::Error> {
/// let client = paceline_kube::Connector::new().connect().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Connector {
    config: Option<Config>,
    throttling: Throttling,
}

impl Connector {
    /// For the cluster of `$KUBECONFIG`, of `~/.kube/config`, or of the pod's service account.
    pub fn new() -> Self {
        Self::default()
    }

    /// Connects as `config` says, its `proxy_url` included.
    pub fn config(mut self, config: Config) -> Self {
        self.config = Some(config);
        self
    }

    /// Which answers to this client are throttling. An error keeps no headers, so a rule that reads them must
    /// be given here to apply to a reconciler's requests.
    pub fn throttling(mut self, throttling: Throttling) -> Self {
        self.throttling = throttling;
        self
    }

    /// Reads the configuration and gets the first credentials. It sends no request.
    pub async fn connect(self) -> Result<Client, Error> {
        let config = match self.config {
            Some(config) => config,
            None => load_config(None, None).await?,
        };
        let client = plugin::client(config).await.map_err(|reason| Error::Connect { reason })?;
        Ok(without_retries(client, self.throttling))
    }
}

/// Builds kube's own client, which reads files, off the async threads.
async fn build(config: Config) -> Result<Client, String> {
    let building = tokio::task::spawn_blocking(|| Client::try_from(config));
    match tokio::time::timeout(BUILD_TIMEOUT, building).await {
        Ok(Ok(built)) => built.map_err(|error| format!("cannot make a client: {error}")),
        Ok(Err(error)) => Err(format!("cannot make a client: {error}")),
        Err(_) => Err(format!("cannot make a client: its files were not read in {BUILD_TIMEOUT:?}")),
    }
}
