//! Docker's credentials for a registry, from `config.json` or from a helper that it names.
//!
//! `docker_credential` would wait for a helper for ever, so helpers are run here, and it reads only the rest.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

const MAX_HELPER_OUTPUT_BYTES: u64 = 1 << 20;
/// How long output is read after a helper has exited, since a daemon that it started may keep the pipe open.
const LAST_OUTPUT: Duration = Duration::from_millis(200);
const ONLY_IDENTITY_TOKEN: &str = "Docker has only an identity token; use a password";

/// The credentials that one load has looked up, by registry, so that a helper that hangs is waited for once.
#[derive(Default)]
pub(in crate::config) struct KnownCredentials(HashMap<String, Credentials>);

impl KnownCredentials {
    pub(super) async fn find(&mut self, registry: &str, helper_timeout: Duration) -> Credentials {
        if let Some(known) = self.0.get(registry) {
            return known.clone();
        }
        let found = Credentials::find(registry, helper_timeout).await;
        self.0.insert(registry.to_owned(), found.clone());
        found
    }
}

/// What was found for a registry. A public policy needs no credentials, so their absence is no error yet.
#[derive(Clone)]
pub(super) enum Credentials {
    Password {
        user: String,
        password: String,
    },
    /// With the reason.
    Missing(String),
    /// With a sentence that names the helper. It may answer the next time.
    HelperTimedOut(String),
}

impl Credentials {
    pub async fn find(registry: &str, helper_timeout: Duration) -> Self {
        let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
        let Some(mut config) = read_config() else {
            return Self::Missing("Docker's config.json is missing or unreadable".into());
        };
        let mut take = |key| config.remove(key).unwrap_or_default();
        let (helpers, store) = (take("credHelpers"), take("credsStore"));
        let name = |helper: &Value| helper.as_str().filter(|name| !name.is_empty()).map(str::to_owned);
        if let Some(helper) = name(&helpers[server]) {
            return Self::from_helper(&helper, server, helper_timeout).await;
        }
        let without_helpers = Value::Object(config).to_string();
        match docker_credential::get_credential_from_reader(without_helpers.as_bytes(), server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Self::Password { user, password },
            Ok(DockerCredential::IdentityToken(_)) => Self::Missing(ONLY_IDENTITY_TOKEN.into()),
            Err(CredentialRetrievalError::NoCredentialConfigured) => match name(&store) {
                Some(helper) => Self::from_helper(&helper, server, helper_timeout).await,
                None => Self::Missing("Docker's config.json has none for it".into()),
            },
            Err(error) => Self::Missing(error.to_string()),
        }
    }

    async fn from_helper(name: &str, server: &str, timeout: Duration) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Answer {
            username: String,
            secret: String,
        }

        let program = format!("docker-credential-{name}");
        let helper = format!("the credential helper {program}");
        let output = match tokio::time::timeout(timeout, run_helper(&program, server)).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => return Self::Missing(format!("{helper} cannot be run: {error}")),
            Err(_) => {
                let problem = format!("{helper} gave no answer in {}s", timeout.as_secs());
                tracing::warn!("{problem}, and was killed; going on without credentials");
                return Self::HelperTimedOut(problem);
            }
        };
        // No message quotes the output, which may hold a secret.
        match output.and_then(|output| serde_json::from_slice::<Answer>(&output).ok()) {
            Some(answer) if answer.username == "<token>" => Self::Missing(ONLY_IDENTITY_TOKEN.into()),
            Some(answer) => Self::Password { user: answer.username, password: answer.secret },
            None => Self::Missing(format!("{helper} gave none")),
        }
    }
}

fn read_config() -> Option<serde_json::Map<String, Value>> {
    let folder =
        env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".docker")));
    // Opening a pipe would wait for a writer.
    let path = Some(folder?.join("config.json")).filter(|path| path.is_file())?;
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// The output of a helper, if it succeeds. Dropping the future kills the helper and all that it started.
async fn run_helper(program: &str, server: &str) -> io::Result<Option<Vec<u8>>> {
    let mut command = Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let watchdog = join_watched_group(&mut command);
    let mut helper = command.spawn()?;
    if let Some(mut input) = helper.stdin.take() {
        // A helper may answer without reading, and its exit status says how it went.
        let _ = input.write_all(server.as_bytes()).await;
    }
    let mut pipe = helper.stdout.take().expect("it was piped").take(MAX_HELPER_OUTPUT_BYTES);
    let mut output = Vec::new();
    tokio::select! {
        _ = pipe.read_to_end(&mut output) => {}
        _ = helper.wait() => drop(tokio::time::timeout(LAST_OUTPUT, pipe.read_to_end(&mut output)).await),
    }
    drop(pipe);
    let status = helper.wait().await?;
    if let Some(mut watchdog) = watchdog {
        // A helper that ends by itself may leave an agent running.
        watchdog.kill().await?;
    }
    Ok(status.success().then_some(output))
}

/// Puts `command` in a new process group, whose leader kills the group when its own input closes: when the
/// returned child is dropped, or when this process dies in any way. Without a shell there is no such group.
#[cfg(unix)]
fn join_watched_group(command: &mut Command) -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "read -r _; kill -s KILL 0"]).process_group(0);
    let watchdog = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
    command.process_group(watchdog.id()?.cast_signed());
    Some(watchdog)
}

#[cfg(not(unix))]
fn join_watched_group(_: &mut Command) -> Option<Child> {
    None
}
