//! Messages as JSON values, by Protobuf's own mapping.

use geminga_proto::internal::base64;
use prost::Message as _;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto};
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde_json::Value;

use super::descriptors::{Files, contained};
use super::{FILES, PARSING_INFO, ROOT_MESSAGE};
use crate::schema::{Codec, Schema, invalid, limits};
use crate::{Error, SchemaInfo, SchemaKind};

/// `None` if the schema does not give the fields' numbers, as the Go client's of the older type.
pub(in crate::schema) fn values(info: &SchemaInfo) -> Result<Option<Schema<Value>>, Error> {
    let message = match (info.kind(), info.property(PARSING_INFO)) {
        (SchemaKind::ProtobufNative, _) => native(&limits::json(info.data())?)?,
        (_, Some(fields)) => outline(&limits::json(fields.as_bytes())?)?,
        (_, None) => return Ok(None),
    };
    Ok(Some(Schema::custom(Dynamic(info.clone(), message))))
}

fn native(data: &Value) -> Result<MessageDescriptor, Error> {
    let member = |name| data[name].as_str().ok_or_else(|| invalid(format_args!("the Protobuf schema has no `{name}`")));
    let bytes = base64::decode(member(FILES)?).ok_or_else(|| invalid(format_args!("`{FILES}` is not base64")))?;
    let mut files = Files::decode(&bytes)?;
    // An `Any` is left packed, under another name. Its type is seldom among the descriptors, and each one within
    // another would start the count of nesting again.
    for file in &mut files.0 {
        let is_googles = file.package() == "google.protobuf";
        for message in &mut file.message_type {
            if is_googles && message.name() == "Any" {
                message.name = Some("PackedAny".into());
            }
            refer_to_packed(&mut message.extension, &mut message.nested_type);
            refer_to_packed(&mut message.field, &mut []);
        }
        refer_to_packed(&mut file.extension, &mut []);
    }
    let message = files.message(Some(member(ROOT_MESSAGE)?).filter(|&name| name != ANY).unwrap_or(PACKED_ANY))?;
    if message.parent_pool().get_message_by_name(ANY).is_some() {
        return Err(invalid(format_args!("the Protobuf descriptors have an `{ANY}` of their own")));
    }
    Ok(message)
}

fn refer_to_packed(fields: &mut [FieldDescriptorProto], nested: &mut [DescriptorProto]) {
    for field in fields.iter_mut().filter(|field| field.type_name().trim_start_matches('.') == ANY) {
        field.type_name = Some(format!(".{PACKED_ANY}"));
    }
    for message in nested {
        refer_to_packed(&mut message.extension, &mut message.nested_type);
        refer_to_packed(&mut message.field, &mut []);
    }
}

/// The Java client lists the outermost fields only, so an enum is a number and an inner message is bytes.
fn outline(fields: &Value) -> Result<MessageDescriptor, Error> {
    let field = |field: &Value| {
        let kind = match Type::from_str_name(&format!("TYPE_{}", field["type"].as_str()?))? {
            Type::Enum => Type::Int32,
            Type::Message | Type::Group => Type::Bytes,
            kind => kind,
        };
        Some(FieldDescriptorProto {
            name: Some(field["name"].as_str()?.into()),
            number: Some(field["number"].as_i64()?.try_into().ok()?),
            label: Some(if field["label"] == "LABEL_REPEATED" { Label::Repeated } else { Label::Optional }.into()),
            r#type: Some(kind.into()),
            ..Default::default()
        })
    };
    let field = fields.as_array().and_then(|fields| fields.iter().map(field).collect());
    let field = field.ok_or_else(|| invalid(format_args!("the schema's `{PARSING_INFO}` is malformed")))?;
    let message_type = vec![DescriptorProto { name: Some("Root".into()), field, ..Default::default() }];
    Files(vec![FileDescriptorProto { name: Some("root.proto".into()), message_type, ..Default::default() }])
        .message("Root")
}

struct Dynamic(SchemaInfo, MessageDescriptor);

impl Codec<Value> for Dynamic {
    fn encode(&self, value: &Value, out: &mut Vec<u8>) -> Result<(), Error> {
        contained(|| DynamicMessage::deserialize(self.1.clone(), value).map_err(invalid)?.encode(out).map_err(invalid))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Value, Error> {
        contained(|| {
            let message = DynamicMessage::decode(self.1.clone(), bytes).map_err(invalid)?;
            if weight(&message) > limits::values_in(bytes.len()) {
                return Err(invalid("the message has more values than the limit for its size"));
            }
            serde_json::to_value(message).map_err(invalid)
        })
    }

    fn info(&self) -> Option<SchemaInfo> {
        Some(self.0.clone())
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

const ANY: &str = "google.protobuf.Any";
const PACKED_ANY: &str = "google.protobuf.PackedAny";
