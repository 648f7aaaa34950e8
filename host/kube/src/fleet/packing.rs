//! Fitting a state into a ConfigMap.

use std::error::Error;
use std::io::Read;

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use paceline::State;

/// A ConfigMap holds 1 MiB.
const MAX_PACKED_BYTES: usize = 1_000_000;
const MAX_UNPACKED_BYTES: usize = 64 << 20;

pub(super) struct Packed {
    /// Empty if nothing fits.
    pub bytes: Vec<u8>,
    /// What was left out, if anything was.
    pub cut: Option<String>,
}

/// Drops what matters least until the rest fits: first the healthy keys, which run anyway when they are
/// listed, then half of the others at a time.
pub(super) fn pack(state: &State) -> Packed {
    if let Some(bytes) = compress(state) {
        return Packed { bytes, cut: None };
    }
    let mut state = state.clone().without_healthy_keys();
    let unhealthy = state.len();
    for halvings in 1.. {
        if let Some(bytes) = compress(&state) {
            let cut = format!("no healthy key is saved, and {} of the {unhealthy} others are", state.len());
            return Packed { bytes, cut: Some(cut) };
        }
        if state.is_empty() {
            break;
        }
        state.retain(|key| crc32fast::hash(key.as_bytes()).leading_zeros() >= halvings);
    }
    Packed {
        bytes: Vec::new(),
        cut: Some("nothing is saved: its quotas and memos alone are too large".into()),
    }
}

/// Reads the entry of a state ConfigMap.
pub fn unpack(packed: &[u8]) -> Result<State, Box<dyn Error + Send + Sync>> {
    let mut bytes = Vec::new();
    GzDecoder::new(packed).take(MAX_UNPACKED_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_UNPACKED_BYTES {
        return Err(format!("it unpacks to more than {MAX_UNPACKED_BYTES} bytes").into());
    }
    Ok(State::from_bytes(&bytes)?)
}

/// None if it is too large.
fn compress(state: &State) -> Option<Vec<u8>> {
    let bytes = Some(state.to_bytes()).filter(|bytes| bytes.len() <= MAX_UNPACKED_BYTES)?;
    let mut packed = Vec::new();
    let encoder = GzEncoder::new(&bytes[..], Compression::default());
    encoder.take(MAX_PACKED_BYTES as u64 + 1).read_to_end(&mut packed).ok()?;
    (packed.len() <= MAX_PACKED_BYTES).then_some(packed)
}
