//! A reverse proxy with cookie affinity, whose endpoints and policy change while it serves.
//!
//! ```text
//! printf '[balance]\npolicy = "sticky"\n' > proxy.toml
//! cargo run --example proxy -- proxy.toml 127.0.0.1:8080 127.0.0.1:8081
//! curl -X PUT 127.0.0.1:8081/members -d '[{"address": "127.0.0.1:9001"}, {"address": "127.0.0.1:9002"}]'
//! curl -i 127.0.0.1:8080
//! ```
//!
//! Edit `proxy.toml` to change the policy. Give replicas one `PROXY_SECRET` to honour each other's cookies.

mod control;
mod forward;
mod server;

use std::env;

use anyhow::{Context, bail};
use paceline::balance::Pool;
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [policy_file, public, private] = arguments.as_slice() else {
        bail!("usage: proxy POLICY_FILE LISTEN_ADDRESS CONTROL_ADDRESS");
    };

    let mut pool = Pool::builder("proxy").policy_file(policy_file);
    if let Some(secret) = env::var_os("PROXY_SECRET") {
        pool = pool.affinity_secret(secret.into_encoded_bytes());
    }
    let pool = pool.build()?;

    let (public, private) = (listen(public).await?, listen(private).await?);
    tracing::info!("serving on {}, controlled on {}", public.local_addr()?, private.local_addr()?);
    tokio::join!(forward::serve(public, pool.clone()), control::serve(private, pool));
    Ok(())
}

async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
