//! Standard padded base64, in which binary keys travel.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};

pub fn encode(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

/// Like Java's decoder, this does not insist on the padding.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT.decode(text).ok()
}
