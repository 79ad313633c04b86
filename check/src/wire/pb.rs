//! Protobuf messages without a schema: lists of numbered values.

use crate::outcome::{Expecting as _, Outcome};

/// One message. It keeps unknown fields and their order, so a relay can pass it on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pb(Vec<(u32, Value)>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Number(u64),
    Bytes(Vec<u8>),
    Fixed(Vec<u8>),
}

impl Pb {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// A `KeyValue`.
    pub(crate) fn pair(key: &str, value: &str) -> Self {
        Self::new().set(1, key).set(2, value)
    }

    pub(crate) fn set(self, field: u32, value: impl Into<Value>) -> Self {
        self.without(field).and(field, value)
    }

    pub(crate) fn set_some(self, field: u32, value: Option<impl Into<Value>>) -> Self {
        self.all(field, value)
    }

    /// Adds a value to a repeated field.
    pub(crate) fn and(mut self, field: u32, value: impl Into<Value>) -> Self {
        self.0.push((field, value.into()));
        self
    }

    pub(crate) fn all(self, field: u32, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        values.into_iter().fold(self.without(field), |this, value| this.and(field, value))
    }

    pub(crate) fn without(mut self, field: u32) -> Self {
        self.0.retain(|(number, _)| *number != field);
        self
    }

    pub(crate) fn numbers(&self, field: u32) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(move |(number, value)| match value {
            Value::Number(value) if *number == field => Some(*value),
            _ => None,
        })
    }

    pub(crate) fn number(&self, field: u32) -> Option<u64> {
        self.numbers(field).last()
    }

    pub(crate) fn signed(&self, field: u32) -> Option<i64> {
        self.number(field).map(|number| number as i64)
    }

    pub(crate) fn blobs(&self, field: u32) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(move |(number, value)| match value {
            Value::Bytes(bytes) if *number == field => Some(&bytes[..]),
            _ => None,
        })
    }

    pub(crate) fn blob(&self, field: u32) -> Option<&[u8]> {
        self.blobs(field).last()
    }

    pub(crate) fn text(&self, field: u32) -> Option<String> {
        self.blob(field).map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    pub(crate) fn messages(&self, field: u32) -> impl Iterator<Item = Self> {
        self.blobs(field).filter_map(|bytes| Self::decode(bytes).ok())
    }

    pub(crate) fn message(&self, field: u32) -> Option<Self> {
        self.messages(field).last()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (field, value) in &self.0 {
            let (wire_type, number, bytes) = match value {
                Value::Number(number) => (0, Some(*number), &[][..]),
                Value::Bytes(bytes) => (2, Some(bytes.len() as u64), &bytes[..]),
                Value::Fixed(bytes) => (if bytes.len() == 8 { 1 } else { 5 }, None, &bytes[..]),
            };
            for mut varint in [Some(u64::from(*field) << 3 | wire_type), number].into_iter().flatten() {
                while varint > 127 {
                    out.push(varint as u8 | 128);
                    varint >>= 7;
                }
                out.push(varint as u8);
            }
            out.extend(bytes);
        }
        out
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Outcome<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            fields.push(field(&mut bytes).expecting("a well-formed protobuf field")?);
        }
        Ok(Self(fields))
    }
}

fn field(bytes: &mut &[u8]) -> Option<(u32, Value)> {
    let tag = varint(bytes)?;
    let value = match tag & 7 {
        0 => Value::Number(varint(bytes)?),
        1 => Value::Fixed(bytes.split_off(..8)?.to_vec()),
        2 => {
            let len = varint(bytes)?.try_into().ok()?;
            Value::Bytes(bytes.split_off(..len)?.to_vec())
        }
        5 => Value::Fixed(bytes.split_off(..4)?.to_vec()),
        _ => return None,
    };
    Some(((tag >> 3).try_into().ok()?, value))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 128)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 127)))
}

macro_rules! values {
    ($($from:ty => |$value:ident| $make:expr,)*) => {
        $(impl From<$from> for Value {
            fn from($value: $from) -> Self {
                $make
            }
        })*
    };
}

values! {
    u64 => |value| Self::Number(value),
    u32 => |value| Self::Number(value.into()),
    usize => |value| Self::Number(value as u64),
    i64 => |value| Self::Number(value as u64),
    i32 => |value| i64::from(value).into(),
    bool => |value| Self::Number(value.into()),
    Vec<u8> => |value| Self::Bytes(value),
    &[u8] => |value| Self::Bytes(value.into()),
    &str => |value| Self::Bytes(value.into()),
    String => |value| Self::Bytes(value.into()),
    Pb => |value| Self::Bytes(value.encode()),
}
