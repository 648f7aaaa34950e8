use std::collections::BTreeMap;
use std::time::Duration;

use oci_client::annotations::{
    ORG_OPENCONTAINERS_IMAGE_DESCRIPTION, ORG_OPENCONTAINERS_IMAGE_TITLE, ORG_OPENCONTAINERS_IMAGE_VERSION,
};
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::json;

use super::credentials::Credentials;
use super::registry::{self, CONNECT_TIMEOUT, USER_AGENT, block_on, is_loopback, within};
use super::session::Session;
use super::{CONFIG_MEDIA_TYPE, LAYER_MEDIA_TYPE, RegistryError, digest_of};
use crate::policy::{Info, Policy};

const PATIENCE: Duration = Duration::from_secs(600);
/// Long enough for somebody to unlock a keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

/// Publishes `policy` under the tag in `text`, and returns the reference that pins it. It blocks.
pub fn push(policy: &Policy, info: &Info, text: &str) -> Result<String, RegistryError> {
    let reference = registry::parse(text)?;
    if reference.digest().is_some() {
        return Err(RegistryError::Unusable("a push takes a tag, and prints the digest".into()));
    }
    let layer = ImageLayer::new(policy.bytes().to_vec(), LAYER_MEDIA_TYPE.into(), None);
    let config = json!({
        // Other tools need the field, and a real time would give each push its own digest.
        "created": jiff::Timestamp::UNIX_EPOCH,
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [policy.digest()],
        "component": { "exports": info.exports, "imports": info.imports },
    });
    let config = Config::new(config.to_string(), CONFIG_MEDIA_TYPE.into(), None);
    let annotations = BTreeMap::from([
        (ORG_OPENCONTAINERS_IMAGE_TITLE.to_owned(), info.name.clone()),
        (ORG_OPENCONTAINERS_IMAGE_VERSION.to_owned(), info.version.clone()),
        (ORG_OPENCONTAINERS_IMAGE_DESCRIPTION.to_owned(), info.description.clone()),
    ]);
    let mut manifest = OciImageManifest::build(std::slice::from_ref(&layer), &config, Some(annotations));
    manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.into());
    // Sent as these very bytes, so that their digest is known without trusting the registry for it.
    let manifest = serde_json::to_vec(&manifest).expect("a manifest is JSON");
    let digest = digest_of(&manifest);

    block_on(within(PATIENCE, async {
        let credentials = Credentials::find(reference.registry(), HELPER_TIMEOUT).await;
        let mut session = Session::new(&reference, credentials)?;
        session.log_in("pull,push").await?;
        let blobs = [layer.data.into(), config.data.into()];
        upload(&session.auth, &reference, blobs, manifest).await.map_err(|error| session.error(error))
    }))?;
    Ok(format!("oci://{reference}@{digest}"))
}

async fn upload(
    auth: &RegistryAuth,
    reference: &Reference,
    blobs: [Vec<u8>; 2],
    manifest: Vec<u8>,
) -> oci_client::errors::Result<()> {
    let client = Client::try_from(client_config(reference.registry()))?;
    client.auth(reference, auth, RegistryOperation::Push).await?;
    for blob in blobs {
        let digest = digest_of(&blob);
        client.push_blob(reference, blob, &digest).await?;
    }
    let media_type = OCI_IMAGE_MEDIA_TYPE.parse().expect("a media type is a header value");
    client.push_manifest_raw(reference, manifest, media_type).await.map(drop)
}

fn client_config(registry: &str) -> ClientConfig {
    let config = ClientConfig {
        protocol: ClientProtocol::Https,
        connect_timeout: Some(CONNECT_TIMEOUT),
        user_agent: USER_AGENT,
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
