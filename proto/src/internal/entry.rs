//! An entry, as a producer sends it and a broker stores it: checksum, metadata, payload.

use std::ops::Range;

use super::metadata::Metadata;
pub use crate::wire::DecodeError;
use crate::wire::{Sink, length_at, prefixed_at};

/// Where the parts of an entry lie.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryParts {
    pub metadata: Range<usize>,
    pub payload: Range<usize>,
    /// False only if a checksum was there, was computed, and differs.
    pub checksum_ok: bool,
}

/// Finds an entry's parts and verifies its checksum, if it has one.
#[inline]
pub fn split_entry(entry: &[u8]) -> Result<EntryParts, DecodeError> {
    let mut parts = split_entry_unchecked(entry)?;
    if entry.starts_with(&CHECKSUM_MAGIC) {
        parts.checksum_ok = length_at(entry, 2) == Some(crc32c(&entry[CHECKSUM_END..]) as usize);
    }
    Ok(parts)
}

/// Finds an entry's parts without reading its payload.
#[inline]
pub fn split_entry_unchecked(entry: &[u8]) -> Result<EntryParts, DecodeError> {
    let start = if entry.starts_with(&CHECKSUM_MAGIC) { CHECKSUM_END } else { 0 };
    let metadata = prefixed_at(entry, start).ok_or(DecodeError::Truncated)?;
    Ok(EntryParts { payload: metadata.end..entry.len(), metadata, checksum_ok: true })
}

/// Appends a whole entry, of [`ENTRY_OVERHEAD`] bytes more than its metadata and payload.
pub fn write_entry(metadata: &Metadata<'_>, payload: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    let metadata_len = metadata.encoded_len();
    out.reserve(ENTRY_OVERHEAD + metadata_len + payload.len());
    write_unsealed(metadata, metadata_len, out);
    out.extend_from_slice(payload);
    let checksum = crc32c(&out[start + CHECKSUM_END..]);
    out[start + 2..start + CHECKSUM_END].copy_from_slice(&checksum.to_be_bytes());
}

/// Appends all of an entry but its payload, which the caller sends from where it lies.
pub fn write_entry_head(metadata: &Metadata<'_>, payload: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    let metadata_len = metadata.encoded_len();
    out.reserve(ENTRY_OVERHEAD + metadata_len);
    write_unsealed(metadata, metadata_len, out);
    let checksum = crc32c_append(crc32c(&out[start + CHECKSUM_END..]), payload);
    out[start + 2..start + CHECKSUM_END].copy_from_slice(&checksum.to_be_bytes());
}

#[inline]
fn write_unsealed(metadata: &Metadata<'_>, metadata_len: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&[CHECKSUM_MAGIC[0], CHECKSUM_MAGIC[1], 0, 0, 0, 0]);
    out.extend_from_slice(&(metadata_len as u32).to_be_bytes());
    metadata.write(out);
}

/// Appends the section that a broker may put between MESSAGE and its entry: magic, size, `BrokerEntryMetadata`.
pub fn write_broker_metadata(timestamp: Option<u64>, index: Option<u64>, out: &mut Vec<u8>) {
    out.extend_from_slice(&BROKER_METADATA_MAGIC);
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    out.maybe_uint(1, timestamp);
    out.maybe_uint(2, index);
    // Two fields take at most 22 bytes, so only the size's last byte is not zero.
    out[start - 1] = (out.len() - start) as u8;
}

/// The CRC-32C (Castagnoli) of `bytes`.
#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC-32C of the bytes that gave `checksum`, followed by `bytes`.
#[inline]
pub fn crc32c_append(checksum: u32, bytes: &[u8]) -> u32 {
    let mut digest = crc_fast::Digest::new_with_init_state(crc_fast::CrcAlgorithm::Crc32Iscsi, (!checksum).into());
    digest.update(bytes);
    digest.finalize() as u32
}

/// Opens an entry that has a checksum.
pub const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
/// Opens the broker's entry metadata.
pub const BROKER_METADATA_MAGIC: [u8; 2] = [0x0e, 0x02];
/// The magic, the checksum and the metadata's size.
pub const ENTRY_OVERHEAD: usize = CHECKSUM_END + 4;
/// The message size limit of a broker that announces none.
pub const DEFAULT_MAX_MESSAGE_SIZE: usize = 5 * 1024 * 1024;
/// How much larger than the message size limit a frame may be.
pub const FRAME_PADDING: usize = 10 * 1024;

const CHECKSUM_END: usize = 6;

/// The timestamp and the index in a broker's entry metadata. Malformed metadata has neither.
pub fn read_broker_metadata(bytes: &[u8]) -> (Option<u64>, Option<u64>) {
    let parsed = <super::pb::BrokerEntryMetadata as prost::Message>::decode(bytes).unwrap_or_default();
    (parsed.broker_timestamp, parsed.index)
}
