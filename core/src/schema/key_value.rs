//! A key and a value, each with a schema of its own.
//!
//! Pulsar joins two parts by writing each behind its length, a big-endian `i32` that is -1 for null. An inline payload
//! is the key and the value joined so, and the schema's definition is their two definitions joined so. All else about
//! the two inner schemas is in the properties of the outer one.

use std::collections::BTreeMap;

use super::codec::check_kind;
use super::format::{Draft, Format, Part, Raw, unexpected_null};
use super::{Schema, invalid, limits};
use crate::error::Error;
use crate::schema_info::{SchemaInfo, SchemaKind};

/// Where the key of a key-value pair travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyValueEncoding {
    /// In the payload, before the value.
    Inline,
    /// As the message's key, so that routing, compaction and table views go by it.
    Separated,
}

impl<K: 'static, V: 'static> Schema<(K, V)> {
    /// Pairs of a key and a value. For a part that can be null, give a [`nullable`](Schema::nullable) schema.
    ///
    /// ```
    /// use geminga_core::schema::{KeyValueEncoding, Schema};
    ///
    /// // The stock of each article. With the article as the message's key, compaction keeps its latest count.
    /// let schema = Schema::key_value(Schema::string(), Schema::int32(), KeyValueEncoding::Separated);
    /// let stock = ("tea".to_owned(), 7);
    /// let message = schema.encode(&stock)?;
    /// assert_eq!(message.payload(), Some(&[0u8, 0, 0, 7][..]));
    /// assert_eq!(schema.decode_outgoing(&message)?, stock);
    /// # Ok::<(), geminga_core::Error>(())
    /// ```
    pub fn key_value(key: Schema<K>, value: Schema<V>, encoding: KeyValueEncoding) -> Self {
        Self::new(Pair { key, value, encoding })
    }
}

struct Pair<K, V> {
    key: Schema<K>,
    value: Schema<V>,
    encoding: KeyValueEncoding,
}

impl<K: 'static, V: 'static> Pair<K, V> {
    fn decode_parts(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<(K, V), Error> {
        let key =
            self.key.format.decode(Raw::part(key)).map_err(|error| invalid(format_args!("in the key: {error}")))?;
        Ok((key, self.value.format.decode(Raw::part(value))?))
    }
}

impl<K: 'static, V: 'static> Format<(K, V)> for Pair<K, V> {
    fn encode(&self, (key, value): &(K, V), draft: &mut Draft<'_>) -> Result<(), Error> {
        match self.encoding {
            KeyValueEncoding::Inline => {
                append_with_length(&self.key, key, draft.payload_mut())?;
                append_with_length(&self.value, value, draft.payload_mut())?;
            }
            KeyValueEncoding::Separated => {
                let mut key_bytes = Vec::new();
                let key_part = Draft::append_part(&self.key, key, &mut key_bytes)?;
                draft.separate_key(if key_part == Part::Null { None } else { Some(key_bytes) });
                let value_part = Draft::append_part(&self.value, value, draft.payload_mut())?;
                draft.set_null(value_part == Part::Null);
            }
        }
        Ok(())
    }

    fn decode(&self, raw: Raw<'_>) -> Result<(K, V), Error> {
        match self.encoding {
            KeyValueEncoding::Inline => {
                let [key, value] = split(raw.payload().ok_or_else(unexpected_null)?)?;
                self.decode_parts(key, value)
            }
            KeyValueEncoding::Separated => self.decode_parts(raw.key().as_deref(), raw.payload()),
        }
    }

    fn info(&self) -> Option<SchemaInfo> {
        let bytes = || SchemaInfo::new(SchemaKind::Bytes, "").with_name("Bytes");
        let key = self.key.info().unwrap_or_else(bytes);
        let value = self.value.info().unwrap_or_else(bytes);
        // A part that takes whatever the topic has cannot be described, so the whole pair asks for that.
        if key.kind() == SchemaKind::AutoConsume || value.kind() == SchemaKind::AutoConsume {
            return Some(SchemaInfo::new(SchemaKind::AutoConsume, ""));
        }
        Some(PairInfo { key, value, encoding: self.encoding }.join())
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<(K, V)>>, Error> {
        if writer.kind() != SchemaKind::KeyValue {
            check_kind(writer, SchemaKind::KeyValue)?;
            return Ok(None);
        }
        // It is the writer's encoding that says where a message has its key.
        let PairInfo { key, value, encoding } = PairInfo::of(writer)?;
        Ok(Some(Schema::key_value(self.key.resolve(&key)?, self.value.resolve(&value)?, encoding)))
    }

    fn needs_writer(&self) -> bool {
        self.key.format.needs_writer() || self.value.format.needs_writer()
    }
}

/// A key-value schema as the broker stores it, taken apart.
pub(super) struct PairInfo {
    pub(super) key: SchemaInfo,
    pub(super) value: SchemaInfo,
    pub(super) encoding: KeyValueEncoding,
}

impl PairInfo {
    pub(super) fn of(whole: &SchemaInfo) -> Result<Self, Error> {
        limits::check_size(whole.data())?;
        let [key, value] =
            split(whole.data()).map_err(|error| invalid(format_args!("the key-value schema is malformed: {error}")))?;
        let encoding = match whole.property(ENCODING).unwrap_or_default() {
            "" | "INLINE" => KeyValueEncoding::Inline,
            "SEPARATED" => KeyValueEncoding::Separated,
            other => return Err(invalid(format_args!("the key-value encoding {other:?} is unknown"))),
        };
        // For an empty definition, Java writes the length 0 and C++ writes -1.
        Ok(Self {
            key: inner_info(whole, "key", key.unwrap_or_default())?,
            value: inner_info(whole, "value", value.unwrap_or_default())?,
            encoding,
        })
    }

    fn join(&self) -> SchemaInfo {
        let mut data = Vec::new();
        for part in [&self.key, &self.value] {
            data.extend_from_slice(&(part.data().len() as i32).to_be_bytes());
            data.extend_from_slice(part.data());
        }
        let encoding = match self.encoding {
            KeyValueEncoding::Inline => "INLINE",
            KeyValueEncoding::Separated => "SEPARATED",
        };
        let mut whole =
            SchemaInfo::new(SchemaKind::KeyValue, data).with_name("KeyValue").with_property(ENCODING, encoding);
        for (side, part) in [("key", &self.key), ("value", &self.value)] {
            let properties: serde_json::Value = part.properties().iter().cloned().collect();
            whole = whole
                .with_property(format!("{side}.schema.name"), part.name())
                .with_property(format!("{side}.schema.type"), part.kind().name())
                .with_property(format!("{side}.schema.properties"), properties.to_string());
        }
        whole
    }
}

/// The schema of the `side` that is `key` or `value`. `definition` is a slice of the whole's.
fn inner_info(whole: &SchemaInfo, side: &str, definition: &[u8]) -> Result<SchemaInfo, Error> {
    let property = |name: &str| whole.property(&format!("{side}.schema.{name}")).filter(|value| !value.is_empty());
    let type_name = property("type").unwrap_or("BYTES");
    let Some(kind) = SchemaKind::from_name(type_name) else {
        return Err(invalid(format_args!("the {side}'s type {type_name:?} is unknown")));
    };
    // The inner properties are a JSON object as text. A null, for the object or for a value, counts as absent.
    let given: Option<BTreeMap<String, Option<String>>> = serde_json::from_str(property("properties").unwrap_or("{}"))
        .map_err(|error| invalid(format_args!("the properties of the {side}'s schema are malformed: {error}")))?;
    let properties = given.unwrap_or_default().into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let info = SchemaInfo::new(kind, whole.data().slice_ref(definition));
    Ok(info.with_name(property("name").unwrap_or_default()).with_only(properties))
}

/// Appends a part behind its length, which is known only once the part is written.
fn append_with_length<T>(schema: &Schema<T>, value: &T, payload: &mut Vec<u8>) -> Result<(), Error> {
    let start = payload.len();
    payload.extend(NULL_LENGTH.to_be_bytes());
    if Draft::append_part(schema, value, payload)? == Part::Written {
        let length = i32::try_from(payload.len() - start - 4).map_err(|_| invalid("a key or a value is over 2 GiB"))?;
        payload[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

/// The key's bytes and the value's, with `None` for a null.
fn split(mut bytes: &[u8]) -> Result<[Option<&[u8]>; 2], Error> {
    let key = take_part(&mut bytes)?;
    let value = take_part(&mut bytes)?;
    if !bytes.is_empty() {
        return Err(wrong_lengths());
    }
    Ok([key, value])
}

fn take_part<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
    let (length, rest) = bytes.split_first_chunk::<4>().ok_or_else(wrong_lengths)?;
    *bytes = rest;
    let length = i32::from_be_bytes(*length);
    if length == NULL_LENGTH {
        return Ok(None);
    }
    let length = usize::try_from(length).map_err(|_| wrong_lengths())?;
    let part = bytes.split_off(..length).ok_or_else(wrong_lengths)?;
    Ok(Some(part))
}

fn wrong_lengths() -> Error {
    invalid("the lengths of the key and the value do not add up to the whole")
}

const NULL_LENGTH: i32 = -1;
const ENCODING: &str = "kv.encoding.type";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_part_is_not_an_empty_one() {
        let [key, value] = split(b"\xff\xff\xff\xff\0\0\0\0").unwrap();
        assert_eq!(key, None);
        assert_eq!(value, Some(&b""[..]));
    }

    #[test]
    fn the_lengths_must_add_up() {
        assert!(split(b"\0\0\0\x01k\0\0\0\x01v").is_ok());
        assert!(split(b"\0\0\0\x01k\0\0\0\x02v").is_err());
        assert!(split(b"\0\0\0\x01k\0\0\0\0v").is_err());
        assert!(split(b"\xff\xff\xff\xfe\0\0\0\0").is_err());
    }

    #[test]
    fn the_inner_schemas_come_back_from_the_outer_one() {
        let pair = PairInfo {
            key: SchemaInfo::new(SchemaKind::String, "").with_name("String").with_property("__charset", "UTF-16"),
            value: SchemaInfo::new(SchemaKind::Avro, r#""int""#),
            encoding: KeyValueEncoding::Separated,
        };
        let again = PairInfo::of(&pair.join()).unwrap();
        assert_eq!(again.key, pair.key);
        assert_eq!(again.value, pair.value);
        assert_eq!(again.encoding, pair.encoding);
    }
}
