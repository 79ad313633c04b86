//! The choice of codec.

use std::fmt;

/// How an entry's payload is compressed. Every official client reads all of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// The payload travels as it is.
    #[default]
    None,
    /// LZ4: the fastest.
    Lz4,
    /// zlib: small and slow.
    Zlib,
    /// Zstandard: as small as zlib and several times faster.
    Zstd,
    /// Snappy: close to LZ4.
    Snappy,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zlib => "zlib",
            Self::Zstd => "zstd",
            Self::Snappy => "snappy",
        })
    }
}
