//! How the Java client describes a message under the older Protobuf type. The broker compares two such descriptions as
//! Avro schemas, so types, names and defaults must agree with Java's.

use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::{Cardinality, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use rustc_hash::FxHashSet;
use serde_json::Value;

use crate::error::Error;
use crate::schema::{invalid, limits};

/// The text of the Avro schema that describes the message.
pub(super) fn avro_schema(message: &MessageDescriptor) -> Result<String, Error> {
    let text = Describer::default().record(message, None, 0)?;
    limits::check_size(text.as_bytes())?;
    Ok(text)
}

/// The value of the property `__PARSING_INFO__`: a JSON list with an object for each of the outermost fields.
pub(super) fn parsing_info(message: &MessageDescriptor) -> String {
    let describe = |field: FieldDescriptor| {
        let kind = match field.kind() {
            Kind::Message(_) if !field.is_group() => Type::Message,
            Kind::Enum(_) => Type::Enum,
            _ => field.field_descriptor_proto().r#type(),
        };
        let kind = &kind.as_str_name()["TYPE_".len()..];
        let number = field.number();
        let name = Value::from(field.name());
        let label = field.field_descriptor_proto().label().as_str_name();
        format!(r#"{{"number":{number},"name":{name},"type":"{kind}","label":"{label}","definition":null}}"#)
    };
    format!("[{}]", declared(message).map(describe).collect::<Vec<_>>().join(","))
}

/// Writes the Avro text. In its methods, `outer` is the namespace of the enclosing type.
#[derive(Default)]
struct Describer {
    /// The full names of the types that are already defined.
    written: FxHashSet<String>,
}

impl Describer {
    fn record(&mut self, message: &MessageDescriptor, outer: Option<&str>, depth: usize) -> Result<String, Error> {
        if depth > limits::DEPTH {
            return Err(invalid(format_args!("the messages are nested deeper than the limit of {}", limits::DEPTH)));
        }
        let namespace = namespace(&message.parent_file(), message.full_name());
        self.named("record", message.name(), &namespace, outer, |this| {
            let fields = declared(message).map(|field| this.field(&field, &namespace, depth));
            Ok(format!(r#""fields":[{}]"#, fields.collect::<Result<Vec<_>, _>>()?.join(",")))
        })
    }

    fn field(&mut self, field: &FieldDescriptor, outer: &str, depth: usize) -> Result<String, Error> {
        // The type of one value as Avro text, and the value that the field has when it is not set.
        let primitive = |kind: &str, default: Value| (format!(r#""{kind}""#), default);
        let (mut kind, mut default) = match field.kind() {
            Kind::Bool => primitive("boolean", false.into()),
            Kind::Float => primitive("float", 0.0.into()),
            Kind::Double => primitive("double", 0.0.into()),
            Kind::Int32 | Kind::Uint32 | Kind::Sint32 | Kind::Fixed32 | Kind::Sfixed32 => primitive("int", 0.into()),
            Kind::Int64 | Kind::Uint64 | Kind::Sint64 | Kind::Fixed64 | Kind::Sfixed64 => primitive("long", 0.into()),
            Kind::Bytes => primitive("bytes", "".into()),
            Kind::String => (r#"{"type":"string","avro.java.string":"String"}"#.to_owned(), "".into()),
            Kind::Message(message) => (self.record(&message, Some(outer), depth + 1)?, Value::Null),
            Kind::Enum(enumeration) => {
                let symbols: Value =
                    enumeration.enum_descriptor_proto().value.iter().map(|symbol| symbol.name()).collect();
                let namespace = namespace(&enumeration.parent_file(), enumeration.full_name());
                let text = self.named("enum", enumeration.name(), &namespace, Some(outer), |_| {
                    Ok(format!(r#""symbols":{symbols}"#))
                })?;
                (text, symbols[0].clone())
            }
        };
        if let Some(given) = &field.field_descriptor_proto().default_value {
            // A descriptor has every default as text. For a number or a boolean, that text is JSON if it is finite.
            default = match serde_json::from_str::<Value>(given) {
                Ok(parsed) if !default.is_string() => parsed,
                _ => Value::from(given.as_str()),
            };
        }
        match field.cardinality() {
            Cardinality::Repeated => {
                kind = format!(r#"{{"type":"array","items":{kind}}}"#);
                default = Value::Array(Vec::new());
            }
            Cardinality::Optional if default.is_null() => kind = format!(r#"["null",{kind}]"#),
            Cardinality::Optional => {}
            Cardinality::Required => return Ok(format!(r#"{{"name":"{}","type":{kind}}}"#, field.name())),
        }
        Ok(format!(r#"{{"name":"{}","type":{kind},"default":{default}}}"#, field.name()))
    }

    /// A record or an enum: in full the first time, with what `content` writes, and from then on by its name. Its
    /// namespace is left out where it is the enclosing type's.
    fn named(
        &mut self,
        kind: &str,
        name: &str,
        namespace: &str,
        outer: Option<&str>,
        content: impl FnOnce(&mut Self) -> Result<String, Error>,
    ) -> Result<String, Error> {
        let is_local = outer.unwrap_or_default() == namespace;
        if !self.written.insert(format!("{namespace}.{name}")) {
            return Ok(if is_local || namespace.is_empty() {
                format!(r#""{name}""#)
            } else {
                format!(r#""{namespace}.{name}""#)
            });
        }
        let namespace = if is_local { String::new() } else { format!(r#""namespace":"{namespace}","#) };
        Ok(format!(r#"{{"type":"{kind}","name":"{name}",{namespace}{}}}"#, content(self)?))
    }
}

/// The message's fields in the order of the source. `MessageDescriptor::fields` would give them by number.
fn declared(message: &MessageDescriptor) -> impl Iterator<Item = FieldDescriptor> {
    message.descriptor_proto().field.iter().filter_map(|field| message.get_field(field.number() as u32))
}

/// The Java package and the classes that the type's own class is in.
fn namespace(file: &FileDescriptor, full_name: &str) -> String {
    let options = file.file_descriptor_proto().options.clone().unwrap_or_default();
    let class = match &options.java_outer_classname {
        _ if options.java_multiple_files() => String::new(),
        Some(class) => class.clone(),
        None => class_of_file(file.name()),
    };
    let path = full_name.strip_prefix(file.package_name()).unwrap_or(full_name);
    let enclosing = path.rsplit_once('.').map_or("", |(enclosing, _)| enclosing.trim_start_matches('.'));
    let parts = [options.java_package.as_deref().unwrap_or(file.package_name()), &class, enclosing];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}

/// The outer class of a file that names none: `shop/order_events.proto` has `OrderEvents`.
fn class_of_file(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or_default();
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let mut class = String::new();
    for word in stem.split('_') {
        for (index, letter) in word.char_indices() {
            class.push(if index == 0 { letter.to_ascii_uppercase() } else { letter.to_ascii_lowercase() });
        }
    }
    class
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_class_is_its_name_in_camel_case() {
        assert_eq!(class_of_file("shop/order_events.proto"), "OrderEvents");
        assert_eq!(class_of_file("HTTP"), "Http");
    }
}
