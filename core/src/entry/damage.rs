//! Why an entry cannot be read.

use std::fmt;

use geminga_proto::internal::pb::command_ack::ValidationError;

use crate::error::{Error, ErrorKind};

/// The reason in two forms: one for the broker, and one for the application.
#[derive(Clone)]
pub(crate) struct Damage {
    /// What the broker is told if the entry is discarded.
    pub(crate) code: ValidationError,
    pub(crate) error: Error,
}

impl Damage {
    pub(crate) fn corrupt(code: ValidationError, why: impl fmt::Display) -> Self {
        Self { code, error: Error::new(ErrorKind::Corrupt, why) }
    }

    pub(crate) fn too_large(size: usize, limit: usize) -> Self {
        let error = Error::new(
            ErrorKind::TooLarge,
            format_args!("it claims {size} bytes, and the consumer's limit is {limit}"),
        );
        Self { code: ValidationError::UncompressedSizeCorruption, error }
    }

    pub(crate) fn undecryptable(error: Error) -> Self {
        Self { code: ValidationError::DecryptionError, error }
    }
}
