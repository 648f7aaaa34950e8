//! Where the admin token comes from. No option takes the token itself, since every user of a machine can read
//! its command lines.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use paceline::admin::internals::check_token;

pub const VARIABLE: &str = "PACELINE_ADMIN_TOKEN";
pub const ADVICE: &str = "set PACELINE_ADMIN_TOKEN, or give --admin-token-file FILE";
/// More than any token takes, in any encoding.
const MAX_FILE_BYTES: u64 = 16 << 10;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A file that holds the admin endpoint's token. Without it, PACELINE_ADMIN_TOKEN is read
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

impl Args {
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        let (text, place) = match (&self.admin_token_file, env::var_os(VARIABLE)) {
            (Some(path), _) => {
                let place = path.display().to_string();
                (read_text(path).with_context(|| format!("cannot read the token in {place}"))?, place)
            }
            (None, Some(value)) if !value.is_empty() => (value.to_string_lossy().into(), VARIABLE.into()),
            (None, _) => return Ok(None),
        };
        Ok(Some(check_token(&text).context(place)?.into()))
    }
}

fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}
