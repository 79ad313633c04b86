//! The schema registry. Like Apache Pulsar's by default, it wants each version and the one before to read each other.

use bytes::Bytes;
use geminga_proto::internal::pb;
use geminga_proto::internal::pb::schema::Type;
use geminga_proto::{ErrorCode, TopicName};
use serde_json::Value;

use super::commands::Request;
use super::producers::unique_keys;
use super::records::SchemaVersion;
use super::{Engine, Refusal, avro, refuse};
use crate::Error;
use crate::policy::Action;
use crate::store::{Key, LogId};

impl Engine {
    /// Returns the version of `schema` on a topic, adding it if it is new and compatible.
    pub(super) fn register_schema(&mut self, topic: &TopicName, schema: pb::Schema) -> Result<Bytes, Refusal> {
        if matches!(schema.r#type(), Type::None | Type::AutoConsume)
            && !self.schemas.contains_key(topic.base().as_str())
        {
            return Ok(Bytes::new());
        }
        self.add_schema(topic, schema)
            .map(version_bytes)
            .or_else(|reason| refuse(ErrorCode::IncompatibleSchema, reason))
    }

    fn add_schema(&mut self, topic: &TopicName, schema: pb::Schema) -> Result<u64, String> {
        let shape = Shape::of(&schema)?;
        let base = topic.base().to_string();
        let mut next = 0;
        if let Some(versions) = self.schemas.get(&base) {
            let same = |known: &SchemaVersion| Shape::of(&known.schema).is_ok_and(|known| known == shape);
            if let Some((&version, _)) = versions.iter().find(|(_, known)| same(known)) {
                return Ok(version);
            }
            if let Some((&version, latest)) = versions.last_key_value() {
                shape.check_against(&Shape::of(&latest.schema)?)?;
                next = version + 1;
            }
        }
        self.journal.touch(Key::Schema(base.clone(), next));
        self.schemas.entry(base).or_default().insert(next, SchemaVersion { schema, created_at: self.now.calendar });
        Ok(next)
    }

    /// A consumer's schema is registered on an unused topic, and otherwise only checked.
    pub(super) fn check_consumer_schema(&mut self, id: LogId, schema: &pb::Schema) -> Result<(), Refusal> {
        if matches!(schema.r#type(), Type::None | Type::AutoConsume) {
            return Ok(());
        }
        let topic = &self.topics[&id];
        let checked = match self.schema(&topic.name, None) {
            Some((_, latest)) => Shape::of(schema).and_then(|shape| shape.check_against(&Shape::of(&latest.schema)?)),
            None if topic.in_use() || topic.log.end > topic.log.start => {
                Err("Topic does not have schema to check".into())
            }
            None => self.add_schema(&topic.name.clone(), schema.clone()).map(drop),
        };
        checked.or_else(|reason| refuse(ErrorCode::IncompatibleSchema, reason))
    }

    /// One version of a topic's schema, or the latest.
    pub(crate) fn schema(&self, topic: &TopicName, version: Option<u64>) -> Option<(u64, &SchemaVersion)> {
        let versions = self.schemas.get(topic.base().as_str())?;
        let found = version.map_or_else(|| versions.last_key_value(), |version| versions.get_key_value(&version));
        found.map(|(&version, schema)| (version, schema))
    }

    pub(super) fn get_schema(&mut self, request: Request, command: &pb::CommandGetSchema) -> Result<(), Refusal> {
        let name = self.admit(request.conn, &command.topic, Action::Look)?;
        let version = match command.schema_version.as_deref().map(<[u8; 8]>::try_from) {
            Some(Ok(bytes)) => Some(u64::from_be_bytes(bytes)),
            Some(Err(_)) => return refuse(ErrorCode::IncompatibleSchema, "Empty or malformed schema version"),
            None => None,
        };
        let Some((version, found)) = self.schema(&name, version) else {
            return refuse(ErrorCode::TopicNotFound, format!("Topic not found or no-schema {name}"));
        };
        let response = pb::CommandGetSchemaResponse {
            request_id: command.request_id,
            schema: Some(pb::Schema {
                name: name.base().as_str().replacen("persistent://", "", 1),
                ..found.schema.clone()
            }),
            schema_version: Some(version_bytes(version)),
            ..Default::default()
        };
        self.conns.send(request.conn, response);
        Ok(())
    }

    pub(super) fn get_or_create_schema(
        &mut self,
        request: Request,
        command: pb::CommandGetOrCreateSchema,
    ) -> Result<(), Refusal> {
        let name = self.admit(request.conn, &command.topic, Action::Produce)?;
        if !self.names.contains_key(name.as_str()) {
            return refuse(ErrorCode::TopicNotFound, format!("Topic {name} not found"));
        }
        let schema_version = Some(self.register_schema(&name, command.schema)?);
        let request_id = command.request_id;
        let response = pb::CommandGetOrCreateSchemaResponse { request_id, schema_version, ..Default::default() };
        self.answer_with(request, response, true, None);
        Ok(())
    }

    pub(crate) fn upload_schema(&mut self, topic: &TopicName, schema: pb::Schema) -> Result<u64, Error> {
        Shape::of(&schema).map_err(Error::InvalidName)?;
        self.change(|engine| engine.add_schema(topic, schema).map_err(Error::NotAllowed))
    }

    pub(crate) fn delete_schemas(&mut self, topic: &TopicName) -> Result<(), Error> {
        self.change(|engine| {
            engine.drop_schemas(topic);
            Ok(())
        })
    }

    pub(super) fn drop_schemas(&mut self, topic: &TopicName) {
        let base = topic.base().to_string();
        for version in self.schemas.remove(&base).unwrap_or_default().into_keys() {
            self.journal.touch(Key::Schema(base.clone(), version));
        }
    }
}

/// False if a property is repeated, which costs the client its connection.
pub(super) fn is_well_formed(schema: &Option<pb::Schema>) -> bool {
    schema.as_ref().is_none_or(|schema| unique_keys(&schema.properties).is_some())
}

fn version_bytes(version: u64) -> Bytes {
    Bytes::copy_from_slice(&version.to_be_bytes())
}

/// What of a schema counts for identity and compatibility. Its name and most properties do not.
#[derive(PartialEq)]
enum Shape {
    /// Avro, JSON and legacy Protobuf, which are all described in Avro.
    Record(Type, avro::Schema),
    Native {
        root: String,
        data: Bytes,
    },
    Pair(Box<[Self; 2]>, String),
    Other(Type, Bytes),
}

impl Shape {
    fn of(schema: &pb::Schema) -> Result<Self, String> {
        if schema.r#type() != Type::KeyValue {
            return Self::plain(schema.r#type(), schema.schema_data.clone());
        }
        let property =
            |key: &str| schema.properties.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_str());
        let [key, value] = pair_parts(&schema.schema_data).ok_or("Invalid key-value schema data")?;
        let part = |name, data| Self::plain(property(name).and_then(type_named).unwrap_or(Type::None), data);
        let parts = [part("key.schema.type", key)?, part("value.schema.type", value)?];
        Ok(Self::Pair(parts.into(), property("kv.encoding.type").unwrap_or("INLINE").into()))
    }

    fn plain(kind: Type, data: Bytes) -> Result<Self, String> {
        match kind {
            Type::Avro | Type::Json | Type::Protobuf => avro::Schema::parse(&data)
                .map(|schema| Self::Record(kind, schema))
                .map_err(|reason| format!("Invalid schema definition data for {} schema: {reason}", type_name(kind))),
            Type::ProtobufNative => {
                let value: Value = serde_json::from_slice(&data).unwrap_or_default();
                let root = value["rootMessageTypeName"].as_str().filter(|_| value["fileDescriptorSet"].is_string());
                Ok(Self::Native {
                    root: root.ok_or("Invalid schema definition data for PROTOBUF_NATIVE schema")?.into(),
                    data,
                })
            }
            _ => Ok(Self::Other(kind, data)),
        }
    }

    fn kind(&self) -> Type {
        match self {
            Self::Record(kind, _) | Self::Other(kind, _) => *kind,
            Self::Native { .. } => Type::ProtobufNative,
            Self::Pair(..) => Type::KeyValue,
        }
    }

    fn check_against(&self, latest: &Self) -> Result<(), String> {
        if self.kind() != latest.kind() {
            let (old, new) = (type_name(latest.kind()), type_name(self.kind()));
            return Err(format!("Incompatible schema: exists schema type {old}, new schema type {new}"));
        }
        match (self, latest) {
            (Self::Record(_, new), Self::Record(_, old)) => {
                new.reads(old)
                    .map_err(|reason| format!("Unable to read the latest schema using the new one: {reason}"))?;
                old.reads(new).map_err(|reason| format!("Unable to read the new schema using the latest one: {reason}"))
            }
            (Self::Native { root: new, .. }, Self::Native { root: old, .. }) if new != old => {
                Err(format!("Protobuf root message isn't allow change: {old} became {new}"))
            }
            (Self::Pair(new, _), Self::Pair(old, _)) => {
                new.iter().zip(old.iter()).try_for_each(|(new, old)| new.check_against(old))
            }
            _ => Ok(()),
        }
    }
}

/// The two definitions inside a key-value schema.
pub(crate) fn pair_parts(data: &Bytes) -> Option<[Bytes; 2]> {
    let mut rest = data.clone();
    let mut part = || {
        let length = i32::from_be_bytes(*rest.first_chunk()?).max(0) as usize;
        (length <= rest.len() - 4).then(|| rest.split_to(4 + length).slice(4..))
    };
    Some([part()?, part()?])
}

pub(crate) fn type_name(kind: Type) -> &'static str {
    TYPE_NAMES.get(kind as usize).copied().unwrap_or("NONE")
}

pub(crate) fn type_named(name: &str) -> Option<Type> {
    let index = TYPE_NAMES.iter().position(|known| *known == name).or((name == "BYTES").then_some(0))?;
    Type::try_from(index as i32).ok()
}

/// Java's names, by wire value.
#[rustfmt::skip]
const TYPE_NAMES: [&str; 23] = [
    "NONE", "STRING", "JSON", "PROTOBUF", "AVRO", "BOOLEAN", "INT8", "INT16", "INT32", "INT64", "FLOAT", "DOUBLE", "DATE",
    "TIME", "TIMESTAMP", "KEY_VALUE", "INSTANT", "LOCAL_DATE", "LOCAL_TIME", "LOCAL_DATE_TIME", "PROTOBUF_NATIVE",
    "AUTO_CONSUME", "EXTERNAL",
];
