//! Compression: the forms that other clients write, and sizes that lie.

use std::io::Write as _;

use geminga_proto::Compression::{self, Lz4, Snappy, Zlib, Zstd};
use geminga_proto::internal::compress::{CodecError, compress, decompress, level_range};

use crate::vectors::hex;

const CODECS: [Compression; 4] = [Lz4, Zlib, Zstd, Snappy];

#[test]
fn zlib_is_read_flushed_or_finished_and_written_finished() {
    let finished = hex("789ccb48cdc9c90700062c0215");
    for stream in [&hex("789cca48cdc9c907000000ffff"), &finished] {
        assert_eq!(decompress(Zlib, stream, 5).unwrap(), b"hello");
        assert!(decompress(Zlib, stream, 4).is_err() && decompress(Zlib, stream, 6).is_err());
    }
    assert_eq!(compress(Zlib, None, b"hello"), finished);
    assert_eq!(decompress(Zlib, b"", 0).unwrap(), b"");
    assert!(decompress(Zlib, &hex("789ccb48cdc9c90700062c0216"), 5).is_err(), "the Adler-32 is wrong");
}

#[test]
fn framed_snappy_is_read() {
    let mut encoder = snap::write::FrameEncoder::new(Vec::new());
    encoder.write_all(&[7; 100_000]).unwrap();
    let framed = encoder.into_inner().unwrap();
    assert_eq!(decompress(Snappy, &framed, 100_000).unwrap(), [7; 100_000]);
    assert!(decompress(Snappy, &framed, 99_999).is_err() && decompress(Snappy, &framed, 100_001).is_err());
}

#[test]
fn zstd_without_a_content_size_is_read() {
    let streamed = zstd::stream::encode_all(&[7; 300_000][..], 3).unwrap();
    assert_eq!(zstd::zstd_safe::get_frame_content_size(&streamed).ok(), Some(None));
    assert_eq!(decompress(Zstd, &streamed, 300_000).unwrap(), [7; 300_000]);
    assert!(decompress(Zstd, &streamed, 299_999).is_err());
}

#[test]
fn only_the_exact_size_is_accepted() {
    for codec in CODECS {
        for input in [vec![], vec![1], b"pulse ".repeat(500), vec![0; 2 << 20]] {
            let packed = compress(codec, None, &input);
            assert_eq!(packed.capacity(), packed.len());
            assert!(decompress(codec, &packed, input.len()).unwrap() == input, "{codec}");
            assert!(decompress(codec, &packed, input.len() + 1).is_err(), "{codec}");
            if !input.is_empty() {
                assert!(decompress(codec, &packed, input.len() - 1).is_err(), "{codec}");
                assert!(decompress(codec, &packed[..packed.len() / 3], input.len()).is_err(), "{codec}");
            }
        }
    }
}

#[test]
fn an_impossible_size_is_refused_before_allocating() {
    for codec in CODECS {
        let error = decompress(codec, &compress(codec, None, b"hello"), usize::MAX / 2).unwrap_err();
        assert!(matches!(error, CodecError::ImpossibleSize { .. }), "{error}");
    }
}

#[test]
fn a_higher_level_packs_tighter() {
    let input: Vec<u8> = (0..5000u32).flat_map(|n| format!("{} ", n * n % 977).into_bytes()).collect();
    for codec in [Zlib, Zstd] {
        let lowest = *level_range(codec).unwrap().start();
        assert!(compress(codec, Some(9), &input).len() < compress(codec, Some(lowest), &input).len());
    }
}
