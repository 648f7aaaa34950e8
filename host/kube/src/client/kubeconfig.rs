//! From a kubeconfig to the configuration of a client.
//!
//! kube's own loader cannot be told to leave the proxy alone. It refuses a `NO_PROXY` that ends in a comma, and
//! lets `NO_PROXY` override a `proxy-url`, where kubectl does neither.

use std::error::Error as StdError;
use std::path::PathBuf;

use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig};

use super::proxy;
use crate::error::Error;

type AnyError = Box<dyn StdError + Send + Sync>;

/// The configuration for a context of a kubeconfig, or else for the pod's service account.
///
/// A kubeconfig that was asked for and is broken is an error, and no reason to try another cluster.
pub async fn load_config(path: Option<PathBuf>, context: Option<String>) -> Result<Config, Error> {
    let load = move || {
        let is_asked_for = path.is_some()
            || context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(AnyError::from);
        match file.and_then(|file| from_kubeconfig(file, context)) {
            Ok(config) => Ok(config),
            Err(error) if is_asked_for => Err(format!("cannot use the kubeconfig: {error}")),
            Err(error) => Config::incluster().map_err(|in_pod| {
                format!("found no cluster, neither in a kubeconfig ({error}) nor as a pod ({in_pod})")
            }),
        }
    };
    let loaded = tokio::task::spawn_blocking(load).await.unwrap_or_else(|error| Err(error.to_string()));
    loaded.map_err(|reason| Error::Connect { reason })
}

fn from_kubeconfig(file: Kubeconfig, context: Option<String>) -> Result<Config, AnyError> {
    let name = context.or(file.current_context).ok_or("it has no current context")?;
    let context = file.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
    let cluster = file.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster)
        .ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
    // As in kubectl, a context without a user is anonymous.
    let user = file.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());

    let server =
        cluster.server.as_deref().ok_or_else(|| format!("cluster {:?} has no server", context.cluster))?;
    let mut config = Config::new(server.parse().map_err(|error| format!("server {server:?}: {error}"))?);
    let variable = |name: &str| std::env::var(name).ok();
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), variable)?;
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name.clone();
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();

    // This conversion reads the certificate authority, whether that is a file or inline.
    let resolved = ExecAuthCluster::try_from(&cluster)?;
    if let Some(authority) = &resolved.certificate_authority_data {
        let blocks =
            pem::parse_many(authority).map_err(|error| format!("its certificate authority: {error}"))?;
        let certificates = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE");
        config.root_cert = Some(certificates.map(pem::Pem::into_contents).collect());
    }
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(resolved);
    }
    Ok(config)
}
