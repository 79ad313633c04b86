//! One frame and its parts.

use std::fmt;

use bytes::Bytes;

use crate::internal::entry::BROKER_METADATA_MAGIC;
use crate::wire::prefixed_at;

/// One whole frame, whose lengths fit each other. Its command and entry are not yet decoded.
///
/// It shares memory with the frames that were read with it; see [`retained`](Self::retained).
#[derive(Clone)]
pub struct Frame {
    bytes: Bytes,
    command_end: u32,
    entry_offset: u32,
    retained: usize,
}

impl Frame {
    /// `bytes` is a size field and all that it counts.
    #[inline]
    pub(crate) fn new(bytes: Bytes, retained: usize) -> Result<Self, FrameError> {
        let size = bytes.len();
        if size < COMMAND_OFFSET {
            return Err(FrameError::TooSmall { size });
        }
        let command_end = prefixed_at(&bytes, 4).ok_or(FrameError::CommandOverrun { size })?.end;
        let mut entry_offset = command_end;
        if bytes[command_end..].starts_with(&BROKER_METADATA_MAGIC) {
            entry_offset = prefixed_at(&bytes, command_end + 2).ok_or(FrameError::BrokerMetadataOverrun { size })?.end;
        }
        // The parser lets through no frame whose offsets need more than 32 bits.
        Ok(Self { bytes, command_end: command_end as u32, entry_offset: entry_offset as u32, retained })
    }

    /// The encoded `BaseCommand`.
    #[inline]
    pub fn command(&self) -> &[u8] {
        &self.bytes[COMMAND_OFFSET..self.command_end as usize]
    }

    /// The encoded `BrokerEntryMetadata`, if the broker put any before the entry.
    #[inline]
    pub fn broker_metadata(&self) -> Option<&[u8]> {
        (self.entry_offset > self.command_end).then(|| &self.bytes[self.command_end as usize + 6..self.entry_offset()])
    }

    /// What a broker stores of a SEND or MESSAGE: checksum, metadata and payload. Empty for other commands.
    #[inline]
    pub fn entry(&self) -> &[u8] {
        &self.bytes[self.entry_offset()..]
    }

    /// Where [`entry`](Self::entry) starts in [`as_bytes`](Self::as_bytes).
    #[inline]
    #[doc(hidden)]
    pub fn entry_offset(&self) -> usize {
        self.entry_offset as usize
    }

    /// This frame's share, by length, of the allocation that it keeps alive: at most four times its length.
    ///
    /// The allocation is freed only with the last of the frames that share it, so copy what is kept for long.
    #[inline]
    pub fn retained(&self) -> usize {
        self.retained
    }

    /// The frame as it was on the wire, from its size field on.
    #[inline]
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The frame as it was on the wire, from its size field on.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The bytes may be credentials or private payloads.
        f.debug_struct("Frame")
            .field("command_len", &self.command().len())
            .field("entry_len", &self.entry().len())
            .finish()
    }
}

/// The byte stream is not a series of Pulsar frames. The connection cannot be used further.
///
/// Sizes include the frame's own four-byte size field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// A frame is larger than the limit. A peer that speaks TLS or HTTP looks like this too.
    #[error("a frame of {size} bytes is over the limit of {limit}{}", protocol_hint(*size))]
    TooLarge {
        /// The size that the frame announces.
        size: usize,
        /// The parser's limit.
        limit: usize,
    },
    /// A frame has no room for its command's size.
    #[error("a frame of {size} bytes is too small to hold a command")]
    TooSmall {
        /// The frame's size.
        size: usize,
    },
    /// The command's size runs past the frame's end.
    #[error("the command runs past the end of its frame of {size} bytes")]
    CommandOverrun {
        /// The frame's size.
        size: usize,
    },
    /// The size of the broker's entry metadata runs past the frame's end.
    #[error("the broker's entry metadata runs past the end of its frame of {size} bytes")]
    BrokerMetadataOverrun {
        /// The frame's size.
        size: usize,
    },
}

/// Names the protocol whose first bytes read as this size.
fn protocol_hint(size: usize) -> &'static str {
    match &(size.wrapping_sub(4) as u32).to_be_bytes() {
        b"HTTP" | b"GET " | b"POST" | b"PUT " | b"HEAD" => "; the peer seems to speak HTTP",
        [0x15 | 0x16, 0x03, ..] => "; the peer seems to speak TLS",
        _ => "",
    }
}

const COMMAND_OFFSET: usize = 8;
