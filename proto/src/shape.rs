//! The check for required fields, which prost leaves out.

use crate::wire::{DecodeError, Reader, Value};

/// What a message must hold.
pub(crate) struct Shape {
    /// Numbers, all below 64, and full names.
    pub(crate) required: &'static [(u32, &'static str)],
    /// The message-typed fields that have requirements of their own.
    pub(crate) nested: &'static [(u32, &'static Self)],
}

impl Shape {
    pub(crate) fn check(&self, message: &[u8]) -> Result<(), DecodeError> {
        self.check_within(message, MAX_DEPTH)
    }

    fn check_within(&self, message: &[u8], depth: u32) -> Result<(), DecodeError> {
        let depth = depth.checked_sub(1).ok_or(DecodeError::TooDeep)?;
        let mut reader = Reader::new(message);
        let mut seen = 0u64;
        while let Some((number, value)) = reader.field()? {
            seen |= 1u64.checked_shl(number).unwrap_or(0);
            if let Value::Bytes(inner) = value
                && let Some((_, shape)) = self.nested.iter().find(|(nested, _)| *nested == number)
            {
                shape.check_within(inner, depth)?;
            }
        }
        match self.required.iter().find(|(number, _)| seen & (1 << number) == 0) {
            Some((_, name)) => Err(DecodeError::Missing(name)),
            None => Ok(()),
        }
    }
}

/// Real commands nest three deep: a command, a message id, its first chunk.
const MAX_DEPTH: u32 = 8;
