//! Policies in OCI registries, in the CNCF Wasm artifact layout: a manifest with one `application/wasm` layer.

mod cache;
mod credentials;
mod error;
mod pull;
#[cfg(feature = "internals")]
mod push;
mod registry;
mod session;

pub(super) use credentials::KnownCredentials;
pub use error::RegistryError;
pub(super) use pull::pull;
#[cfg(feature = "internals")]
pub use push::push;
use sha2::{Digest, Sha256};

const CONFIG_MEDIA_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_MEDIA_TYPE: &str = "application/wasm";

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(is_hash)
}

fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
