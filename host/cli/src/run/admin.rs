//! `paceline run --admin`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::anyhow;
use paceline::admin::{Admin, AdminError, Server};

use crate::operate::token;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Serve metrics and the operator's commands at a port on loopback, or at IP:PORT. The commands look at
    /// port 7223 unless told otherwise. Any address but loopback needs a token
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    token: token::Args,
}

impl Args {
    /// Starts serving if `--admin` was given, until the server is dropped.
    pub async fn serve(self) -> anyhow::Result<Option<Server>> {
        let Some(address) = self.admin else { return Ok(None) };
        // The token's file may be a pipe, and waiting for it must not hold up a signal.
        let token = tokio::task::spawn_blocking(move || self.token.read()).await??;
        let admin =
            token.iter().try_fold(Admin::new().expects_controller(), |admin, token| admin.token(token))?;
        admin.serve(address).await.map(Some).map_err(|error| match error {
            AdminError::NeedsToken { .. } => anyhow!("{error}; {}", token::ADVICE),
            _ => error.into(),
        })
    }
}

/// It looks up no name, so that what is bound can be read off the command line.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.parse().map_err(|_| "give a port such as 7223, or an IP address and a port"),
    }
}
