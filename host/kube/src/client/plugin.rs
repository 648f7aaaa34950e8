//! Credentials from a kubeconfig's `exec` plugin, or from the command of its `auth-provider`.
//!
//! kube would run the plugin with no time limit, on a thread that the runtime's shutdown waits for, and hold
//! every request back meanwhile. Here it runs in the background, and each new credential makes a new client.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tower::service_fn;

use super::build;
use super::provider::Provider;
use crate::problem::Problem;
use crate::retry::Retry;

const TIMEOUT: Duration = Duration::from_secs(30);
/// At a terminal, a plugin may be waiting for a person to log in.
const TERMINAL_TIMEOUT: Duration = Duration::from_secs(300);
/// How long before they expire credentials are renewed, if they last twice as long.
const RENEWAL_MARGIN: Duration = Duration::from_secs(120);
/// Paces a plugin whose credentials are refused, or have expired when it gives them.
const MIN_RENEWAL_GAP: Duration = Duration::from_secs(2);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Credentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credentials {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Credentials {
    fn of_token((token, expiration_timestamp): (String, Option<Timestamp>)) -> Self {
        Self {
            token: Some(token),
            client_certificate_data: None,
            client_key_data: None,
            expiration_timestamp,
        }
    }
}

struct Plugin {
    /// Reads the output, if that is not an `ExecCredential`.
    provider: Option<Provider>,
    exec: ExecConfig,
    program: String,
    /// Has no credentials of its own.
    config: Config,
}

/// A client for `config`, whose credentials stay fresh if they come from a plugin.
pub(super) async fn client(mut config: Config) -> Result<Client, String> {
    let exec = config.auth_info.exec.take().filter(|_| !has_other_credentials(&config.auth_info));
    let provider = Provider::take_from(&mut config.auth_info);
    let Some(exec) = provider.as_ref().map(Provider::command).or(exec) else { return build(config).await };
    let program = exec.command.clone().ok_or("the kubeconfig's credential plugin has no command")?;
    let (namespace, plugin) = (config.default_namespace.clone(), Plugin { provider, exec, program, config });
    let first = match plugin.provider.as_ref().and_then(Provider::cached) {
        Some(cached) => plugin.client_with(Credentials::of_token(cached)).await,
        None => plugin.new_client().await,
    };
    let (first, expiry) = first.map_err(|reason| format!("cannot get {}: {reason}", plugin.subject()))?;

    let (clients, current) = watch::channel(first);
    let refused = Arc::new(Notify::new());
    let renewing = plugin.renew(expiry, clients.clone(), refused.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = clients.closed() => {}
            () = renewing => {}
        }
    });
    let send = move |request| {
        let (client, refused) = (current.borrow().clone(), refused.clone());
        async move {
            let response = client.send(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                refused.notify_one();
            }
            Ok::<_, kube::Error>(response)
        }
    };
    Ok(Client::new(service_fn(send), namespace))
}

/// Whether the user has credentials that take precedence over a plugin.
fn has_other_credentials(user: &AuthInfo) -> bool {
    user.auth_provider.is_some()
        || user.token.is_some()
        || user.token_file.is_some()
        || user.password.is_some()
}

impl Plugin {
    fn subject(&self) -> String {
        format!("credentials from the plugin {}", self.program)
    }

    /// Replaces the client when its credentials are about to expire, or have been refused. While the plugin
    /// fails, requests go on with the old ones.
    async fn renew(
        self,
        mut expiry: Option<Timestamp>,
        clients: watch::Sender<Client>,
        refused: Arc<Notify>,
    ) {
        let mut retry = Retry::new(self.subject());
        loop {
            let left = expiry.map_or(Duration::MAX, |expiry| {
                Timestamp::now().duration_until(expiry).try_into().unwrap_or_default()
            });
            let due = timeout(left.saturating_sub(RENEWAL_MARGIN).max(left / 2), refused.notified());
            let _ = tokio::join!(due, sleep(MIN_RENEWAL_GAP));
            let client;
            (client, expiry) = loop {
                match self.new_client().await {
                    Ok(renewed) => break renewed,
                    Err(reason) => retry.failed(&Problem::other("get", reason)).await,
                }
            };
            retry.succeeded();
            clients.send_replace(client);
        }
    }

    async fn new_client(&self) -> Result<(Client, Option<Timestamp>), String> {
        let output = self.run().await?;
        if let Some(provider) = &self.provider {
            return self.client_with(Credentials::of_token(provider.read(&output)?)).await;
        }
        // The parser's message would quote the output, which may hold a secret.
        let ExecCredential { status } = serde_saphyr::from_slice(&output)
            .map_err(|_| "its output is not an ExecCredential with a status")?;
        self.client_with(status).await
    }

    async fn client_with(&self, status: Credentials) -> Result<(Client, Option<Timestamp>), String> {
        let mut config = self.config.clone();
        let user = &mut config.auth_info;
        user.token = status.token.map(Into::into);
        match (status.client_certificate_data, status.client_key_data) {
            (Some(certificate), Some(key)) => {
                user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
                user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
            }
            _ if user.token.is_some() => {}
            _ => return Err("it gave neither a token nor a certificate with its key".into()),
        }
        Ok((build(config).await?, status.expiration_timestamp))
    }

    /// Gives the plugin's output.
    async fn run(&self) -> Result<Vec<u8>, String> {
        let at_terminal = io::stdin().is_terminal();
        let interactive = at_terminal && self.exec.interactive_mode != Some(ExecInteractiveMode::Never);
        let mut command = self.command(interactive);
        // Only the foreground group may read a terminal.
        #[cfg(unix)]
        if !at_terminal {
            command.process_group(0);
        }
        let mut running = Running(command.spawn().map_err(|error| {
            let hint = self.exec.install_hint.as_ref().map(|hint| format!("; {hint}"));
            format!("it did not start: {error}{}", hint.unwrap_or_default())
        })?);

        let finishing = async {
            let (stdout, mut output) = (running.0.stdout.take().expect("it is piped"), Vec::new());
            stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
            io::Result::Ok((running.0.wait().await?, output))
        };
        let limit = if interactive { TERMINAL_TIMEOUT } else { TIMEOUT };
        match timeout(limit, finishing).await {
            Ok(Ok((status, output))) if status.success() => Ok(output),
            Ok(Ok((status, _))) => Err(format!("it failed with {status}")),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("it was killed after {limit:?} without an answer")),
        }
    }

    fn command(&self, interactive: bool) -> Command {
        let exec = &self.exec;
        let mut info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
        if exec.provide_cluster_info {
            info["spec"]["cluster"] = json!(exec.cluster);
        }
        let mut command = Command::new(&self.program);
        command
            .args(exec.args.iter().flatten())
            .envs(exec.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        for name in exec.drop_env.iter().flatten() {
            command.env_remove(name);
        }
        command
    }
}

/// Kills an unfinished plugin's process group when dropped, since what hangs is often a script's child.
struct Running(Child);

#[cfg(unix)]
impl Drop for Running {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // A child that has been waited for has no id. One that leads no group makes this fail, harmlessly.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn plugin(script: &str) -> Plugin {
        let exec = json!({"command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
        let config = Config::new("http://127.0.0.1:1".parse().unwrap());
        Plugin { provider: None, exec: serde_json::from_value(exec).unwrap(), program: "sh".into(), config }
    }

    #[tokio::test(start_paused = true)]
    async fn a_plugin_that_hangs_is_given_up() {
        assert_eq!(
            plugin("exec sleep 600").run().await.unwrap_err(),
            "it was killed after 30s without an answer"
        );
    }

    #[tokio::test]
    async fn a_bad_answer_is_named_and_never_quoted() {
        for (script, expected) in [
            ("echo secret; exit 3", "exit status: 3"),
            ("echo secret", "not an ExecCredential"),
            (r#"echo '{"status": {"clientKeyData": "secret"}}'"#, "neither a token nor a certificate"),
        ] {
            let reason = plugin(script).new_client().await.err().unwrap();
            assert!(reason.contains(expected) && !reason.contains("secret"), "{reason}");
        }
    }
}
