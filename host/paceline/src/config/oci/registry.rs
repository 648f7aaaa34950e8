//! Reaching the registry that a reference names.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use super::RegistryError;

const CONNECTING: Duration = Duration::from_secs(5);

pub(super) fn parse(text: &str) -> Result<Reference, RegistryError> {
    let invalid = |problem: &str| Err(RegistryError::Reference(problem.into()));
    let Some(rest) = text.strip_prefix("oci://") else { return invalid("it does not start with oci://") };
    let Some((host, _)) = rest.split_once('/') else { return invalid("it needs both a registry and a name") };
    if host.contains('@') {
        return invalid("credentials come from `docker login`, and not from the reference");
    }
    // Docker's grammar would send such a name to Docker Hub, where a stranger may own it.
    if !host.contains(['.', ':']) && host != "localhost" {
        return invalid("the registry needs a dot or a port in it");
    }
    let reference: Reference = rest.parse().map_err(|error| RegistryError::Reference(format!("{error}")))?;
    if reference.digest().is_some_and(|digest| !digest.starts_with("sha256:")) {
        return invalid("the digest is not sha256");
    }
    Ok(reference)
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.split_once(':').map_or(registry, |(host, _port)| host);
    host == "localhost" || host.parse::<Ipv4Addr>().is_ok_and(|address| address.is_loopback())
}

fn client_config(registry: &str) -> ClientConfig {
    let config = ClientConfig {
        protocol: ClientProtocol::Https,
        connect_timeout: Some(CONNECTING),
        user_agent: concat!("paceline/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    if !is_loopback(registry) {
        return config;
    }
    // The client drops the environment's proxies only for one of its own, so it gets one that no host uses.
    ClientConfig {
        protocol: ClientProtocol::Http,
        http_proxy: Some(format!("http://{registry}")),
        no_proxy: Some("*,0.0.0.0/0,::/0".into()),
        ..config
    }
}

pub(super) struct Registry {
    pub client: Client,
    pub auth: RegistryAuth,
    name: String,
    /// For the message, if access is refused.
    credentials: String,
}

impl Registry {
    /// It may run Docker's credential helper.
    pub fn of(reference: &Reference) -> Result<Self, RegistryError> {
        // An error only means that the embedder has installed its own.
        #[allow(deprecated, reason = "ring is the provider that needs no CMake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let name = reference.registry();
        let client = Client::try_from(client_config(name))
            .map_err(|error| RegistryError::of(error, || RegistryError::NotFound))?;
        let (auth, credentials) = match credentials(name) {
            Ok((user, password)) => {
                (RegistryAuth::Basic(user.clone(), password), format!("to the user {user:?}"))
            }
            Err(why) => (RegistryAuth::Anonymous, format!("without credentials ({why})")),
        };
        Ok(Self { client, auth, name: name.to_owned(), credentials })
    }

    pub fn error(&self, error: OciDistributionError) -> RegistryError {
        let denied =
            || RegistryError::Denied { registry: self.name.clone(), credentials: self.credentials.clone() };
        RegistryError::of(error, denied)
    }
}

/// A public policy needs none, so their absence is no error yet.
fn credentials(registry: &str) -> Result<(String, String), String> {
    use CredentialRetrievalError as Missing;
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok((user, password)),
        Ok(DockerCredential::IdentityToken(_)) => {
            Err("Docker has only an identity token; use a password".into())
        }
        // Its output may hold a secret.
        Err(Missing::HelperFailure { helper, .. }) => {
            Err(format!("the credential helper {helper} gave none"))
        }
        Err(Missing::NoCredentialConfigured) => Err("Docker's config.json has none for it".into()),
        Err(Missing::ConfigNotFound | Missing::ConfigReadError) => {
            Err("Docker's config.json is missing or unreadable".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

/// Runs `work` on a thread and a runtime of its own, so that the caller may be in any runtime or none.
pub(super) fn block_on<T: Send>(
    work: impl Future<Output = Result<T, RegistryError>> + Send,
) -> Result<T, RegistryError> {
    let no_thread = |error| RegistryError::Unusable(format!("cannot start a client: {error}"));
    let run = || {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(no_thread)?;
        let result = runtime.block_on(work);
        // A name lookup that hangs must not hold us.
        runtime.shutdown_background();
        result
    };
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("paceline-oci".into()).spawn_scoped(scope, run);
        thread.map_err(no_thread)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub(super) async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, RegistryError>>,
) -> Result<T, RegistryError> {
    let late = |_| RegistryError::Away(format!("no answer in {}s", patience.as_secs()));
    tokio::time::timeout(patience, work).await.map_err(late)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_gets_plain_http() {
        for registry in ["localhost", "localhost:5000", "127.0.0.1:5000", "127.8.0.1"] {
            assert!(is_loopback(registry), "{registry}");
        }
        for registry in ["localhost.example", "127.0.0.1.example:5000", "192.0.2.1:5000", "registry:5000"] {
            assert!(!is_loopback(registry), "{registry}");
        }
    }

    #[test]
    fn a_reference_names_its_registry_and_holds_no_password() {
        let cases = [
            ("localhost/a:1", "start with oci://"),
            ("oci://linear", "both a registry and a name"),
            ("oci://team/linear:1", "a dot or a port"),
            ("oci://me:hunter2@localhost/a", "docker login"),
            ("oci://localhost/Linear", "invalid reference"),
            ("oci://localhost/a@sha256:0123456789abcdef0123456789abcdef", "length"),
        ];
        for (text, cause) in cases {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
        }
        assert_eq!(parse("oci://localhost:5000/team/linear").unwrap().tag(), Some("latest"));
    }
}
