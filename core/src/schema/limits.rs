//! How large and how deep a schema and a value may be. `docs/schemas.md` states the same.
//!
//! Schemas and payloads come from peers, and a small one can ask for a great deal of time, memory or stack. Each limit
//! here turns one such way into an error.

use super::invalid;
use crate::error::Error;

/// A schema's text or descriptors.
pub(super) const DEFINITION_BYTES: usize = 4 << 20;
/// The types of an Avro schema, or the names in Protobuf descriptors.
pub(super) const TYPES: usize = 65_536;
/// The branches of one union.
pub(super) const BRANCHES: usize = 1024;
/// A name or a namespace.
pub(super) const NAME_BYTES: usize = 1024;
/// The size of a `fixed`.
pub(super) const FIXED_BYTES: usize = 1 << 20;
/// Records, arrays and maps within each other.
pub(super) const DEPTH: usize = 128;
/// Types, fields and symbols that one resolution looks at.
pub(super) const RESOLUTION_WORK: usize = 1 << 20;
/// The bytes of defaults that are filled in, and of branches that are tried in vain, for one value.
pub(super) const ENCODING_WORK: usize = 64 << 20;
/// The values and fields that are looked at for branches that do not fit, when one JSON value is checked.
pub(super) const CHECKING_WORK: usize = 1 << 22;
/// The fields and symbols of the branches of a schema's unions, not counting unions that only add `null`.
pub(super) const UNION_WORK: usize = 1 << 22;
/// The digits of one decimal's value, whatever precision its type allows.
pub(super) const DECIMAL_DIGITS: usize = 10_000;
/// What comes from the schema and not the datum, such as a name, counts as one more value for each so many bytes.
pub(super) const BYTES_PER_VALUE: usize = 32;
/// The values of a datum that is read as a tree of JSON values.
pub(super) const TREE_VALUES: usize = 1 << 23;
/// How many more values a record, array or map counts as in such a tree, for the memory that it allocates.
pub(super) const TREE_CONTAINER: usize = 20;
/// The bytes that are kept at each end of a long error.
pub(super) const ERROR_END: usize = 400;

/// How many values an Avro datum of this length may have.
pub(super) fn values_in(bytes: usize) -> usize {
    bytes.saturating_mul(8).saturating_add(65_536)
}

pub(super) fn check_size(definition: &[u8]) -> Result<(), Error> {
    if definition.len() > DEFINITION_BYTES {
        return Err(invalid(format_args!(
            "the schema has {} bytes, and the limit is {DEFINITION_BYTES}",
            definition.len()
        )));
    }
    Ok(())
}

/// A definition as text, without the byte order mark that some editors write.
pub(super) fn definition_text(definition: &[u8]) -> Result<&str, Error> {
    check_size(definition)?;
    str::from_utf8(without_byte_order_mark(definition))
        .map_err(|error| invalid(format_args!("the schema must be saved as UTF-8: {error}")))
}

/// A definition as JSON. Comments are dropped, since Java's Avro parser takes them, and published schemas often start
/// with a licence in one.
pub(super) fn definition_json(definition: &[u8]) -> Result<serde_json::Value, Error> {
    let text = json_comments::CommentSettings::c_style().strip_comments(definition_text(definition)?.as_bytes());
    serde_json::from_reader(std::io::BufReader::new(text))
        .map_err(|error| invalid(format_args!("the schema cannot be read as JSON: {error}")))
}

#[inline]
pub(super) fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
