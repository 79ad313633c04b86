//! An entry that waits in the receive queue.

use bytes::Bytes;
use geminga_proto::internal::direct::Position;

use crate::entry::{Damage, Shape, Stored};
use crate::ids::CallId;

/// An entry, or a chunked message, that has come whole.
pub(super) struct Queued {
    /// For a chunked message, that of its last chunk.
    pub(super) position: Position,
    pub(super) redelivery_count: u32,
    /// The members of a batch that the broker has as unacknowledged. It is empty for all.
    pub(super) ack_set: Vec<u64>,
    /// For a chunked message, only the metadata of its first chunk.
    pub(super) stored: Stored,
    pub(super) shape: Shape,
    pub(super) chunks: Option<Box<Chunks>>,
    pub(super) content: Content,
    /// Its [`Cost`], in two fields so that the permits fill a gap between the others.
    pub(super) permits: u32,
    pub(super) bytes: usize,
}

impl Queued {
    #[inline]
    pub(super) fn cost(&self) -> Cost {
        Cost { permits: self.permits, bytes: self.bytes }
    }
}

pub(super) struct Chunks {
    pub(super) first: Position,
    /// It is emptied once they are joined.
    pub(super) pieces: Vec<Stored>,
}

/// How far the payload is from being readable. Only the head of the queue is ever unpacked, so that what waits behind
/// it stays as small as it came.
pub(super) enum Content {
    /// It is compressed, encrypted or in chunks.
    Packed,
    /// The event loop is unpacking it, as this job.
    Unpacking(CallId),
    /// With the payload, if that is not what was stored.
    Ready(Option<Bytes>),
    Damaged(Box<Damage>),
}

/// What an entry takes until it is handed over.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cost {
    pub(super) permits: u32,
    pub(super) bytes: usize,
}
