//! The four codecs, in the forms that Pulsar uses: raw LZ4 and Snappy blocks, a zlib stream, a Zstandard frame.

use std::io::{Read as _, Write as _};
use std::ops::RangeInclusive;

use flate2::{Decompress, FlushDecompress, Status};
use zstd::zstd_safe;

use crate::Compression;

/// A payload does not decompress to the size that its metadata states.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CodecError {
    #[error("{input} bytes of {codec} data cannot hold the stated {size} bytes")]
    ImpossibleSize { codec: Compression, input: usize, size: usize },
    #[error("the {codec} data does not hold exactly the stated {size} bytes")]
    WrongSize { codec: Compression, size: usize },
    #[error("the {codec} data is corrupt: {detail}")]
    Corrupt { codec: Compression, detail: String },
}

#[inline]
pub fn to_wire(codec: Compression) -> i32 {
    match codec {
        Compression::None => 0,
        Compression::Lz4 => 1,
        Compression::Zlib => 2,
        Compression::Zstd => 3,
        Compression::Snappy => 4,
    }
}

#[inline]
pub fn from_wire(number: i32) -> Option<Compression> {
    Some(match number {
        0 => Compression::None,
        1 => Compression::Lz4,
        2 => Compression::Zlib,
        3 => Compression::Zstd,
        4 => Compression::Snappy,
        _ => return None,
    })
}

/// The levels of a codec that has any.
pub fn level_range(codec: Compression) -> Option<RangeInclusive<i32>> {
    match codec {
        Compression::Zlib => Some(0..=9),
        Compression::Zstd => Some(-7..=22),
        Compression::None | Compression::Lz4 | Compression::Snappy => None,
    }
}

/// Compresses `input`, at the nearest level that the codec has.
///
/// # Panics
///
/// With Snappy, if `input` is several gigabytes long, which no entry can be.
pub fn compress(codec: Compression, level: Option<i32>, input: &[u8]) -> Vec<u8> {
    let level = level.zip(level_range(codec)).map(|(level, range)| level.clamp(*range.start(), *range.end()));
    let mut output = match codec {
        Compression::None => input.to_vec(),
        Compression::Lz4 => lz4_flex::block::compress(input),
        Compression::Zlib => {
            let level = level.map_or_else(flate2::Compression::default, |level| flate2::Compression::new(level as u32));
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::with_capacity(input.len() / 2 + 16), level);
            encoder.write_all(input).and_then(|()| encoder.finish()).expect("a Vec takes every write")
        }
        Compression::Zstd => zstd::bulk::compress(input, level.unwrap_or(3)).expect("the output fits its bound"),
        Compression::Snappy => snap::raw::Encoder::new().compress_vec(input).expect("an entry is under 2 GiB"),
    };
    output.shrink_to_fit();
    output
}

/// Gives exactly `size` bytes or an error, and allocates no more than `input` could possibly hold.
///
/// That can still be 32,768 times the input, so bound `size` first.
pub fn decompress(codec: Compression, input: &[u8], size: usize) -> Result<Vec<u8>, CodecError> {
    // Java's zlib writes nothing at all for nothing.
    if input.is_empty() && size == 0 {
        return Ok(Vec::new());
    }
    if size > input.len().saturating_mul(best_ratio(codec)) {
        return Err(CodecError::ImpossibleSize { codec, input: input.len(), size });
    }
    let output = match codec {
        Compression::None => Ok(Some(input.to_vec())),
        Compression::Lz4 => lz4(input, size),
        Compression::Zlib => zlib(input, size),
        Compression::Zstd => zstandard(input, size),
        Compression::Snappy if input.starts_with(SNAPPY_STREAM_MAGIC) => framed_snappy(input, size),
        Compression::Snappy => snappy(input, size),
    };
    match output {
        Ok(Some(output)) if output.len() == size => Ok(output),
        Ok(_) => Err(CodecError::WrongSize { codec, size }),
        Err(error) => Err(CodecError::Corrupt { codec, detail: error.to_string() }),
    }
}

/// `None` where the data is seen to have another size before all of it is out.
type Decoded = Result<Option<Vec<u8>>, Box<dyn std::error::Error>>;

/// The most output that one byte of each format can stand for.
fn best_ratio(codec: Compression) -> usize {
    match codec {
        Compression::None => 1,
        // Each further length byte adds 255 to a match.
        Compression::Lz4 => 255,
        // A match of 258 bytes in two bits.
        Compression::Zlib => 1032,
        // A run-length block of 128 KiB in four bytes.
        Compression::Zstd => 32_768,
        // A copy of 64 bytes in three.
        Compression::Snappy => 22,
    }
}

fn lz4(input: &[u8], size: usize) -> Decoded {
    let mut output = vec![0; size];
    let written = lz4_flex::block::decompress_into(input, &mut output)?;
    Ok((written == size).then_some(output))
}

/// Java ends its stream with a sync flush, so a stream that has given `size` bytes and has no more need not be finished.
fn zlib(input: &[u8], size: usize) -> Decoded {
    let mut inflater = Decompress::new(true);
    let mut output = vec![0; size];
    if inflater.decompress(input, &mut output, FlushDecompress::Sync)? != Status::StreamEnd {
        let rest = &input[inflater.total_in() as usize..];
        inflater.decompress(rest, &mut [0], FlushDecompress::Sync)?;
    }
    Ok((inflater.total_out() == size as u64).then_some(output))
}

fn zstandard(input: &[u8], size: usize) -> Decoded {
    if let Ok(Some(stated)) = zstd_safe::get_frame_content_size(input)
        && stated != size as u64
        && zstd_safe::find_frame_compressed_size(input) == Ok(input.len())
    {
        return Ok(None);
    }
    let mut output = Vec::with_capacity(size);
    zstd_safe::decompress(&mut output, input).map_err(zstd_safe::get_error_name)?;
    Ok(Some(output))
}

fn snappy(input: &[u8], size: usize) -> Decoded {
    if snap::raw::decompress_len(input)? != size {
        return Ok(None);
    }
    Ok(Some(snap::raw::Decoder::new().decompress_vec(input)?))
}

/// The `pulsar` crate writes Snappy's stream format. No valid raw block starts as that does.
fn framed_snappy(input: &[u8], size: usize) -> Decoded {
    let mut output = vec![0; size];
    let mut decoder = snap::read::FrameDecoder::new(input);
    decoder.read_exact(&mut output)?;
    Ok((decoder.read(&mut [0])? == 0).then_some(output))
}

const SNAPPY_STREAM_MAGIC: &[u8] = b"\xff\x06\x00\x00sNaPpY";
