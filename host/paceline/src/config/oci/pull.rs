use std::time::Duration;

use futures_util::TryStreamExt;
use oci_client::errors::DigestError;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest,
};
use oci_client::{Reference, RegistryOperation};

use super::cache::Cache;
use super::error::root_cause;
use super::registry::{self, Registry, block_on, within};
use super::{CONFIG_MEDIA_TYPE, LAYER_MEDIA_TYPE, RegistryError, digest_of};
use crate::model::Printable;
use crate::policy::Policy;

/// Short, since a controller that could start from the cache waits this long on a registry that hangs.
const FOR_MANIFEST: Duration = Duration::from_secs(10);
const FOR_LAYER: Duration = Duration::from_secs(120);

/// The bytes of the policy that `text` refers to. A digest is looked up in the cache first, and a tag only
/// while the registry is away.
pub(in crate::config) fn pull(text: &str) -> Result<Vec<u8>, RegistryError> {
    let reference = registry::parse(text)?;
    let cache = Cache::open();
    let cached = || {
        let manifest =
            reference.digest().map_or_else(|| cache.tagged(&reference), |digest| cache.blob(digest))?;
        cache.blob(&layer_of(&manifest).ok()?.digest)
    };
    if let Some(policy) = reference.digest().and_then(|_| cached()) {
        return Ok(policy);
    }
    match block_on(download(&reference, &cache)) {
        Err(RegistryError::Away(why)) => {
            let policy =
                cached().ok_or_else(|| RegistryError::Away(format!("{why}; and no copy is cached")))?;
            tracing::warn!("{text}: using the cached copy, since the registry is away: {}", Printable(&why));
            Ok(policy)
        }
        result => result,
    }
}

async fn download(reference: &Reference, cache: &Cache) -> Result<Vec<u8>, RegistryError> {
    let registry = Registry::of(reference)?;
    let manifest = within(FOR_MANIFEST, manifest(&registry, reference)).await?;
    if let Some(pinned) = reference.digest() {
        verify(&manifest, pinned)?;
    }
    let layer = layer_of(&manifest)?;
    let policy = match cache.blob(&layer.digest) {
        Some(policy) => policy,
        None => within(FOR_LAYER, blob(&registry, reference, &layer)).await?,
    };
    if let Err(error) = cache.keep(reference, &manifest, &policy) {
        tracing::warn!("cannot cache oci://{reference}: {error}; set PACELINE_CACHE to a writable folder");
    }
    Ok(policy)
}

async fn manifest(registry: &Registry, reference: &Reference) -> Result<Vec<u8>, RegistryError> {
    // The others only so that an image gets a better answer than "not found".
    let accepted = [
        OCI_IMAGE_MEDIA_TYPE,
        IMAGE_MANIFEST_MEDIA_TYPE,
        OCI_IMAGE_INDEX_MEDIA_TYPE,
        IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    ];
    let Registry { client, auth, .. } = registry;
    // Left to the pull, a token server that is away would look like a refusal.
    client.auth(reference, auth, RegistryOperation::Pull).await.map_err(|error| registry.error(error))?;
    let pulled = client.pull_manifest_raw(reference, auth, &accepted).await;
    Ok(pulled.map_err(|error| registry.error(error))?.0.into())
}

fn layer_of(manifest: &[u8]) -> Result<OciDescriptor, RegistryError> {
    let no_policy = |what: &str| {
        RegistryError::Unusable(format!(
            "it is no Wasm artifact ({what}); publish a policy with `paceline push`"
        ))
    };
    let manifest: OciImageManifest =
        serde_json::from_slice(manifest).map_err(|_| no_policy("it has no manifest of a single image"))?;
    if manifest.config.media_type != CONFIG_MEDIA_TYPE {
        return Err(no_policy(&format!("its config is {}", manifest.config.media_type)));
    }
    let mut layers = manifest.layers.into_iter().filter(|layer| layer.media_type == LAYER_MEDIA_TYPE);
    let (Some(layer), None) = (layers.next(), layers.next()) else {
        return Err(no_policy(&format!("it does not have exactly one {LAYER_MEDIA_TYPE} layer")));
    };
    if !usize::try_from(layer.size).is_ok_and(|size| size <= Policy::MAX_BYTES) {
        let problem = format!("it has {} bytes; the limit is {} MiB", layer.size, Policy::MAX_BYTES >> 20);
        return Err(RegistryError::Unusable(problem));
    }
    Ok(layer)
}

async fn blob(
    registry: &Registry,
    reference: &Reference,
    layer: &OciDescriptor,
) -> Result<Vec<u8>, RegistryError> {
    // By digest alone: the descriptor may list URLs on other hosts, which the client would follow.
    let pulled = registry.client.pull_blob_stream(reference, layer.digest.as_str()).await;
    let mut stream = pulled.map_err(|error| registry.error(error))?;
    let broken =
        |error: std::io::Error| match error.get_ref().and_then(|inner| inner.downcast_ref::<DigestError>()) {
            Some(mismatch) => RegistryError::Mismatch(mismatch.to_string()),
            None => RegistryError::Away(root_cause(&error)),
        };
    let mut bytes = Vec::new();
    while let Some(piece) = stream.try_next().await.map_err(broken)? {
        bytes.extend_from_slice(&piece);
        if bytes.len() as i64 > layer.size {
            return Err(RegistryError::Mismatch(format!(
                "more than the {} bytes in its manifest",
                layer.size
            )));
        }
    }
    verify(&bytes, &layer.digest).map(|()| bytes)
}

fn verify(bytes: &[u8], expected: &str) -> Result<(), RegistryError> {
    match digest_of(bytes) {
        digest if digest == expected => Ok(()),
        digest => Err(RegistryError::Mismatch(format!("expected {expected}, got {digest}"))),
    }
}
