//! References, and the runtime and deadlines under which a registry is spoken to.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use oci_client::Reference;

use super::RegistryError;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const USER_AGENT: &str = concat!("paceline/", env!("CARGO_PKG_VERSION"));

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

pub(super) fn is_loopback(registry: &str) -> bool {
    let host = registry.split_once(':').map_or(registry, |(host, _port)| host);
    host == "localhost" || host.parse::<Ipv4Addr>().is_ok_and(|address| address.is_loopback())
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
    let late = |_| RegistryError::away(format!("no answer in {}s", patience.as_secs()));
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
