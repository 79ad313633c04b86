//! A set of descriptors, checked against the limits before anything is built from it.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use prost::Message as _;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, FieldDescriptorProto, FieldOptions, FileDescriptorProto,
    FileDescriptorSet, MessageOptions,
};
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};

use crate::error::Error;
use crate::schema::{invalid, limits};

/// The descriptors of some `.proto` files. They can come from a peer, and the only way to a message's descriptor is
/// through the check.
#[derive(Clone)]
pub(super) struct Files(Vec<FileDescriptorProto>);

impl Files {
    pub(super) fn single(file: FileDescriptorProto) -> Self {
        Self(vec![file])
    }

    /// Reads a `FileDescriptorSet`.
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        limits::check_size(bytes)?;
        let mut files = FileDescriptorSet::decode(bytes).map_err(malformed)?.file;
        // The C++ client can list a file twice.
        let mut seen = BTreeSet::new();
        files.retain(|file| seen.insert(file.name().to_owned()));
        // The source's comments and line numbers say nothing of a message's bytes, and would be registered too.
        for file in &mut files {
            file.source_code_info = None;
        }
        Ok(Self(files))
    }

    /// Renames `google.protobuf.Any`, so that prost-reflect leaves one packed. Its type is seldom among the
    /// descriptors, and each one within another would start the count of nesting again.
    pub(super) fn rename_any(&mut self) {
        for file in &mut self.0 {
            if file.package() == "google.protobuf" {
                for message in &mut file.message_type {
                    if message.name() == "Any" {
                        message.name = Some("PackedAny".into());
                    }
                }
            }
            refer_to_packed_any(&mut file.extension);
            rename_any_within(&mut file.message_type);
        }
    }

    /// The descriptor of the message with this full name.
    pub(super) fn message(mut self, name: &str) -> Result<MessageDescriptor, Error> {
        if self.0.len() > MAX_FILES {
            return Err(malformed(format_args!("there are more than the limit of {MAX_FILES} files")));
        }
        let mut check = Check { count: 0 };
        for file in &mut self.0 {
            check.file(file)?;
        }
        let set = FileDescriptorSet { file: self.0 };
        let pool = contained(|| DescriptorPool::from_file_descriptor_set(set).map_err(malformed))?;
        let message = pool.get_message_by_name(name.trim_start_matches('.'));
        message.ok_or_else(|| invalid(format_args!("the Protobuf descriptors have no message `{name}`")))
    }

    /// A set of the file and all that it imports.
    pub(super) fn encode_for(mut self, root: &FileDescriptor) -> Vec<u8> {
        let mut wanted = BTreeSet::new();
        let mut left = vec![root.clone()];
        while let Some(file) = left.pop() {
            if wanted.insert(file.name().to_owned()) {
                left.extend(file.dependencies());
            }
        }
        self.0.retain(|file| wanted.contains(file.name()));
        FileDescriptorSet { file: self.0 }.encode_to_vec()
    }
}

/// prost-reflect trusts descriptors to come from a compiler. This refuses the forms that it is known to panic on, and
/// drops the options that have no effect on a message's bytes. Each definition gets a copy of its scope's name, so both
/// their number and the names' lengths are bounded. A `scope` here is the length of that name.
struct Check {
    /// How many names there have been.
    count: usize,
}

impl Check {
    fn file(&mut self, file: &mut FileDescriptorProto) -> Result<(), Error> {
        if let Some(syntax) = file.syntax.as_deref()
            && !["proto2", "proto3"].contains(&syntax)
        {
            return Err(malformed(format_args!("the syntax {syntax:?} is not supported")));
        }
        file.service.clear();
        // The file's other options stay, as the Java names among them go into a schema of the older type.
        if let Some(options) = &mut file.options {
            options.uninterpreted_option.clear();
        }
        self.count(file.name().len())?;
        let scope = self.count(file.package().len())?;
        for enumeration in &mut file.enum_type {
            self.enumeration(scope, enumeration)?;
        }
        for field in &mut file.extension {
            self.field(scope, field)?;
        }
        for message in &mut file.message_type {
            self.message(scope, message)?;
        }
        Ok(())
    }

    /// It recurses no deeper than prost has let the descriptors nest.
    fn message(&mut self, scope: usize, message: &mut DescriptorProto) -> Result<(), Error> {
        let scope = self.name(scope, message.name())?;
        if let Some(options) = &mut message.options {
            *options = MessageOptions { map_entry: options.map_entry, ..Default::default() };
        }
        if message.options.as_ref().is_some_and(MessageOptions::map_entry) && !is_map_entry(&message.field) {
            return Err(malformed(format_args!("`{}` is not the entry of a map", message.name())));
        }
        for range in &mut message.extension_range {
            range.options = None;
        }
        for group in &mut message.oneof_decl {
            group.options = None;
            self.name(scope, group.name())?;
        }
        for field in message.field.iter_mut().chain(&mut message.extension) {
            self.field(scope, field)?;
        }
        for enumeration in &mut message.enum_type {
            self.enumeration(scope, enumeration)?;
        }
        for nested in &mut message.nested_type {
            self.message(scope, nested)?;
        }
        Ok(())
    }

    fn field(&mut self, scope: usize, field: &mut FieldDescriptorProto) -> Result<(), Error> {
        if let Some(options) = &mut field.options {
            *options = FieldOptions { packed: options.packed, ..Default::default() };
        }
        self.name(scope, field.name())?;
        Ok(())
    }

    fn enumeration(&mut self, scope: usize, enumeration: &mut EnumDescriptorProto) -> Result<(), Error> {
        if let Some(options) = &mut enumeration.options {
            *options = EnumOptions { allow_alias: options.allow_alias, ..Default::default() };
        }
        // In Protobuf, an enum's values are in the scope around it.
        for value in &mut enumeration.value {
            value.options = None;
            self.name(scope, value.name())?;
        }
        self.name(scope, enumeration.name())?;
        Ok(())
    }

    /// Checks and counts a name, and gives the scope of what is defined within it.
    fn name(&mut self, scope: usize, name: &str) -> Result<usize, Error> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(malformed(format_args!("{name:?} is not a name")));
        }
        self.count(scope + name.len())
    }

    /// Counts a full name of this length, and gives its length with a dot behind it.
    fn count(&mut self, length: usize) -> Result<usize, Error> {
        self.count += 1;
        if self.count > limits::TYPES {
            return Err(malformed(format_args!("there are more than the limit of {} names", limits::TYPES)));
        }
        if length > limits::NAME_BYTES {
            return Err(malformed(format_args!("a name is over the limit of {} bytes", limits::NAME_BYTES)));
        }
        Ok(length + 1)
    }
}

/// Whether these are the fields that a compiler makes for a map: a key of a type that can be one, and a value.
fn is_map_entry(fields: &[FieldDescriptorProto]) -> bool {
    use Type::{Bytes, Double, Enum, Float, Group, Message};
    let [key, value] = fields else { return false };
    key.number() == 1
        && value.number() == 2
        && key.label() == Label::Optional
        && value.label() == Label::Optional
        && key.type_name.is_none()
        && ![Bytes, Double, Enum, Float, Group, Message].contains(&key.r#type())
}

fn rename_any_within(messages: &mut [DescriptorProto]) {
    for message in messages {
        refer_to_packed_any(&mut message.field);
        refer_to_packed_any(&mut message.extension);
        rename_any_within(&mut message.nested_type);
    }
}

fn refer_to_packed_any(fields: &mut [FieldDescriptorProto]) {
    for field in fields {
        if field.type_name().trim_start_matches('.') == ANY {
            field.type_name = Some(format!(".{PACKED_ANY}"));
        }
    }
}

/// Keeps a panic on a form that [`Check`] does not know from ending a consumer's task.
pub(super) fn contained<T>(reflect: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(reflect)).unwrap_or_else(|_| Err(malformed("prost-reflect panicked on them")))
}

fn malformed(why: impl std::fmt::Display) -> Error {
    invalid(format_args!("the Protobuf descriptors cannot be used: {why}"))
}

pub(super) const ANY: &str = "google.protobuf.Any";
pub(super) const PACKED_ANY: &str = "google.protobuf.PackedAny";
const MAX_FILES: usize = 512;
