//! Turning what was stored back into a payload: decrypt each chunk, join them, decompress, check the batch.

use bytes::Bytes;
use geminga_proto::Compression;
use geminga_proto::internal::compress::{decompress, from_wire};
use geminga_proto::internal::pb;
use geminga_proto::internal::pb::command_ack::ValidationError;

use super::arrival::check_batch;
use super::damage::Damage;
use super::stored::Stored;
use crate::cipher;
use crate::keys::DataKey;

/// The work of unpacking one entry. It owns all that it needs, so that the event loop can run it on another thread.
pub(crate) struct Unpack {
    /// The entry, or its chunks in order.
    pub(crate) pieces: Vec<Stored>,
    /// Data keys, by their wrapped form.
    pub(crate) keys: Vec<(Bytes, DataKey)>,
    pub(crate) max_size: usize,
}

impl Unpack {
    pub(crate) fn size(&self) -> usize {
        let claimed = self.pieces.last().and_then(|piece| piece.metadata().uncompressed_size).unwrap_or(0);
        self.pieces.iter().map(Stored::len).sum::<usize>().max(claimed as usize)
    }

    pub(crate) fn run(self) -> Result<Bytes, Damage> {
        let Some(last) = self.pieces.last() else { return Ok(Bytes::new()) };
        let metadata = last.metadata();
        let joined = if self.pieces.len() == 1 && self.keys.is_empty() { last.payload_bytes() } else { self.join()? };
        if self.pieces.len() > 1
            && let Some(total) = metadata.total_chunk_size
            && total as usize != joined.len()
        {
            let why = format_args!("its chunks hold {} bytes, not the {total} that it claims", joined.len());
            return Err(Damage::corrupt(ValidationError::UncompressedSizeCorruption, why));
        }
        let size = metadata.uncompressed_size.unwrap_or(0) as usize;
        let body = match from_wire(metadata.compression) {
            Some(Compression::None) => joined,
            Some(_) if size > self.max_size => return Err(Damage::too_large(size, self.max_size)),
            // Java's zlib writes nothing at all for an empty payload.
            Some(_) if size == 0 && joined.is_empty() => joined,
            Some(codec) => decompress(codec, &joined, size)
                .map_err(|error| {
                    Damage::corrupt(
                        ValidationError::DecompressionError,
                        format_args!("it does not decompress: {error}"),
                    )
                })?
                .into(),
            None => {
                return Err(Damage::corrupt(
                    ValidationError::DecompressionError,
                    format_args!("codec {} is unknown", metadata.compression),
                ));
            }
        };
        if let Some(count) = metadata.num_messages {
            check_batch(&body, count.max(0) as u32)?;
        }
        Ok(body)
    }

    fn join(&self) -> Result<Bytes, Damage> {
        let mut joined = Vec::with_capacity(self.pieces.iter().map(|piece| piece.payload().len()).sum());
        for piece in &self.pieces {
            if self.keys.is_empty() {
                joined.extend_from_slice(piece.payload());
                continue;
            }
            let metadata = piece.metadata();
            let id = key_id(&metadata.encryption_keys.to_vec());
            let (_, key) = self.keys.iter().find(|(own, _)| *own == id).unwrap_or(&self.keys[0]);
            cipher::open(key, metadata.encryption_param.unwrap_or_default(), piece.payload(), &mut joined)
                .map_err(Damage::undecryptable)?;
        }
        Ok(joined.into())
    }
}

/// Wrapping is randomised, so the wrapped forms name the data key. It takes all of them: anyone can copy a part into a
/// message of their own, and would have their key taken for this one.
pub(crate) fn key_id(wrapped: &[pb::EncryptionKeys]) -> Bytes {
    let mut id = Vec::new();
    for part in wrapped.iter().flat_map(|key| [key.key.as_bytes(), &key.value]) {
        id.extend_from_slice(&part.len().to_le_bytes());
        id.extend_from_slice(part);
    }
    id.into()
}

#[test]
fn a_list_that_only_starts_like_another_names_another_key() {
    let key = |name: &str, value: &'static str| pb::EncryptionKeys {
        key: name.into(),
        value: value.into(),
        metadata: Vec::new(),
    };
    let honest = key_id(&[key("a", "x")]);
    assert!([key_id(&[key("b", "x")]), key_id(&[key("a", "x"), key("a", "y")])].iter().all(|forged| *forged != honest));
}
