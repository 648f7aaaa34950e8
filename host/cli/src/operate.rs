//! The commands that talk to a running controller.

mod changes;
mod client;
mod keys;
mod services;
mod status;
mod text;
pub mod token;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use paceline::admin::internals::{
    ApplyRequest, Base64, HoldRequest, RefusalKind, ReleaseRequest, RollbackRequest,
};
use paceline::config::internals::{Bundle, Span};
use paceline::internals::{Event, Printable};
use serde::de::DeserializeOwned;
use serde_json::Value;

use client::{Client, Refused};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a running controller's policies, queue, quotas and pools
    Status {
        #[command(flatten)]
        options: Options,
    },
    /// Show the keys that have run most often of late
    Top {
        /// How many keys to show
        #[arg(long, short = 'n', default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        count: u32,
        #[command(flatten)]
        options: Options,
    },
    /// Say what a key waits for, who said so, and how its last runs went
    Explain {
        /// The whole key, not a glob
        key: String,
        #[command(flatten)]
        options: Options,
    },
    /// Start no runs of some keys for a while, and keep their events
    Hold {
        /// The keys, now and to come. `*` crosses `/`. Quote it for the shell
        glob: String,
        /// How long, such as 10m or 1h30m
        #[arg(long = "for", value_name = "DURATION")]
        span: Span,
        #[command(flatten)]
        options: Options,
    },
    /// Lift the holds on some keys, clear their failures, and run them
    Release {
        /// The keys. `*` crosses `/`. Quote it for the shell
        glob: String,
        #[command(flatten)]
        options: Options,
    },
    /// Put a policy file in force in a running controller
    ///
    /// It replaces the whole configuration, and stands until the watched file or ConfigMap next changes, or
    /// the process restarts.
    Apply {
        /// The policy file. It is sent with the .wasm files that it names
        file: PathBuf,
        /// Say what it would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Undo a running controller's last change of policies
    Rollback {
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// The admin endpoint: a port on this machine, HOST:PORT, or a URL
    #[arg(
        long,
        value_name = "ADDR",
        env = "PACELINE_ADMIN",
        hide_env_values = true,
        default_value_t = paceline::admin::DEFAULT_ADDRESS.to_string()
    )]
    admin: String,
    #[command(flatten)]
    token: token::Args,
    /// Which controller, if the process has several
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
    /// How to print the answer
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn main(command: Command) -> anyhow::Result<ExitCode> {
    use RefusalKind::{NothingToRollBack, UnknownKey};
    let Err(error) = carry_out(command) else { return Ok(ExitCode::SUCCESS) };
    match error.downcast_ref::<Refused>() {
        // The request was sound, and the answer is no.
        Some(refused @ Refused { kind: UnknownKey | NothingToRollBack, .. }) => {
            writeln!(io::stderr(), "{refused}")?;
            Ok(ExitCode::FAILURE)
        }
        _ => Err(error),
    }
}

fn carry_out(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Status { options } => options.print(options.client()?.get("status", &[])?, status::overview),
        Command::Top { count, options } => {
            options.print(options.client()?.get("top", &[("count", &count.to_string())])?, keys::tops)
        }
        Command::Explain { key, options } => {
            ensure!(
                key.len() <= Event::MAX_KEY_BYTES,
                "no key is longer than {} bytes",
                Event::MAX_KEY_BYTES
            );
            options.print(options.client()?.get("explain", &[("key", &key)])?, keys::explanations)
        }
        Command::Hold { glob, span: Span(span), options } => {
            let request = HoldRequest { glob, seconds: span.as_secs_f64() };
            options.print(options.client()?.post("hold", &request)?, |held| changes::held(held, span))
        }
        Command::Release { glob, options } => {
            options.print(options.client()?.post("release", &ReleaseRequest { glob })?, changes::released)
        }
        Command::Apply { file, dry_run: true, options } => {
            options.print(options.client()?.upload("dry-run", &bundle(&file)?)?, changes::forecast)
        }
        Command::Apply { file, dry_run: false, options } => {
            options.print(options.client()?.upload("apply", &bundle(&file)?)?, changes::applied)
        }
        Command::Rollback { options } => {
            options.print(options.client()?.post("rollback", &RollbackRequest {})?, changes::rolled_back)
        }
    }
}

fn bundle(path: &Path) -> anyhow::Result<ApplyRequest> {
    let Bundle { name, text, files } = Bundle::read(path)?;
    let files = files.into_iter().map(|(name, bytes)| (name, Base64(bytes))).collect();
    Ok(ApplyRequest { name, policy_file: Base64(text), files })
}

impl Options {
    fn client(&self) -> anyhow::Result<Client> {
        Client::new(&self.admin, self.token.read()?, self.controller.clone())
    }

    /// JSON is passed on whole, with any fields that a later release has added.
    fn print<Answer: DeserializeOwned>(
        &self,
        answer: Value,
        in_words: impl FnOnce(&Answer) -> text::Page,
    ) -> anyhow::Result<()> {
        let text = match self.format {
            Format::Json => printable_json(&answer),
            Format::Text => {
                let answer = serde_json::from_value(answer)
                    .context("the answer has a form that this release does not know; try --format json")?;
                in_words(&answer).to_string()
            }
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

/// JSON itself escapes only the control characters of ASCII, and a terminal obeys more than those.
fn printable_json(value: &Value) -> String {
    let mut text = String::new();
    for character in format!("{value:#}\n").chars() {
        let mut bytes = [0; 4];
        let plain = &*character.encode_utf8(&mut bytes);
        if character < '\x7f' || Printable(plain).to_string() == plain {
            text.push(character);
        } else {
            text.extend(plain.encode_utf16().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    text
}
