use std::time::Duration;

use oci_client::Reference;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest,
};

use super::cache::Cache;
use super::credentials::KnownCredentials;
use super::registry::{self, block_on, within};
use super::session::{Session, read_up_to};
use super::{CONFIG_MEDIA_TYPE, LAYER_MEDIA_TYPE, RegistryError, digest_of, is_digest};
use crate::model::Printable;
use crate::policy::Policy;

/// Short, since a controller that could start from the cache waits this long on a registry that hangs.
const FOR_MANIFEST: Duration = Duration::from_secs(10);
const FOR_LAYER: Duration = Duration::from_secs(120);
const FOR_HELPER: Duration = Duration::from_secs(10);
/// The OCI distribution specification expects registries to accept this much. A policy's is under a kilobyte.
const MAX_MANIFEST_BYTES: usize = 4 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The bytes of the policy that `text` refers to. A digest is looked up in the cache first, and a tag only
/// while the registry is away. The pull ends early once `is_obsolete` says that nobody wants its result.
pub(in crate::config) fn pull(
    text: &str,
    credentials: &mut KnownCredentials,
    is_obsolete: impl Fn() -> bool + Sync,
) -> Result<Vec<u8>, RegistryError> {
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
    let pulled = block_on(async {
        let obsolete = async {
            while !is_obsolete() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            pulled = download(&reference, credentials, &cache) => Ok(Some(pulled)),
            () = obsolete => Ok(None),
        }
    })?;
    match pulled.ok_or_else(|| RegistryError::away("the pull was given up".into()))? {
        Err(error) if error.is_temporary() => match (cached(), error) {
            (Some(policy), error) => {
                tracing::warn!("{text}: using the cached copy, since {}", Printable(&error.to_string()));
                Ok(policy)
            }
            (None, RegistryError::Away { why, retry_after }) => {
                Err(RegistryError::Away { why: format!("{why}; and no copy is cached"), retry_after })
            }
            (None, error) => Err(error),
        },
        result => result,
    }
}

async fn download(
    reference: &Reference,
    credentials: &mut KnownCredentials,
    cache: &Cache,
) -> Result<Vec<u8>, RegistryError> {
    let mut session = Session::new(reference, credentials.find(reference.registry(), FOR_HELPER).await)?;
    let manifest = within(FOR_MANIFEST, manifest(&mut session, reference)).await?;
    if let Some(pinned) = reference.digest() {
        verify(&manifest, pinned)?;
    }
    let layer = layer_of(&manifest)?;
    let policy = match cache.blob(&layer.digest) {
        Some(policy) => policy,
        None => within(FOR_LAYER, blob(&session, &layer)).await?,
    };
    if let Err(error) = cache.keep(reference, &manifest, &policy) {
        tracing::warn!("cannot cache oci://{reference}: {error}; set PACELINE_CACHE to a writable folder");
    }
    Ok(policy)
}

async fn manifest(session: &mut Session<'_>, reference: &Reference) -> Result<Vec<u8>, RegistryError> {
    // The others only so that an image gets a better answer than "not found".
    let accepted = [
        OCI_IMAGE_MEDIA_TYPE,
        IMAGE_MANIFEST_MEDIA_TYPE,
        OCI_IMAGE_INDEX_MEDIA_TYPE,
        IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    ];
    session.log_in("pull").await?;
    let version = reference.digest().or(reference.tag()).unwrap_or("latest");
    let response = session.get(&format!("manifests/{version}"), &accepted).await?;
    let claimed = response.headers().get("docker-content-digest").cloned();
    let manifest = read_up_to(response, MAX_MANIFEST_BYTES).await?.ok_or_else(|| {
        RegistryError::Unusable(format!(
            "its manifest is larger than the limit of {} MiB",
            MAX_MANIFEST_BYTES >> 20
        ))
    })?;
    if let Some(claimed) =
        claimed.as_ref().and_then(|value| value.to_str().ok()).filter(|text| is_digest(text))
    {
        verify(&manifest, claimed)?;
    }
    Ok(manifest)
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
    // The digest becomes part of a URL.
    if !is_digest(&layer.digest) {
        return Err(no_policy("its layer has no sha256 digest"));
    }
    if !usize::try_from(layer.size).is_ok_and(|size| size <= Policy::MAX_BYTES) {
        let problem = format!("it has {} bytes; the limit is {} MiB", layer.size, Policy::MAX_BYTES >> 20);
        return Err(RegistryError::Unusable(problem));
    }
    Ok(layer)
}

async fn blob(session: &Session<'_>, layer: &OciDescriptor) -> Result<Vec<u8>, RegistryError> {
    // By digest alone: the descriptor may list URLs on other hosts.
    let response = session.get(&format!("blobs/{}", layer.digest), &["*/*"]).await?;
    let too_long = || RegistryError::Mismatch(format!("more than the {} bytes in its manifest", layer.size));
    let bytes = read_up_to(response, layer.size as usize).await?.ok_or_else(too_long)?;
    verify(&bytes, &layer.digest).map(|()| bytes)
}

fn verify(bytes: &[u8], expected: &str) -> Result<(), RegistryError> {
    match digest_of(bytes) {
        digest if digest == expected => Ok(()),
        digest => Err(RegistryError::Mismatch(format!("expected {expected}, got {digest}"))),
    }
}
