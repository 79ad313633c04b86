//! Protocol Buffers: prost's types, and any message by its descriptors.
//!
//! Pulsar has two Protobuf types, whose payloads are the same. `PROTOBUF_NATIVE` registers the message's descriptors,
//! and the older `PROTOBUF` an Avro schema that describes it. `descriptors` checks and builds descriptors, `legacy`
//! writes that Avro schema, and `dynamic` reads messages for which the program has no type.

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
use crate::error::Error;
use crate::schema_info::{SchemaInfo, SchemaKind};

impl<T: Message + Default + 'static> Schema<T> {
    /// Protobuf, registered with its own descriptors. `descriptors` is a `FileDescriptorSet` with all imports, as from
    /// prost-build's `file_descriptor_set_path`, and `name` is the message's full name, such as `shop.Order`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Schema`](crate::ErrorKind::Schema) if the descriptors are malformed, lack an import, are over a limit
    /// or have no message of that name.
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
    ///
    /// # Errors
    ///
    /// As for [`protobuf_native`](Self::protobuf_native).
    pub fn protobuf(descriptors: &[u8], name: &str) -> Result<Self, Error> {
        let message = Files::decode(descriptors)?.message(name)?;
        Ok(Self::prost(Some(described(SchemaKind::Protobuf, legacy::avro_schema(&message)?, &message))))
    }

    /// Protobuf under Pulsar's older type, registered with this Avro schema, as the Go client has it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Schema`](crate::ErrorKind::Schema) if the text is not an Avro schema in UTF-8, or is over a limit.
    pub fn protobuf_with(definition: impl AsRef<[u8]>) -> Result<Self, Error> {
        let definition = limits::definition_text(definition.as_ref())?;
        avro::check(definition)?;
        Ok(Self::prost(Some(SchemaInfo::new(SchemaKind::Protobuf, definition.to_owned()))))
    }

    /// Protobuf, of which the broker is told nothing.
    pub fn unregistered_protobuf() -> Self {
        Self::prost(None)
    }

    fn prost(info: Option<SchemaInfo>) -> Self {
        Self::custom(Prost { info, value: PhantomData })
    }
}

fn described(kind: SchemaKind, data: String, message: &MessageDescriptor) -> SchemaInfo {
    SchemaInfo::new(kind, data).with_property(PARSING_INFO, legacy::parsing_info(message))
}

struct Prost<T> {
    info: Option<SchemaInfo>,
    value: PhantomData<fn() -> T>,
}

impl<T: Message + Default + 'static> Codec<T> for Prost<T> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), Error> {
        value.encode(out).map_err(invalid)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, Error> {
        T::decode(bytes).map_err(invalid)
    }

    fn info(&self) -> Option<SchemaInfo> {
        self.info.clone()
    }
}

/// The member of a native definition that has the descriptors, in base64.
const FILES: &str = "fileDescriptorSet";
/// The member that has the message's full name.
const ROOT_MESSAGE: &str = "rootMessageTypeName";
/// The property in which the Java client lists a message's fields with their numbers, which an Avro schema lacks.
const PARSING_INFO: &str = "__PARSING_INFO__";
