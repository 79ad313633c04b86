//! What is behind every schema: a [`Format`], which writes a value into a [`Draft`] and reads one from a [`Raw`].
//!
//! A value is more than a payload. It can be null, which is a flag in a message's metadata, and it can supply or
//! contain the message's key. The public `Codec` sees none of that, which keeps it simple to implement.

use std::borrow::Cow;

use geminga_proto::internal::base64;

use super::{Schema, invalid};
use crate::entry::{Message, Outgoing};
use crate::error::Error;
use crate::schema_info::SchemaInfo;

/// Its methods mean what those of [`Codec`](super::Codec) do.
pub(super) trait Format<T>: Send + Sync {
    fn encode(&self, value: &T, draft: &mut Draft<'_>) -> Result<(), Error>;
    fn decode(&self, raw: Raw<'_>) -> Result<T, Error>;
    fn info(&self) -> Option<SchemaInfo>;
    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<T>>, Error>;
    fn needs_writer(&self) -> bool;
}

/// A value as it is being written.
pub struct Draft<'a> {
    payload: &'a mut Vec<u8>,
    is_null: bool,
    key: DraftKey,
}

impl<'a> Draft<'a> {
    /// An empty one, in this buffer.
    #[inline]
    pub fn new(payload: &'a mut Vec<u8>) -> Self {
        payload.clear();
        Self { payload, is_null: false, key: DraftKey::None }
    }

    /// Encodes the value.
    #[inline]
    pub fn write<T>(&mut self, schema: &Schema<T>, value: &T) -> Result<(), Error> {
        schema.format.encode(value, self)
    }

    /// Appends the key or the value of a pair to `payload`. A key that the part supplies is dropped: only the whole
    /// pair has a message.
    pub(super) fn append_part<T>(schema: &Schema<T>, value: &T, payload: &'a mut Vec<u8>) -> Result<Part, Error> {
        let mut draft = Self { payload, is_null: false, key: DraftKey::None };
        draft.write(schema, value)?;
        if matches!(draft.key, DraftKey::Separated(_)) {
            return Err(invalid("a separated key-value pair cannot be a part of another"));
        }
        Ok(if draft.is_null { Part::Null } else { Part::Written })
    }

    /// The buffer to append to.
    #[inline]
    pub(super) fn payload_mut(&mut self) -> &mut Vec<u8> {
        self.payload
    }

    #[inline]
    pub(super) fn set_null(&mut self, is_null: bool) {
        self.is_null = is_null;
    }

    /// Gives the message this key, unless its sender gives it one.
    #[inline]
    pub(super) fn supply_key(&mut self, key: String) {
        self.key = DraftKey::Supplied(key);
    }

    /// Makes a part of the value the message's key, which is null for `None`. The sender may then give no other.
    #[inline]
    pub(super) fn separate_key(&mut self, key: Option<Vec<u8>>) {
        self.key = DraftKey::Separated(key);
    }

    /// Puts the value into a message that has the sender's metadata.
    #[inline]
    pub(super) fn fill(self, message: Outgoing<'a>) -> Result<Outgoing<'a>, Error> {
        let value = if self.is_null { Outgoing::null() } else { Outgoing::new(&self.payload[..]) };
        let message = message.with_payload(value);
        let sender_gave_key = message.key.is_some();
        match self.key {
            DraftKey::None => Ok(message),
            DraftKey::Supplied(_) if sender_gave_key => Ok(message),
            DraftKey::Supplied(key) => Ok(message.key(key)),
            DraftKey::Separated(_) if sender_gave_key => {
                Err(invalid("a separated key-value pair is the only source of its key"))
            }
            DraftKey::Separated(Some(key)) => Ok(message.binary_key(key)),
            DraftKey::Separated(None) => Ok(message.null_key()),
        }
    }
}

/// The message of a value that is sent without metadata. An `Outgoing` is large, so this makes one where it is needed,
/// and nothing is moved.
#[doc(hidden)]
impl<'a> From<&'a Draft<'_>> for Outgoing<'a> {
    #[inline(always)]
    fn from(draft: &'a Draft<'_>) -> Self {
        let without_key = || if draft.is_null { Self::null() } else { Self::new(&draft.payload[..]) };
        match &draft.key {
            DraftKey::None if !draft.is_null => Self::new(&draft.payload[..]),
            DraftKey::None => Self::null(),
            DraftKey::Supplied(key) => without_key().key(key),
            DraftKey::Separated(Some(key)) => without_key().binary_key(key),
            DraftKey::Separated(None) => without_key().null_key(),
        }
    }
}

enum DraftKey {
    None,
    /// One that the sender can override.
    Supplied(String),
    /// A part of the value, which can be null.
    Separated(Option<Vec<u8>>),
}

/// How a part of a pair came out. No bytes alone would not tell: an empty string has none either.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Written,
    Null,
}

/// A value as it travels.
#[derive(Clone, Copy)]
pub(super) struct Raw<'a> {
    payload: Option<&'a [u8]>,
    key: KeySource<'a>,
}

impl<'a> Raw<'a> {
    #[inline]
    pub(super) fn received(message: &'a Message) -> Self {
        let bytes = message.payload();
        // Only an empty payload can be a null, so most messages need no look at their metadata.
        let payload = if bytes.is_empty() && message.is_null() { None } else { Some(bytes) };
        Self { payload, key: KeySource::Received(message) }
    }

    pub(super) fn outgoing(message: &'a Outgoing<'a>) -> Self {
        Self { payload: message.payload(), key: KeySource::Outgoing(message) }
    }

    /// The key or the value of a pair, which has no key of its own.
    pub(super) fn part(payload: Option<&'a [u8]>) -> Self {
        Self { payload, key: KeySource::None }
    }

    /// `None` if the value is null.
    #[inline]
    pub(super) fn payload(self) -> Option<&'a [u8]> {
        self.payload
    }

    #[inline]
    pub(super) fn is_null(self) -> bool {
        self.payload.is_none()
    }

    /// The bytes of the message's key, or `None` if it has none or a null one.
    pub(super) fn key(self) -> Option<Cow<'a, [u8]>> {
        match self.key {
            KeySource::None => None,
            KeySource::Received(message) if message.has_null_key() => None,
            KeySource::Received(message) => message.key_bytes(),
            KeySource::Outgoing(message) if message.has_binary_key() => {
                base64::decode(message.get_key()?).map(Cow::Owned)
            }
            KeySource::Outgoing(message) => message.get_key().map(|key| key.as_bytes().into()),
        }
    }
}

/// Few formats need the key, so it is not parsed in advance.
#[derive(Clone, Copy)]
enum KeySource<'a> {
    None,
    Received(&'a Message),
    Outgoing(&'a Outgoing<'a>),
}

pub(super) fn unexpected_null() -> Error {
    invalid("the value is null, which only a nullable schema reads")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::KeyValueEncoding;

    #[test]
    fn the_senders_key_goes_before_one_that_the_value_supplies() {
        let schema = Schema::string().keyed(|text| text.to_uppercase());
        let value = "a".to_owned();
        assert_eq!(schema.encode(&value).unwrap().get_key(), Some("A"));
        let mut buffer = Vec::new();
        let message = schema.encode_into(&value, Outgoing::default().key("mine"), &mut buffer).unwrap();
        assert_eq!(message.get_key(), Some("mine"));
    }

    #[test]
    fn a_separated_pair_takes_no_other_key() {
        let schema = Schema::key_value(Schema::int8(), Schema::int8(), KeyValueEncoding::Separated);
        assert!(schema.encode_into(&(1, 2), Outgoing::default(), &mut Vec::new()).is_ok());
        assert!(schema.encode_into(&(1, 2), Outgoing::default().key("mine"), &mut Vec::new()).is_err());
    }
}
