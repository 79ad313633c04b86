//! The decompressors. An input is the stated size, in three big-endian bytes, and then the compressed data.

use geminga_proto::Compression;
use geminga_proto::internal::compress::{compress, decompress};

/// Raw LZ4 blocks.
pub fn lz4(input: &[u8]) {
    check(Compression::Lz4, input);
}

/// zlib streams, finished or flushed.
pub fn zlib(input: &[u8]) {
    check(Compression::Zlib, input);
}

/// Zstandard frames.
pub fn zstd(input: &[u8]) {
    check(Compression::Zstd, input);
}

/// Snappy blocks and streams.
pub fn snappy(input: &[u8]) {
    check(Compression::Snappy, input);
}

fn check(codec: Compression, input: &[u8]) {
    let Some((&[a, b, c], data)) = input.split_first_chunk() else { return };
    let size = u32::from_be_bytes([0, a, b, c]) as usize;
    if let Ok(output) = decompress(codec, data, size) {
        assert_eq!(output.len(), size);
        assert!(decompress(codec, &compress(codec, Some(1), &output), size) == Ok(output));
    }
}
