//! Tokens that name a member to the pool that issued them, and say nothing to anyone else.

use std::hash::{BuildHasher, RandomState};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use smol_str::SmolStr;

/// Fewer bytes than this could be guessed from a token and a likely address.
pub(super) const MIN_SECRET_BYTES: usize = 16;
const TOKEN_BYTES: usize = 16;

#[derive(Clone)]
pub(super) struct Signer(Hmac<Sha256>);

impl Signer {
    /// Pools with the same name and secret issue the same tokens.
    pub fn new(pool: &str, secret: &[u8]) -> Self {
        let keyed = Hmac::new_from_slice(secret).expect("HMAC takes a key of any length");
        Self(keyed.chain_update((pool.len() as u64).to_le_bytes()).chain_update(pool))
    }

    pub fn with_random_secret(pool: &str) -> Self {
        // The standard library seeds these from the operating system's secure generator.
        let random = RandomState::new();
        Self::new(pool, [0u8, 1, 2, 3].map(|part| random.hash_one(part).to_le_bytes()).as_flattened())
    }

    pub fn token(&self, member: &str) -> SmolStr {
        let tag = self.0.clone().chain_update(member).finalize().into_bytes();
        URL_SAFE_NO_PAD.encode(&tag[..TOKEN_BYTES]).into()
    }
}
