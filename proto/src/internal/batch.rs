//! The members of a batch: each a length, a `SingleMessageMetadata` and a payload.

use std::ops::Range;

use super::metadata::Fields;
pub use crate::wire::DecodeError;
use crate::wire::{Encode, Reader, Sink, prefixed_at, varint_len};

/// Appends one member.
#[inline(always)]
pub fn write_member(fields: &Fields<'_>, sequence_id: u64, payload: &[u8], out: &mut Vec<u8>) {
    let header = Header { fields, sequence_id, payload_len: payload.len() };
    let len = header.len();
    out.reserve(4 + len + payload.len());
    out.extend_from_slice(&(len as u32).to_be_bytes());
    if fields.is_empty() {
        out.uint(3, payload.len() as u64);
        out.uint(8, sequence_id);
    } else {
        header.encode(out);
    }
    out.extend_from_slice(payload);
}

/// How many bytes [`write_member`] appends.
#[inline]
pub fn member_len(fields: &Fields<'_>, sequence_id: u64, payload_len: usize) -> usize {
    4 + Header { fields, sequence_id, payload_len }.len() + payload_len
}

/// Where one member lies in its batch. The next one starts at `payload.end`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberSpan {
    pub metadata: Range<usize>,
    pub payload: Range<usize>,
    pub compacted_out: bool,
}

/// Finds and validates the member that starts at `offset`, so that [`Member::parse`] cannot fail on it.
#[inline(always)]
pub fn next_member(batch: &[u8], offset: usize) -> Result<MemberSpan, DecodeError> {
    let metadata = prefixed_at(batch, offset).ok_or(DecodeError::Truncated)?;
    let header = &batch[metadata.clone()];
    let (size, compacted_out) = match read_bare(header) {
        Some((size, _)) => (size, false),
        None => Member::parse_sized(header).map(|(member, size)| (size, member.compacted_out))?,
    };
    if size > batch.len() - metadata.end {
        return Err(DecodeError::Truncated);
    }
    Ok(MemberSpan { payload: metadata.end..metadata.end + size, metadata, compacted_out })
}

/// A member's own metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Member<'a> {
    pub fields: Fields<'a>,
    pub sequence_id: Option<u64>,
    pub compacted_out: bool,
}

impl<'a> Member<'a> {
    /// Reads the bytes that [`MemberSpan::metadata`] points to.
    #[inline]
    pub fn parse(metadata: &'a [u8]) -> Result<Self, DecodeError> {
        match read_bare(metadata) {
            Some((_, sequence_id)) => Ok(Self { sequence_id: Some(sequence_id), ..Self::default() }),
            None => Self::parse_sized(metadata).map(|(member, _)| member),
        }
    }

    fn parse_sized(metadata: &'a [u8]) -> Result<(Self, usize), DecodeError> {
        let mut this = Self::default();
        let mut size = None;
        let mut reader = Reader::new(metadata);
        loop {
            let from = reader.rest();
            let Some((number, value)) = reader.field()? else { break };
            match number {
                1 => this.fields.properties.read(from, number, value)?,
                2 => this.fields.key = Some(value.text()?),
                3 => size = Some(value.int32()?),
                4 => this.compacted_out = value.flag()?,
                5 => this.fields.event_time = Some(value.uint()?),
                6 => this.fields.key_is_base64 = value.flag()?,
                7 => this.fields.ordering_key = Some(value.bytes()?),
                8 => this.sequence_id = Some(value.uint()?),
                9 => this.fields.null_value = value.flag()?,
                10 => this.fields.null_key = value.flag()?,
                _ => {}
            }
        }
        const SIZE: &str = "SingleMessageMetadata.payload_size";
        let size = size.ok_or(DecodeError::Missing(SIZE))?;
        Ok((this, usize::try_from(size).map_err(|_| DecodeError::Malformed(SIZE))?))
    }
}

/// The size and sequence id of the usual member, which has nothing else.
#[inline(always)]
fn read_bare(metadata: &[u8]) -> Option<(usize, u64)> {
    let mut reader = Reader::new(metadata.strip_prefix(&[3 << 3])?);
    let size = i32::try_from(reader.varint().ok()?).ok()?;
    let mut reader = Reader::new(reader.rest().strip_prefix(&[8 << 3])?);
    let sequence_id = reader.varint().ok()?;
    reader.rest().is_empty().then_some((size as usize, sequence_id))
}

struct Header<'a, 'b> {
    fields: &'a Fields<'b>,
    sequence_id: u64,
    payload_len: usize,
}

impl Header<'_, '_> {
    #[inline(never)]
    fn full_len(&self) -> usize {
        self.wire_len()
    }

    #[inline(always)]
    fn len(&self) -> usize {
        if self.fields.is_empty() {
            2 + varint_len(self.payload_len as u64) + varint_len(self.sequence_id)
        } else {
            self.full_len()
        }
    }
}

impl Encode for Header<'_, '_> {
    fn encode(&self, sink: &mut impl Sink) {
        let fields = self.fields;
        fields.properties.encode(1, sink);
        sink.maybe_bytes(2, fields.key);
        sink.uint(3, self.payload_len as u64);
        sink.maybe_uint(5, fields.event_time);
        sink.maybe_uint(6, fields.base64_flag());
        sink.maybe_bytes(7, fields.ordering_key);
        sink.uint(8, self.sequence_id);
        sink.flag_if_set(9, fields.null_value);
        sink.flag_if_set(10, fields.null_key);
    }
}
