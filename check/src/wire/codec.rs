//! Compression, in exactly the forms that the official clients read.

use std::io::Write as _;

use flate2::write::ZlibEncoder;
use flate2::{Decompress, FlushDecompress};

use crate::outcome::{Expecting as _, Outcome, holds, same};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Codec {
    None = 0,
    Lz4 = 1,
    Zlib = 2,
    Zstd = 3,
    Snappy = 4,
}

impl Codec {
    pub(crate) fn from_number(number: u64) -> Outcome<Self> {
        let all = [Self::None, Self::Lz4, Self::Zlib, Self::Zstd, Self::Snappy];
        all.get(number as usize).copied().expecting("a known codec")
    }

    /// As the contract spells it.
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn pack(self, plain: &[u8]) -> Vec<u8> {
        let packed = match self {
            Self::None => Some(plain.to_vec()),
            Self::Lz4 => Some(lz4_flex::block::compress(plain)),
            Self::Zlib => {
                let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(plain).and_then(|()| encoder.finish()).ok()
            }
            Self::Zstd => zstd::bulk::compress(plain, 3).ok(),
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).ok(),
        };
        packed.expect("compressing into memory does not fail")
    }

    pub(crate) fn unpack(self, packed: &[u8], size: usize) -> Outcome<Vec<u8>> {
        holds(size <= 256 << 20, "a believable uncompressed size", size)?;
        let plain = match self {
            Self::None => return Ok(packed.to_vec()),
            Self::Lz4 => lz4_flex::block::decompress(packed, size).expecting("one raw LZ4 block")?,
            Self::Zlib => {
                let mut plain = Vec::with_capacity(size + 1);
                Decompress::new(true)
                    .decompress_vec(packed, &mut plain, FlushDecompress::Sync)
                    .expecting("a zlib stream")?;
                plain
            }
            Self::Zstd => zstd::bulk::decompress(packed, size).expecting("a Zstandard frame")?,
            Self::Snappy => {
                let mut plain = vec![0; size];
                let len = snap::raw::Decoder::new().decompress(packed, &mut plain).expecting("one raw Snappy block")?;
                plain.truncate(len);
                plain
            }
        };
        same("the uncompressed size", plain.len(), size)?;
        Ok(plain)
    }
}
