//! Bytes to text, in a way that another process can take up in the middle of a character.

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

/// The most bytes in a character of UTF-8 or UTF-16.
const CHARACTER_BYTES: usize = 4;

/// Reads UTF-8, or UTF-16 after a byte order mark.
pub struct Decoder {
    inner: encoding_rs::Decoder,
    /// The bytes since the last whole character.
    pending: Vec<u8>,
    has_decoded: bool,
}

#[derive(Deserialize, Serialize)]
pub struct SavedDecoder {
    /// None while the byte order mark, if any, is still in `pending`.
    encoding: Option<String>,
    pending: Vec<u8>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { inner: UTF_8.new_decoder(), pending: Vec::new(), has_decoded: false }
    }
}

impl Decoder {
    /// No bytes mean the end of the input.
    pub fn decode(&mut self, bytes: &[u8]) -> String {
        let mut text = String::new();
        // The last few bytes go in one by one, which shows where the last whole character ends.
        let (most, last) = bytes.split_at(bytes.len().saturating_sub(CHARACTER_BYTES));
        for part in [most].into_iter().chain(last.chunks(1)) {
            let before = text.len();
            text.reserve(self.inner.max_utf8_buffer_length(part.len()).expect("a buffer is small"));
            let _ = self.inner.decode_to_string(part, &mut text, bytes.is_empty());
            if text.len() > before {
                self.pending.clear();
                self.has_decoded = true;
            } else {
                self.pending.extend_from_slice(part);
            }
        }
        text
    }

    /// Whether a new decoder would read the rest differently.
    pub fn has_state(&self) -> bool {
        !self.pending.is_empty() || self.inner.encoding() != UTF_8
    }

    pub fn save(&self) -> SavedDecoder {
        let encoding = self.has_decoded.then(|| self.inner.encoding().name().into());
        SavedDecoder { encoding, pending: self.pending.clone() }
    }

    pub fn restore(saved: SavedDecoder) -> Self {
        let mut decoder = Self::default();
        if let Some(encoding) = saved.encoding.and_then(|name| Encoding::for_label(name.as_bytes())) {
            decoder.inner = encoding.new_decoder_without_bom_handling();
            decoder.has_decoded = true;
        }
        if !saved.pending.is_empty() {
            decoder.decode(&saved.pending);
        }
        decoder
    }
}
