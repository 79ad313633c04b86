//! A key and a value, each with a schema of its own.

use std::collections::BTreeMap;

use super::codec::{Draft, Format, Key, Raw, check_kind, null};
use super::{Schema, invalid, limits};
use crate::{Error, SchemaInfo, SchemaKind};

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
    pub fn key_value(key: Schema<K>, value: Schema<V>, encoding: KeyValueEncoding) -> Self {
        Self::new(Pair { key, value, encoding })
    }
}

struct Pair<K, V> {
    key: Schema<K>,
    value: Schema<V>,
    encoding: KeyValueEncoding,
}

impl<K: 'static, V: 'static> Format<(K, V)> for Pair<K, V> {
    fn encode(&self, (key, value): &(K, V), draft: &mut Draft<'_>) -> Result<(), Error> {
        if self.encoding == KeyValueEncoding::Inline {
            return framed(&self.key, key, draft.payload).and_then(|()| framed(&self.value, value, draft.payload));
        }
        let mut bytes = Vec::new();
        draft.key = Key::Separated((!append(&self.key, key, &mut bytes)?).then_some(bytes));
        append(&self.value, value, draft.payload).map(|is_null| draft.is_null = is_null)
    }

    fn decode(&self, raw: Raw<'_>) -> Result<(K, V), Error> {
        let separated = (self.encoding == KeyValueEncoding::Separated).then(|| raw.key());
        let [key, value] = match &separated {
            Some(key) => [key.as_deref(), raw.payload],
            None => split(raw.payload.ok_or_else(null)?)?,
        };
        let key =
            self.key.format.decode(Raw::part(key)).map_err(|error| invalid(format_args!("in the key: {error}")))?;
        Ok((key, self.value.format.decode(Raw::part(value))?))
    }

    fn info(&self) -> Option<SchemaInfo> {
        let bytes = || SchemaInfo::new(SchemaKind::Bytes, "").with_name("Bytes");
        let parts = [self.key.info().unwrap_or_else(bytes), self.value.info().unwrap_or_else(bytes)];
        if parts.iter().any(|part| part.kind() == SchemaKind::AutoConsume) {
            return Some(SchemaInfo::new(SchemaKind::AutoConsume, ""));
        }
        let data = parts
            .iter()
            .flat_map(|part| (part.data().len() as i32).to_be_bytes().into_iter().chain(part.data().clone()));
        let encoding = if self.encoding == KeyValueEncoding::Inline { "INLINE" } else { "SEPARATED" };
        let whole = SchemaInfo::new(SchemaKind::KeyValue, data.collect::<Vec<_>>()).with_name("KeyValue");
        Some(SIDES.into_iter().zip(&parts).fold(whole.with_property(ENCODING, encoding), |whole, (side, part)| {
            let properties: serde_json::Value = part.properties().iter().cloned().collect();
            whole
                .with_property(format!("{side}.schema.name"), part.name())
                .with_property(format!("{side}.schema.type"), part.kind().name())
                .with_property(format!("{side}.schema.properties"), properties.to_string())
        }))
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<(K, V)>>, Error> {
        if writer.kind() != SchemaKind::KeyValue {
            return check_kind(writer, SchemaKind::KeyValue).map(|()| None);
        }
        let (key, value, encoding) = parts(writer)?;
        Ok(Some(Schema::key_value(self.key.resolve(&key)?, self.value.resolve(&value)?, encoding)))
    }

    fn needs_writer(&self) -> bool {
        self.key.format.needs_writer() || self.value.format.needs_writer()
    }
}

/// The key's schema, the value's, and the encoding.
pub(super) fn parts(whole: &SchemaInfo) -> Result<(SchemaInfo, SchemaInfo, KeyValueEncoding), Error> {
    limits::check_size(whole.data())?;
    let data =
        split(whole.data()).map_err(|error| invalid(format_args!("the key-value schema is malformed: {error}")))?;
    let part = |side: &str, data: Option<&[u8]>| {
        let property = |name| whole.property(&format!("{side}.schema.{name}")).filter(|value| !value.is_empty());
        let name = property("type").unwrap_or("BYTES");
        let kind = SchemaKind::from_name(name)
            .ok_or_else(|| invalid(format_args!("the {side}'s type {name:?} is unknown")))?;
        let properties: Option<BTreeMap<String, Option<String>>> =
            serde_json::from_str(property("properties").unwrap_or("{}")).map_err(|error| {
                invalid(format_args!("the properties of the {side}'s schema are malformed: {error}"))
            })?;
        let properties = properties.into_iter().flatten().filter_map(|(name, value)| Some((name, value?)));
        let info = SchemaInfo::new(kind, whole.data().slice_ref(data.unwrap_or_default()));
        Ok::<_, Error>(info.with_name(property("name").unwrap_or_default()).with_only(properties.collect()))
    };
    let encoding = match whole.property(ENCODING).unwrap_or_default() {
        "" | "INLINE" => KeyValueEncoding::Inline,
        "SEPARATED" => KeyValueEncoding::Separated,
        other => return Err(invalid(format_args!("the key-value encoding {other:?} is unknown"))),
    };
    Ok((part(SIDES[0], data[0])?, part(SIDES[1], data[1])?, encoding))
}

/// Gives whether the part is null.
fn append<T>(schema: &Schema<T>, value: &T, payload: &mut Vec<u8>) -> Result<bool, Error> {
    let mut draft = Draft { payload, is_null: false, key: Key::None };
    schema.format.encode(value, &mut draft)?;
    if matches!(draft.key, Key::Separated(_)) {
        return Err(invalid("a separated key-value pair cannot be a part of another"));
    }
    Ok(draft.is_null)
}

/// Appends a part behind its length, which is -1 for null.
fn framed<T>(schema: &Schema<T>, value: &T, payload: &mut Vec<u8>) -> Result<(), Error> {
    let start = payload.len();
    payload.extend((-1i32).to_be_bytes());
    if !append(schema, value, payload)? {
        let length = i32::try_from(payload.len() - start - 4).map_err(|_| invalid("a key or a value is over 2 GiB"))?;
        payload[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

fn split(mut bytes: &[u8]) -> Result<[Option<&[u8]>; 2], Error> {
    let mut part = || match i32::from_be_bytes(*bytes.split_off(..4)?.first_chunk()?) {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    };
    let parts = part().zip(part()).filter(|_| bytes.is_empty());
    parts.map(Into::into).ok_or_else(|| invalid("the lengths of the key and the value do not add up to the whole"))
}

const SIDES: [&str; 2] = ["key", "value"];
const ENCODING: &str = "kv.encoding.type";
