//! Messages as JSON values, by Protobuf's own mapping.

use geminga_proto::internal::base64;
use prost::Message as _;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto};
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde_json::Value;

use super::descriptors::{ANY, Files, PACKED_ANY, contained};
use super::{FILES, PARSING_INFO, ROOT_MESSAGE};
use crate::error::Error;
use crate::schema::{Codec, Schema, invalid, limits};
use crate::schema_info::{SchemaInfo, SchemaKind};

/// The values of a Protobuf schema of either type. `None` if it does not give the fields' numbers, without which no
/// message can be read. That is so for the Go client's schemas of the older type.
pub(in crate::schema) fn values(info: &SchemaInfo) -> Result<Option<Schema<Value>>, Error> {
    let message = match (info.kind(), info.property(PARSING_INFO)) {
        (SchemaKind::ProtobufNative, _) => native(&limits::definition_json(info.data())?)?,
        (_, Some(fields)) => outline(&limits::definition_json(fields.as_bytes())?)?,
        (_, None) => return Ok(None),
    };
    Ok(Some(Schema::custom(Dynamic { info: info.clone(), message })))
}

/// The message of a `PROTOBUF_NATIVE` definition.
fn native(data: &Value) -> Result<MessageDescriptor, Error> {
    let member = |name| data[name].as_str().ok_or_else(|| invalid(format_args!("the Protobuf schema has no `{name}`")));
    let bytes = base64::decode(member(FILES)?).ok_or_else(|| invalid(format_args!("`{FILES}` is not base64")))?;
    let mut files = Files::decode(&bytes)?;
    files.rename_any();
    let root = member(ROOT_MESSAGE)?;
    let message = files.message(if root == ANY { PACKED_ANY } else { root })?;
    // The name can still come about in another way, such as a message within a message `protobuf`.
    if message.parent_pool().get_message_by_name(ANY).is_some() {
        return Err(invalid(format_args!("the Protobuf descriptors have an `{ANY}` of their own")));
    }
    Ok(message)
}

/// The message that the property [`PARSING_INFO`] describes. The Java client lists the outermost fields only, so an
/// enum is a number and an inner message is bytes.
fn outline(listed: &Value) -> Result<MessageDescriptor, Error> {
    let malformed = || invalid(format_args!("the schema's `{PARSING_INFO}` is malformed"));
    let mut root = DescriptorProto { name: Some("Root".into()), ..Default::default() };
    for field in listed.as_array().ok_or_else(malformed)? {
        root.field.push(outline_field(field).ok_or_else(malformed)?);
    }
    let file = FileDescriptorProto { name: Some("root.proto".into()), message_type: vec![root], ..Default::default() };
    Files::single(file).message("Root")
}

fn outline_field(field: &Value) -> Option<FieldDescriptorProto> {
    let kind = match Type::from_str_name(&format!("TYPE_{}", field["type"].as_str()?))? {
        Type::Enum => Type::Int32,
        Type::Message | Type::Group => Type::Bytes,
        kind => kind,
    };
    let label = if field["label"] == "LABEL_REPEATED" { Label::Repeated } else { Label::Optional };
    Some(FieldDescriptorProto {
        name: Some(field["name"].as_str()?.into()),
        number: Some(field["number"].as_i64()?.try_into().ok()?),
        label: Some(label.into()),
        r#type: Some(kind.into()),
        ..Default::default()
    })
}

struct Dynamic {
    info: SchemaInfo,
    message: MessageDescriptor,
}

impl Codec<Value> for Dynamic {
    fn encode(&self, value: &Value, out: &mut Vec<u8>) -> Result<(), Error> {
        contained(|| {
            let message = DynamicMessage::deserialize(self.message.clone(), value).map_err(invalid)?;
            message.encode(out).map_err(invalid)
        })
    }

    fn decode(&self, bytes: &[u8]) -> Result<Value, Error> {
        contained(|| {
            let message = DynamicMessage::decode(self.message.clone(), bytes).map_err(invalid)?;
            // Two bytes of a message can bring a long name into the JSON, again and again.
            if weight(&message) > limits::values_in(bytes.len()) {
                return Err(invalid("the message has more values than the limit for its size"));
            }
            serde_json::to_value(message).map_err(invalid)
        })
    }

    fn info(&self) -> Option<SchemaInfo> {
        Some(self.info.clone())
    }
}

/// What the names of its fields and symbols add to it as JSON, in values.
fn weight(message: &DynamicMessage) -> usize {
    let fields = message.fields().map(|(field, value)| (field.json_name().len(), field.kind(), value));
    let extensions = message.extensions().map(|(field, value)| (field.json_name().len(), field.kind(), value));
    fields.chain(extensions).map(|(name, kind, value)| name / limits::BYTES_PER_VALUE + weight_of(&kind, value)).sum()
}

fn weight_of(kind: &prost_reflect::Kind, value: &prost_reflect::Value) -> usize {
    use prost_reflect::{Kind, Value};
    match (value, kind) {
        (Value::Message(message), _) => weight(message),
        (Value::List(items), _) => items.iter().map(|item| weight_of(kind, item)).sum(),
        (Value::Map(items), Kind::Message(entry)) => {
            items.values().map(|item| weight_of(&entry.map_entry_value_field().kind(), item)).sum()
        }
        (&Value::EnumNumber(number), Kind::Enum(symbols)) => {
            symbols.get_value(number).map_or(0, |symbol| symbol.name().len() / limits::BYTES_PER_VALUE)
        }
        _ => 0,
    }
}
