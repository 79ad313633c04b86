//! Any schema's values as JSON values.

use std::any::Any;
use std::time::SystemTime;

use geminga_proto::internal::base64;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::codec::{Draft, Format, Raw};
use super::{KeyValueEncoding, LocalDateTime, Schema, invalid, key_value};
use crate::{Error, SchemaInfo, SchemaKind};

impl<T: Serialize + DeserializeOwned + 'static> Schema<T> {
    /// Reads each message by the schema that it was written with, whatever that is, as a JSON value. `T` is usually
    /// `serde_json::Value`. It cannot write.
    pub fn auto() -> Self {
        through_json(Auto::schema(Order::Big))
    }

    /// As [`auto`](Self::auto), with little-endian integers, as the Go client writes them.
    pub fn auto_le() -> Self {
        through_json(Auto::schema(Order::Little))
    }

    /// Writes and reads JSON values by a schema that is known only at run time, such as a topic's latest.
    pub fn generic(info: &SchemaInfo) -> Result<Self, Error> {
        values(info, Order::Big).map(through_json)
    }

    /// As [`generic`](Self::generic), with little-endian integers.
    pub fn generic_le(info: &SchemaInfo) -> Result<Self, Error> {
        values(info, Order::Little).map(through_json)
    }
}

#[derive(Clone, Copy)]
enum Order {
    Big,
    Little,
}

/// A message without a schema is bytes.
struct Auto(Order, Schema<Value>);

impl Auto {
    fn schema(order: Order) -> Schema<Value> {
        Schema::new(Self(order, or_null(opaque())))
    }
}

impl Format<Value> for Auto {
    fn encode(&self, _: &Value, _: &mut Draft<'_>) -> Result<(), Error> {
        Err(invalid("the schema `auto` cannot write: use `generic` with the topic's schema"))
    }

    fn decode(&self, raw: Raw<'_>) -> Result<Value, Error> {
        self.1.format.decode(raw)
    }

    fn info(&self) -> Option<SchemaInfo> {
        Some(SchemaInfo::new(SchemaKind::AutoConsume, ""))
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<Value>>, Error> {
        values(writer, self.0).map(Some)
    }

    fn needs_writer(&self) -> bool {
        true
    }
}

fn values(info: &SchemaInfo, order: Order) -> Result<Schema<Value>, Error> {
    let schema = match info.kind() {
        SchemaKind::KeyValue => pairs(info, order)?,
        _ => single(info, order)?,
    };
    Ok(Schema::new(Described(info.clone(), schema)))
}

/// A pair is an object with `key` and `value`. Pairs do not nest, so nothing here recurses.
fn pairs(info: &SchemaInfo, order: Order) -> Result<Schema<Value>, Error> {
    let (key, value, encoding) = key_value::parts(info)?;
    let split = |pair: &Value| match pair.as_object() {
        Some(members) if members.keys().all(|name| name == "key" || name == "value") => {
            Ok((pair["key"].clone(), pair["value"].clone()))
        }
        _ => Err(invalid("a key-value pair must be an object with `key` and `value`")),
    };
    let join = |(key, value)| Ok(Value::from_iter([("key", key), ("value", value)]));
    let schema = Schema::key_value(single(&key, order)?, single(&value, order)?, encoding).convert(join, split);
    Ok(if encoding == KeyValueEncoding::Inline { or_null(schema) } else { schema })
}

fn single(info: &SchemaInfo, order: Order) -> Result<Schema<Value>, Error> {
    Ok(or_null(match (info.kind(), order) {
        (SchemaKind::Bytes | SchemaKind::External, _) => opaque(),
        (SchemaKind::String, _) => by_serde(Schema::string_of(info)?),
        (SchemaKind::Json, _) => Schema::json_of(Some(info.clone())),
        (SchemaKind::Avro, _) => Schema::avro_of(info.clone())?,
        (SchemaKind::Bool, _) => by_serde(Schema::boolean()),
        (SchemaKind::Int8, _) => by_serde(Schema::int8()),
        (SchemaKind::Int16, Order::Big) => by_serde(Schema::int16()),
        (SchemaKind::Int16, Order::Little) => by_serde(Schema::int16_le()),
        (SchemaKind::Int32, Order::Big) => by_serde(Schema::int32()),
        (SchemaKind::Int32, Order::Little) => by_serde(Schema::int32_le()),
        (SchemaKind::Int64, Order::Big) => by_serde(Schema::int64()),
        (SchemaKind::Int64, Order::Little) => by_serde(Schema::int64_le()),
        (SchemaKind::Float, _) => floats(Schema::float().convert(|number| Ok(widen(number)), |&number| narrow(number))),
        (SchemaKind::Double, _) => floats(Schema::double()),
        (SchemaKind::Date, _) => moments(Schema::date()),
        (SchemaKind::Time, _) => moments(Schema::time()),
        (SchemaKind::Timestamp, _) => moments(Schema::timestamp()),
        (SchemaKind::Instant, _) => moments(Schema::instant()),
        (SchemaKind::LocalDate, _) => by_serde(Schema::local_date()),
        (SchemaKind::LocalTime, _) => by_serde(Schema::local_time()),
        (SchemaKind::LocalDateTime, _) => by_serde(Schema::local_date_time()),
        #[cfg(feature = "prost-0_14")]
        (SchemaKind::Protobuf | SchemaKind::ProtobufNative, _) => super::protobuf::values(info)?.unwrap_or_else(opaque),
        #[cfg(not(feature = "prost-0_14"))]
        (SchemaKind::Protobuf | SchemaKind::ProtobufNative, _) => {
            return Err(invalid("Protobuf needs the feature `prost-0_14`"));
        }
        (kind, _) => return Err(invalid(format_args!("a schema of the type {kind:?} has no values here"))),
    }))
}

/// Registers the very schema that it was made from, so that the topic gets no new version.
struct Described(SchemaInfo, Schema<Value>);

impl Format<Value> for Described {
    fn encode(&self, value: &Value, draft: &mut Draft<'_>) -> Result<(), Error> {
        self.1.format.encode(value, draft)
    }

    fn decode(&self, raw: Raw<'_>) -> Result<Value, Error> {
        self.1.format.decode(raw)
    }

    fn info(&self) -> Option<SchemaInfo> {
        Some(self.0.clone())
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<Value>>, Error> {
        self.1.format.resolve(writer)
    }

    fn needs_writer(&self) -> bool {
        self.1.format.needs_writer()
    }
}

fn through_json<T: Serialize + DeserializeOwned + 'static>(schema: Schema<Value>) -> Schema<T> {
    match (&schema as &dyn Any).downcast_ref::<Schema<T>>() {
        Some(same) => same.clone(),
        None => schema.convert(
            |value| T::deserialize(value).map_err(invalid),
            |value| serde_json::to_value(value).map_err(invalid),
        ),
    }
}

fn by_serde<T: Serialize + DeserializeOwned + 'static>(schema: Schema<T>) -> Schema<Value> {
    schema.convert(|value| serde_json::to_value(value).map_err(invalid), |value| T::deserialize(value).map_err(invalid))
}

fn or_null(schema: Schema<Value>) -> Schema<Value> {
    let encode = |inner: &Schema<Value>, value: &Value, draft: &mut Draft<'_>| {
        draft.is_null = value.is_null();
        if draft.is_null { Ok(()) } else { inner.format.encode(value, draft) }
    };
    schema.wrap(encode, |inner, raw| raw.payload.map_or(Ok(Value::Null), |_| inner.format.decode(raw)))
}

fn opaque() -> Schema<Value> {
    let parse = |value: &Value| {
        value.as_str().and_then(base64::decode).ok_or_else(|| invalid("bytes must be given as base64 text"))
    };
    Schema::bytes().convert(|bytes| Ok(base64::encode(&bytes).into()), parse)
}

fn floats(schema: Schema<f64>) -> Schema<Value> {
    let parse = |value: &Value| {
        value.as_f64().or_else(|| named(value.as_str()?)).ok_or_else(|| invalid("the value must be a number"))
    };
    schema.convert(|number| Ok(name_of(number).map_or_else(|| json!(number), Value::from)), parse)
}

fn moments(schema: Schema<SystemTime>) -> Schema<Value> {
    let out_of_range = || invalid("the time is out of range");
    let print = move |time| Ok(format!("{}Z", LocalDateTime::from_system_time(time).ok_or_else(out_of_range)?).into());
    schema.convert(print, move |value: &Value| {
        let nanos =
            LocalDateTime::parse_instant(value.as_str().ok_or_else(|| invalid("a time must be given as text"))?)?;
        LocalDateTime::from_nanos(nanos).and_then(LocalDateTime::to_system_time).ok_or_else(out_of_range)
    })
}

/// The double with the same shortest digits, so that 0.1 does not show as 0.10000000149011612.
pub(super) fn widen(number: f32) -> f64 {
    number.to_string().parse().unwrap_or(number.into())
}

fn narrow(number: f64) -> Result<f32, Error> {
    let narrow = Some(number as f32).filter(|narrow| narrow.is_finite() == number.is_finite());
    narrow.ok_or_else(|| invalid(format_args!("{number:e} does not fit a float")))
}

/// JSON has no numbers that are not finite, so they go by Java's names.
#[inline]
pub(super) fn name_of(number: f64) -> Option<&'static str> {
    (!number.is_finite()).then(|| {
        if number.is_nan() {
            "NaN"
        } else if number > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        }
    })
}

pub(super) fn named(name: &str) -> Option<f64> {
    [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].into_iter().find(|&number| name_of(number) == Some(name))
}
