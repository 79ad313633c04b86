//! Messages as JSON Lines. What is written can be read again, and then makes the same message.

mod read;
mod write;

pub(crate) use self::read::{Content, Line};
pub(crate) use self::write::{Object, schema_version};
