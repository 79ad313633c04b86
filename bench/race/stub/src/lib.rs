//! The little of the Pulsar wire format that the stub and the floor share.
//! Malformed input panics: in a benchmark that must be loud.

use std::io::{self, IoSlice, Read, Write};

/// `BaseCommand.Type`. For all of these it is also the number of the field holding the command.
pub mod cmd {
    pub const CONNECT: u64 = 2;
    pub const CONNECTED: u64 = 3;
    pub const SUBSCRIBE: u64 = 4;
    pub const PRODUCER: u64 = 5;
    pub const SEND: u64 = 6;
    pub const SEND_RECEIPT: u64 = 7;
    pub const MESSAGE: u64 = 9;
    pub const ACK: u64 = 10;
    pub const FLOW: u64 = 11;
    pub const UNSUBSCRIBE: u64 = 12;
    pub const SUCCESS: u64 = 13;
    pub const ERROR: u64 = 14;
    pub const CLOSE_PRODUCER: u64 = 15;
    pub const CLOSE_CONSUMER: u64 = 16;
    pub const PRODUCER_SUCCESS: u64 = 17;
    pub const PING: u64 = 18;
    pub const PONG: u64 = 19;
    pub const PARTITIONED_METADATA: u64 = 21;
    pub const PARTITIONED_METADATA_RESPONSE: u64 = 22;
    pub const LOOKUP: u64 = 23;
    pub const LOOKUP_RESPONSE: u64 = 24;
    pub const GET_LAST_MESSAGE_ID: u64 = 29;
    pub const GET_LAST_MESSAGE_ID_RESPONSE: u64 = 30;
    pub const ACK_RESPONSE: u64 = 38;
    pub const GET_OR_CREATE_SCHEMA: u64 = 39;
    pub const GET_OR_CREATE_SCHEMA_RESPONSE: u64 = 40;
}

#[inline]
pub fn crc32c(data: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if data.len() < 512 && is_x86_feature_detected!("sse4.2") {
        // SAFETY: SSE 4.2 was just detected.
        return unsafe { crc32c_short(data) };
    }
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, data) as u32
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn crc32c_short(data: &[u8]) -> u32 {
    use std::arch::x86_64::{_mm_crc32_u64, _mm_crc32_u8};
    let (words, tail) = data.as_chunks::<8>();
    let crc = words.iter().fold(u32::MAX as u64, |c, w| _mm_crc32_u64(c, u64::from_le_bytes(*w)));
    !tail.iter().fold(crc as u32, |c, b| _mm_crc32_u8(c, *b))
}

// ---- writing

#[inline(always)]
fn varint(out: &mut Vec<u8>, mut v: u64) {
    while v >= 0x80 {
        out.push(v as u8 | 0x80);
        v >>= 7;
    }
    out.push(v as u8);
}

#[inline(always)]
pub fn int(out: &mut Vec<u8>, field: u64, v: u64) {
    varint(out, field << 3);
    varint(out, v);
}

#[inline(always)]
pub fn bytes(out: &mut Vec<u8>, field: u64, v: &[u8]) {
    varint(out, field << 3 | 2);
    varint(out, v.len() as u64);
    out.extend_from_slice(v);
}

/// A nested protobuf message, written by `body`.
#[inline(always)]
pub fn nested(out: &mut Vec<u8>, field: u64, body: impl FnOnce(&mut Vec<u8>)) {
    varint(out, field << 3 | 2);
    let at = out.len();
    out.push(0);
    body(out);
    let len = out.len() - at - 1;
    if len < 0x80 {
        out[at] = len as u8;
    } else {
        let mut prefix = Vec::new();
        varint(&mut prefix, len as u64);
        out.splice(at..at + 1, prefix);
    }
}

/// What `body` writes, behind its big-endian length plus `extra`.
#[inline(always)]
pub fn sized(out: &mut Vec<u8>, extra: usize, body: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend_from_slice(&[0; 4]);
    body(out);
    let len = (out.len() - at - 4 + extra) as u32;
    out[at..at + 4].copy_from_slice(&len.to_be_bytes());
}

/// The command part of a frame.
#[inline(always)]
pub fn command(out: &mut Vec<u8>, kind: u64, body: impl FnOnce(&mut Vec<u8>)) {
    sized(out, 0, |o| {
        int(o, 1, kind);
        nested(o, kind, body);
    });
}

/// A whole frame that has no payload.
#[inline(always)]
pub fn frame(out: &mut Vec<u8>, kind: u64, body: impl FnOnce(&mut Vec<u8>)) {
    sized(out, 0, |o| command(o, kind, body));
}

/// Magic, checksum, metadata and payload of one entry. The checksum also covers `tail`, which is sent from where it is.
#[inline(always)]
pub fn entry(out: &mut Vec<u8>, metadata: impl FnOnce(&mut Vec<u8>), payload: impl FnOnce(&mut Vec<u8>), tail: &[u8]) {
    out.extend_from_slice(&[0x0e, 0x01, 0, 0, 0, 0]);
    let at = out.len();
    sized(out, 0, metadata);
    payload(out);
    let crc = if tail.is_empty() {
        crc32c(&out[at..])
    } else {
        let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        digest.update(&out[at..]);
        digest.update(tail);
        digest.finalize() as u32
    };
    out[at - 4..at].copy_from_slice(&crc.to_be_bytes());
}

/// The metadata of a plain message, or of a batch of `batch`.
#[inline(always)]
pub fn metadata(out: &mut Vec<u8>, sequence: u64, time_ms: u64, batch: Option<u64>) {
    bytes(out, 1, PRODUCER_NAME);
    int(out, 2, sequence);
    int(out, 3, time_ms);
    if let Some(n) = batch {
        int(out, 11, n);
    }
}

/// One member of a batch.
#[inline(always)]
pub fn member(out: &mut Vec<u8>, payload: &[u8]) {
    sized(out, 0, |o| int(o, 3, payload.len() as u64));
    out.extend_from_slice(std::hint::black_box(payload));
}

/// Writes all of `parts` with as few system calls as it takes.
pub fn write_parts(to: &mut impl Write, mut parts: &mut [IoSlice]) -> io::Result<()> {
    while !parts.is_empty() {
        let n = to.write_vectored(parts)?;
        IoSlice::advance_slices(&mut parts, n);
    }
    Ok(())
}

pub const PRODUCER_NAME: &[u8] = b"standalone-0-1";

// ---- reading

#[inline(always)]
pub fn take_varint(buf: &mut &[u8]) -> u64 {
    let (mut v, mut shift) = (0, 0);
    loop {
        let (b, rest) = buf.split_first().expect("truncated varint");
        *buf = rest;
        v |= u64::from(b & 0x7f) << shift;
        if b & 0x80 == 0 {
            return v;
        }
        shift += 7;
    }
}

#[inline(always)]
fn take<'a>(buf: &mut &'a [u8], n: usize) -> &'a [u8] {
    let (head, rest) = buf.split_at(n);
    *buf = rest;
    head
}

#[inline(always)]
fn be32(buf: &[u8]) -> u32 {
    u32::from_be_bytes(buf[..4].try_into().unwrap())
}

#[inline(always)]
fn take_sized<'a>(buf: &mut &'a [u8]) -> &'a [u8] {
    let n = be32(take(buf, 4));
    take(buf, n as usize)
}

/// Iterates a protobuf message as (field number, value if a varint, bytes if length-delimited).
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = (u64, u64, &'a [u8]);
    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let key = take_varint(&mut self.0);
        let len = match key & 7 {
            0 => return Some((key >> 3, take_varint(&mut self.0), &[])),
            1 => 8,
            2 => take_varint(&mut self.0) as usize,
            5 => 4,
            other => panic!("protobuf wire type {other}"),
        };
        Some((key >> 3, 0, take(&mut self.0, len)))
    }
}

#[inline(always)]
pub fn get_int(msg: &[u8], field: u64) -> Option<u64> {
    Fields(msg).find(|f| f.0 == field).map(|f| f.1)
}

#[inline(always)]
pub fn get_bytes(msg: &[u8], field: u64) -> Option<&[u8]> {
    Fields(msg).find(|f| f.0 == field).map(|f| f.2)
}

pub struct Frame<'a> {
    pub kind: u64,
    pub command: &'a [u8],
    pub rest: &'a [u8],
}

/// The part of a SEND or MESSAGE frame after the command.
pub struct Entry<'a> {
    crc: u32,
    checked: &'a [u8],
    pub metadata: &'a [u8],
    /// As it travels: perhaps compressed, and with a batch's per-message headers.
    pub payload: &'a [u8],
    pub batch: Option<u64>,
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn parse(mut rest: &'a [u8]) -> Self {
        assert_eq!(take(&mut rest, 2), [0x0e, 0x01], "entry without a checksum");
        let crc = be32(take(&mut rest, 4));
        let checked = rest;
        let metadata = take_sized(&mut rest);
        Entry { crc, checked, metadata, payload: rest, batch: get_int(metadata, 11) }
    }

    #[inline(always)]
    pub fn crc_ok(&self) -> bool {
        crc32c(self.checked) == self.crc
    }
}

/// Calls `f` with the header and the payload of each member of an uncompressed batch, or once for a plain message.
#[inline(always)]
pub fn for_each_message(batch: Option<u64>, mut payload: &[u8], mut f: impl FnMut(Option<&[u8]>, &[u8])) {
    let Some(n) = batch else { return f(None, payload) };
    for _ in 0..n {
        let header = take_sized(&mut payload);
        let size = get_int(header, 3).expect("payload_size");
        f(Some(header), take(&mut payload, size as usize));
    }
}

pub struct Reader {
    buf: Vec<u8>,
    start: usize,
    end: usize,
}

impl Default for Reader {
    fn default() -> Self {
        Reader { buf: vec![0; 512 << 10], start: 0, end: 0 }
    }
}

impl Reader {
    /// One blocking read, once `next_frame` has returned `None`. False at end of stream.
    pub fn fill(&mut self, mut from: impl Read) -> io::Result<bool> {
        if self.start > 0 {
            self.buf.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buf.len() {
            let size = be32(&self.buf);
            assert!(size <= (5 << 20) + (10 << 10), "a frame of {size} bytes, over a broker's default limit");
            self.buf.resize(self.end * 2, 0);
        }
        let n = from.read(&mut self.buf[self.end..])?;
        self.end += n;
        Ok(n > 0)
    }

    #[inline(always)]
    pub fn next_frame(&mut self) -> Option<Frame<'_>> {
        let have = &self.buf[self.start..self.end];
        let mut rest = have.get(4..4 + be32(have.get(..4)?) as usize)?;
        self.start += 4 + rest.len();
        let (mut kind, mut command) = (0, &[][..]);
        for (field, v, b) in Fields(take_sized(&mut rest)) {
            match field {
                1 => kind = v,
                _ => command = b,
            }
        }
        Some(Frame { kind, command, rest })
    }
}
