//! Turning what was stored back into a payload: decrypt each chunk, join them, decompress, check the batch.

use std::fmt;

use bytes::Bytes;
use geminga_proto::Compression;
use geminga_proto::internal::compress::{decompress, from_wire};
use geminga_proto::internal::pb::command_ack::ValidationError;

use super::data_keys::key_id;
use crate::keys::DataKey;
use crate::net::{Stored, check_batch};
use crate::{Error, ErrorKind, cipher};

pub(crate) struct Unpack {
    /// The entry, or its chunks in order.
    pub(super) pieces: Vec<Stored>,
    /// Data keys, by their wrapped form.
    pub(super) keys: Vec<(Bytes, DataKey)>,
    pub(super) max_size: usize,
}

/// Why an entry cannot be read.
#[derive(Clone)]
pub(crate) struct Damage {
    /// What the broker is told if the entry is discarded.
    pub(super) code: ValidationError,
    pub(super) error: Error,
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
        if let Some(total) =
            metadata.total_chunk_size.filter(|&total| self.pieces.len() > 1 && total as usize != joined.len())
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
        metadata.num_messages.map_or(Ok(()), |count| check_batch(&body, count.max(0) as u32))?;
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

impl Damage {
    pub(crate) fn corrupt(code: ValidationError, why: impl fmt::Display) -> Self {
        Self { code, error: Error::new(ErrorKind::Corrupt, why) }
    }

    pub(super) fn too_large(size: usize, limit: usize) -> Self {
        let error = Error::new(
            ErrorKind::TooLarge,
            format_args!("it claims {size} bytes, and the consumer's limit is {limit}"),
        );
        Self { code: ValidationError::UncompressedSizeCorruption, error }
    }

    pub(super) fn undecryptable(error: Error) -> Self {
        Self { code: ValidationError::DecryptionError, error }
    }
}
