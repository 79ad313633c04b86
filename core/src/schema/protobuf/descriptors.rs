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

use crate::Error;
use crate::schema::{invalid, limits};

#[derive(Clone)]
pub(super) struct Files(pub(super) Vec<FileDescriptorProto>);

impl Files {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        limits::check_size(bytes)?;
        let mut files = FileDescriptorSet::decode(bytes).map_err(malformed)?.file;
        // The C++ client can list a file twice.
        let mut seen = BTreeSet::new();
        files.retain(|file| seen.insert(file.name().to_owned()));
        for file in &mut files {
            file.source_code_info = None;
        }
        Ok(Self(files))
    }

    pub(super) fn message(mut self, name: &str) -> Result<MessageDescriptor, Error> {
        if self.0.len() > MAX_FILES {
            return Err(malformed(format_args!("there are more than the limit of {MAX_FILES} files")));
        }
        let mut check = Check { count: 0 };
        self.0.iter_mut().try_for_each(|file| check.file(file))?;
        let set = FileDescriptorSet { file: self.0 };
        let pool = contained(|| DescriptorPool::from_file_descriptor_set(set).map_err(malformed))?;
        let message = pool.get_message_by_name(name.trim_start_matches('.'));
        message.ok_or_else(|| invalid(format_args!("the Protobuf descriptors have no message `{name}`")))
    }

    /// A set of the file and all that it imports.
    pub(super) fn encode_for(mut self, root: &FileDescriptor) -> Vec<u8> {
        let (mut wanted, mut left) = (BTreeSet::new(), vec![root.clone()]);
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
/// their number and the names' lengths are bounded.
struct Check {
    count: usize,
}

impl Check {
    fn file(&mut self, file: &mut FileDescriptorProto) -> Result<(), Error> {
        if let Some(syntax) = file.syntax.as_deref().filter(|syntax| !["proto2", "proto3"].contains(syntax)) {
            return Err(malformed(format_args!("the syntax {syntax:?} is not supported")));
        }
        file.service.clear();
        file.options.iter_mut().for_each(|options| options.uninterpreted_option.clear());
        self.count(file.name().len())?;
        let scope = self.count(file.package().len())?;
        file.enum_type.iter_mut().try_for_each(|own| self.enumeration(scope, own))?;
        file.extension.iter_mut().try_for_each(|own| self.field(scope, own))?;
        file.message_type.iter_mut().try_for_each(|own| self.message(scope, own))
    }

    /// prost has bounded the nesting.
    fn message(&mut self, scope: usize, own: &mut DescriptorProto) -> Result<(), Error> {
        let scope = self.name(scope, own.name())?;
        own.options = own.options.take().map(|all| MessageOptions { map_entry: all.map_entry, ..Default::default() });
        if own.options.as_ref().is_some_and(MessageOptions::map_entry) && !is_map_entry(&own.field) {
            return Err(malformed(format_args!("`{}` is not the entry of a map", own.name())));
        }
        own.extension_range.iter_mut().for_each(|range| range.options = None);
        for group in &mut own.oneof_decl {
            group.options = None;
            self.name(scope, group.name())?;
        }
        own.field.iter_mut().chain(&mut own.extension).try_for_each(|field| self.field(scope, field))?;
        own.enum_type.iter_mut().try_for_each(|inner| self.enumeration(scope, inner))?;
        own.nested_type.iter_mut().try_for_each(|inner| self.message(scope, inner))
    }

    fn field(&mut self, scope: usize, own: &mut FieldDescriptorProto) -> Result<(), Error> {
        own.options = own.options.take().map(|all| FieldOptions { packed: all.packed, ..Default::default() });
        self.name(scope, own.name()).map(drop)
    }

    fn enumeration(&mut self, scope: usize, own: &mut EnumDescriptorProto) -> Result<(), Error> {
        own.options = own.options.take().map(|all| EnumOptions { allow_alias: all.allow_alias, ..Default::default() });
        own.value.iter_mut().for_each(|value| value.options = None);
        own.value
            .iter()
            .map(|value| value.name())
            .chain([own.name()])
            .try_for_each(|name| self.name(scope, name).map(drop))
    }

    /// Gives the length of the full name, as a scope.
    fn name(&mut self, scope: usize, name: &str) -> Result<usize, Error> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(malformed(format_args!("{name:?} is not a name")));
        }
        self.count(scope + name.len())
    }

    fn count(&mut self, length: usize) -> Result<usize, Error> {
        self.count += 1;
        if self.count > limits::TYPES {
            return Err(malformed(format_args!("there are more than the limit of {} names", limits::TYPES)));
        } else if length > limits::NAME_BYTES {
            return Err(malformed(format_args!("a name is over the limit of {} bytes", limits::NAME_BYTES)));
        }
        Ok(length + 1)
    }
}

fn is_map_entry(fields: &[FieldDescriptorProto]) -> bool {
    use Type::{Bytes, Double, Enum, Float, Group, Message};
    let [key, value] = fields else { return false };
    [(key, 1), (value, 2)].iter().all(|(field, number)| field.number() == *number && field.label() == Label::Optional)
        && key.type_name.is_none()
        && ![Bytes, Double, Enum, Float, Group, Message].contains(&key.r#type())
}

/// Keeps a panic on a form that [`Check`] does not know from ending a consumer's task.
pub(super) fn contained<T>(reflect: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(reflect)).unwrap_or_else(|_| Err(malformed("prost-reflect panicked on them")))
}

fn malformed(why: impl std::fmt::Display) -> Error {
    invalid(format_args!("the Protobuf descriptors cannot be used: {why}"))
}

const MAX_FILES: usize = 512;
