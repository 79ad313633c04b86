//! A schema as the broker stores it.
//!
//! The client passes one on without looking into its definition, so this needs no cargo feature. Writing and reading
//! values by it is the job of the module `schema`.

use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::internal::pb;

use crate::properties::{from_pairs, set_pair, to_pairs};

/// A schema as the broker stores it: a type, a definition and properties. Cloning is cheap.
///
/// ```
/// use geminga_core::{ProducerOptions, SchemaInfo, SchemaKind};
///
/// // Register a schema for payloads that the program encodes by itself.
/// let definition = r#"{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}"#;
/// let info = SchemaInfo::new(SchemaKind::Avro, definition).with_property("owner", "billing");
/// assert_eq!(info.kind().name(), "AVRO");
/// assert_eq!(info.property("owner"), Some("billing"));
///
/// let options = ProducerOptions::new("orders").schema(info);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaInfo(Arc<Inner>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Inner {
    kind: SchemaKind,
    name: String,
    data: Bytes,
    properties: Vec<(String, String)>,
}

impl SchemaInfo {
    /// A schema with this definition, which is empty for the primitive types.
    pub fn new(kind: SchemaKind, data: impl Into<Bytes>) -> Self {
        Self(Arc::new(Inner { kind, name: String::new(), data: data.into(), properties: Vec::new() }))
    }

    /// Sets the name, which plays no part in compatibility.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).name = name.into();
        self
    }

    /// Sets a property.
    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        set_pair(&mut Arc::make_mut(&mut self.0).properties, name.into(), value.into());
        self
    }

    /// The type.
    pub fn kind(&self) -> SchemaKind {
        self.0.kind
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The definition.
    pub fn data(&self) -> &Bytes {
        &self.0.data
    }

    /// The properties.
    pub fn properties(&self) -> &[(String, String)] {
        &self.0.properties
    }

    /// One property's value.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.0.properties.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Replaces all properties, whose names must differ.
    #[cfg(feature = "schema")]
    pub(crate) fn with_only(mut self, properties: Vec<(String, String)>) -> Self {
        Arc::make_mut(&mut self.0).properties = properties;
        self
    }

    pub(crate) fn to_wire(&self) -> pb::Schema {
        pb::Schema {
            name: self.0.name.clone(),
            schema_data: self.0.data.clone(),
            r#type: self.0.kind.to_wire(),
            properties: to_pairs(&self.0.properties),
        }
    }

    pub(crate) fn from_wire(schema: pb::Schema) -> Self {
        // A broker closes the socket on a repeated name, and this schema may be sent on to a dead-letter topic.
        let mut seen = rustc_hash::FxHashSet::default();
        let mut properties = from_pairs(&schema.properties);
        properties.retain(|(name, _)| seen.insert(name.clone()));
        let kind = SchemaKind::from_wire(schema.r#type);
        Self(Arc::new(Inner { kind, name: schema.name, data: schema.schema_data, properties }))
    }
}

/// Writes [`SchemaKind`] and its conversions from one table. A row has the number on the wire, the variant, the Java
/// client's name for the type, and the documentation.
macro_rules! kinds {
    ($($number:literal $variant:ident $name:literal $doc:literal,)*) => {
        /// Pulsar's schema types.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum SchemaKind {
            $(#[doc = $doc] $variant,)*
            /// A type that is newer than this client, by its number on the wire. A later version may name it.
            Other(i32),
        }

        impl SchemaKind {
            /// The name in Pulsar's admin routes and key-value properties, such as `PROTOBUF_NATIVE`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(_) => "UNKNOWN",
                }
            }

            /// The type with that [name](Self::name).
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    "NONE" => Some(Self::Bytes),
                    _ => None,
                }
            }

            fn to_wire(self) -> i32 {
                match self {
                    $(Self::$variant => $number,)*
                    Self::Other(number) => number,
                }
            }

            fn from_wire(number: i32) -> Self {
                match number {
                    $($number => Self::$variant,)*
                    _ => Self::Other(number),
                }
            }
        }
    };
}

kinds! {
    0 Bytes "BYTES" "Raw bytes.",
    1 String "STRING" "Text.",
    2 Json "JSON" "Plain JSON, described by an Avro schema.",
    3 Protobuf "PROTOBUF" "Protocol Buffers, described by an Avro schema.",
    4 Avro "AVRO" "One binary Avro datum.",
    5 Bool "BOOLEAN" "One byte, 0 or 1.",
    6 Int8 "INT8" "An 8-bit integer.",
    7 Int16 "INT16" "A 16-bit integer.",
    8 Int32 "INT32" "A 32-bit integer.",
    9 Int64 "INT64" "A 64-bit integer.",
    10 Float "FLOAT" "A 32-bit float.",
    11 Double "DOUBLE" "A 64-bit float.",
    12 Date "DATE" "Milliseconds since 1970, as Java's `Date`.",
    13 Time "TIME" "Milliseconds since 1970, as Java's `Time`.",
    14 Timestamp "TIMESTAMP" "Milliseconds since 1970, as Java's `Timestamp`.",
    15 KeyValue "KEY_VALUE" "A key and a value, each with its own schema.",
    16 Instant "INSTANT" "Seconds since 1970, and nanoseconds.",
    17 LocalDate "LOCAL_DATE" "Days since 1970.",
    18 LocalTime "LOCAL_TIME" "Nanoseconds of the day.",
    19 LocalDateTime "LOCAL_DATE_TIME" "Days since 1970, and nanoseconds of the day.",
    20 ProtobufNative "PROTOBUF_NATIVE" "Protocol Buffers, described by their own descriptors.",
    21 AutoConsume "AUTO_CONSUME" "Whatever the topic has. Only a consumer can ask for it.",
    22 External "EXTERNAL" "Managed by a registry outside Pulsar.",
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_on_the_wire_is_kept() {
        for number in -1..30 {
            assert_eq!(SchemaKind::from_wire(number).to_wire(), number);
        }
    }

    #[test]
    fn the_first_of_two_properties_with_one_name_is_kept() {
        let mut wire = SchemaInfo::new(SchemaKind::String, "").to_wire();
        wire.properties = to_pairs(&[("a".to_owned(), "1".to_owned()), ("a".to_owned(), "2".to_owned())]);
        let info = SchemaInfo::from_wire(wire);
        assert_eq!(info.properties().len(), 1);
        assert_eq!(info.property("a"), Some("1"));
    }
}
