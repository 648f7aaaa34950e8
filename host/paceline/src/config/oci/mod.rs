//! Policies in OCI registries, in the CNCF Wasm artifact layout: a manifest with one `application/wasm` layer.

mod cache;
mod error;
mod pull;
#[cfg(feature = "internals")]
mod push;
mod registry;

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
