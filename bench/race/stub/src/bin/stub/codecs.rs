//! The four codecs, by their numbers on the wire.

use std::borrow::Cow;
use std::io::Write;

/// The codec that is a word of a topic's name, or 0.
pub fn named_in(topic: &str) -> u64 {
    let named = |name: &&str| topic.split('-').any(|word| word == *name);
    ["lz4", "zlib", "zstd", "snappy"].iter().position(named).map_or(0, |index| index as u64 + 1)
}

pub fn compress(codec: u64, plain: &[u8]) -> Vec<u8> {
    match codec {
        0 => plain.to_vec(),
        1 => lz4_flex::block::compress(plain),
        2 => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(plain).and_then(|()| encoder.finish()).expect("zlib")
        }
        3 => zstd::bulk::compress(plain, 3).expect("zstd"),
        _ => snap::raw::Encoder::new().compress_vec(plain).expect("snappy"),
    }
}

pub fn decompress(codec: u64, packed: &[u8], size: usize) -> Cow<'_, [u8]> {
    Cow::Owned(match codec {
        0 => return packed.into(),
        1 => lz4_flex::block::decompress(packed, size).expect("lz4"),
        2 => {
            let (mut inflater, mut plain) = (flate2::Decompress::new(true), Vec::with_capacity(size));
            inflater.decompress_vec(packed, &mut plain, flate2::FlushDecompress::Sync).expect("zlib");
            plain
        }
        3 => zstd::bulk::decompress(packed, size).expect("zstd"),
        _ => snap::raw::Decoder::new().decompress_vec(packed).expect("snappy"),
    })
}
