//! `paceline run --admin`.

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Serve metrics and the operator's commands at this address
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
}

/// Serves until it is dropped.
pub struct Serving;

impl Args {
    /// Starts serving if `--admin` was given. It is called before the controller is built.
    pub async fn serve(self) -> anyhow::Result<Option<Serving>> {
        anyhow::ensure!(self.admin.is_none(), "--admin is not built yet");
        Ok(None)
    }
}
