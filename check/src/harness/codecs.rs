//! Each codec, written and read, in the form that the official clients use.

use super::call::Trial;
use super::fetch::reads;
use super::produce::{noise, stores};
use crate::outcome::{Outcome, holds, same};
use crate::runner::cases;
use crate::wire::numbers::meta;
use crate::wire::{Codec, Entry, Record};

cases!(
    /// Writes LZ4 as one raw block.
    fn writes_lz4(trial: &Trial) -> Outcome {
        writes(trial, Codec::Lz4)
    }

    /// Reads LZ4 as one raw block, alone and in a batch.
    fn reads_lz4(trial: &Trial) -> Outcome {
        reads_both(trial, Codec::Lz4)
    }

    /// Writes zlib with its header.
    fn writes_zlib(trial: &Trial) -> Outcome {
        writes(trial, Codec::Zlib)
    }

    /// Reads zlib with its header, alone and in a batch.
    fn reads_zlib(trial: &Trial) -> Outcome {
        reads_both(trial, Codec::Zlib)
    }

    /// Writes Zstandard as one frame.
    fn writes_zstd(trial: &Trial) -> Outcome {
        writes(trial, Codec::Zstd)
    }

    /// Reads Zstandard as one frame, alone and in a batch.
    fn reads_zstd(trial: &Trial) -> Outcome {
        reads_both(trial, Codec::Zstd)
    }

    /// Writes Snappy as one raw block.
    fn writes_snappy(trial: &Trial) -> Outcome {
        writes(trial, Codec::Snappy)
    }

    /// Reads Snappy as one raw block, alone and in a batch.
    fn reads_snappy(trial: &Trial) -> Outcome {
        reads_both(trial, Codec::Snappy)
    }

    /// Reads zlib as Java writes it: flushed, but not finished.
    fn reads_javas_zlib(trial: &Trial) -> Outcome {
        let flushed = b"\x78\x9c\xca\x48\xcd\xc9\xc9\x07\x00\x00\x00\xff\xff".to_vec();
        reads(trial, [Entry { payload: flushed, ..Entry::of("hello").with(meta::COMPRESSION, Codec::Zlib as u32) }])
    }

    /// A message is compressed whole, and then cut into chunks.
    fn writes_compressed_chunks(trial: &Trial) -> Outcome {
        let entries = stores(trial, &[Record::new(noise(3000).value.repeat(10))], "--compression zstd --chunk 1000")?;
        holds((3..10).contains(&entries.len()), "the chunks of about 3,000 compressed bytes", entries.len())
    }

    /// Chunks are joined, and then decompressed.
    fn reads_compressed_chunks(trial: &Trial) -> Outcome {
        reads(trial, Entry::of(noise(3000).value.repeat(10)).packed(Codec::Lz4).chunks(1000, 0))
    }
);

/// Records that compress well, and are too large for a client to leave as they are.
fn wordy() -> Vec<Record> {
    (0..8).map(|number| Record::new(format!("pulse {number}, ").repeat(600))).collect()
}

fn writes(trial: &Trial, codec: Codec) -> Outcome {
    for batching in ["--batch 4", "--batch 0"] {
        let topic = trial.other_topic(&batching[8..]);
        let options = format!("--compression {} {}", codec.name(), trial.if_supported(batching));
        trial.call(format!("produce {topic} -1 receipt - {options}")).input(&wordy()).run()?;
        let mut stored = Vec::new();
        for delivery in trial.entries(&topic)? {
            same("the entry's codec", delivery.entry.codec()?, codec)?;
            stored.extend(delivery.entry.records()?.into_iter().flatten());
        }
        same("the records stored", stored, wordy())?;
    }
    Ok(())
}

fn reads_both(trial: &Trial, codec: Codec) -> Outcome {
    reads(
        trial,
        [Entry::plain(&wordy()[0]), Entry::batch(&wordy()), Entry::plain(&noise(50))].map(|entry| entry.packed(codec)),
    )
}
