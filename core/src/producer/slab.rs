//! One buffer for many small messages that go unbatched, so that each needs no allocation of its own.

use bytes::{Bytes, BytesMut};
use geminga_proto::internal::batch::write_member_head;

use crate::Outgoing;

/// It belongs to one partition. Its entries end in order, so at most two buffers are partly in use.
#[derive(Default)]
pub(super) struct Slab {
    room: BytesMut,
    head: Vec<u8>,
}

impl Slab {
    /// Whether a member of `len` bytes behind `waiting` entries should go here. The unused part of the buffers then
    /// stays small beside what those entries are charged.
    #[inline]
    pub(super) fn suits(len: usize, waiting: u64) -> bool {
        len <= SIZE / 16 && waiting >= 32
    }

    /// Gives the message as a member, which is `len` bytes long.
    #[inline(always)]
    pub(super) fn write(&mut self, message: &Outgoing<'_>, sequence_id: u64, len: usize) -> Bytes {
        if self.room.capacity() < len {
            self.room = BytesMut::with_capacity(SIZE);
        }
        let payload = message.payload().unwrap_or_default();
        self.head.clear();
        write_member_head(&message.fields(), sequence_id, payload.len(), &mut self.head);
        self.room.extend_from_slice(&self.head);
        self.room.extend_from_slice(payload);
        self.room.split().freeze()
    }
}

const SIZE: usize = 8 << 10;
