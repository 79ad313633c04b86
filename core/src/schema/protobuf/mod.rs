//! Protocol Buffers: prost's types, and any message by its descriptors.

mod descriptors;
mod dynamic;
mod legacy;

use std::marker::PhantomData;

use geminga_proto::internal::base64;
use prost::Message;
use prost_reflect::MessageDescriptor;

use self::descriptors::Files;
pub(super) use self::dynamic::values;
use super::{Codec, Schema, avro, invalid, limits};
use crate::{Error, SchemaInfo, SchemaKind};

impl<T: Message + Default + 'static> Schema<T> {
    /// Protobuf, registered with its own descriptors. `descriptors` is a `FileDescriptorSet` with all imports, as from
    /// prost-build's `file_descriptor_set_path`, and `name` is the message's full name, such as `shop.Order`.
    pub fn protobuf_native(descriptors: &[u8], name: &str) -> Result<Self, Error> {
        let files = Files::decode(descriptors)?;
        let message = files.clone().message(name)?;
        let file = message.parent_file();
        let text = |text: &str| serde_json::Value::from(text);
        let data = format!(
            r#"{{"{FILES}":"{}","{ROOT_MESSAGE}":{},"rootFileDescriptorName":{}}}"#,
            base64::encode(&files.encode_for(&file)),
            text(message.full_name()),
            text(file.name())
        );
        limits::check_size(data.as_bytes())?;
        Ok(Self::prost(Some(described(SchemaKind::ProtobufNative, data, &message))))
    }

    /// Protobuf under Pulsar's older type, registered with the Avro schema that the Java client makes of the same
    /// message. The arguments are those of [`protobuf_native`](Self::protobuf_native).
    pub fn protobuf(descriptors: &[u8], name: &str) -> Result<Self, Error> {
        let message = Files::decode(descriptors)?.message(name)?;
        Ok(Self::prost(Some(described(SchemaKind::Protobuf, legacy::avro_schema(&message)?, &message))))
    }

    /// Protobuf under Pulsar's older type, registered with this Avro schema, as the Go client has it.
    pub fn protobuf_with(definition: impl AsRef<[u8]>) -> Result<Self, Error> {
        let definition = limits::text(definition.as_ref())?;
        avro::check(definition)?;
        Ok(Self::prost(Some(SchemaInfo::new(SchemaKind::Protobuf, definition.to_owned()))))
    }

    /// Protobuf, of which the broker is told nothing.
    pub fn unregistered_protobuf() -> Self {
        Self::prost(None)
    }

    fn prost(info: Option<SchemaInfo>) -> Self {
        Self::custom(Prost(info, PhantomData))
    }
}

fn described(kind: SchemaKind, data: String, message: &MessageDescriptor) -> SchemaInfo {
    SchemaInfo::new(kind, data).with_property(PARSING_INFO, legacy::parsing_info(message))
}

struct Prost<T>(Option<SchemaInfo>, PhantomData<fn() -> T>);

impl<T: Message + Default + 'static> Codec<T> for Prost<T> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), Error> {
        value.encode(out).map_err(invalid)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, Error> {
        T::decode(bytes).map_err(invalid)
    }

    fn info(&self) -> Option<SchemaInfo> {
        self.0.clone()
    }
}

const FILES: &str = "fileDescriptorSet";
const ROOT_MESSAGE: &str = "rootMessageTypeName";
const PARSING_INFO: &str = "__PARSING_INFO__";
