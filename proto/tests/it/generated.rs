//! Keeps `src/generated/` equal to what `pulsar.proto` gives. `REGENERATE=1` writes it instead.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::path::Path;
use std::{env, fs};

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FileDescriptorProto};

#[test]
fn generated_code_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut file = protox::compile(["pulsar.proto"], [root]).unwrap().file.remove(0);
    file.source_code_info = None;
    for (name, fresh) in [("shapes.rs", shapes(&file)), ("pb.rs", types(file))] {
        let path = root.join("src/generated").join(name);
        if env::var_os("REGENERATE").is_some() {
            fs::write(path, fresh).unwrap();
        } else {
            let current = fs::read_to_string(path).unwrap().replace("\r\n", "\n");
            assert!(current == fresh, "{name} is stale: run this test with REGENERATE=1");
        }
    }
}

fn types(file: FileDescriptorProto) -> String {
    let module = prost_build::Module::from_protobuf_package_name(file.package());
    let mut code = prost_build::Config::new().bytes(["."]).generate(vec![(module.clone(), file)]).unwrap();
    code.remove(&module).unwrap()
}

/// The required fields of each command and of what it can hold.
fn shapes(file: &FileDescriptorProto) -> String {
    let find = |name: &str| file.message_type.iter().find(|message| message.name() == name).unwrap();
    let mut queue: Vec<_> = nested(find("BaseCommand")).map(|(_, name)| name).collect();
    queue.retain(|name| !matches!(*name, "CommandPing" | "CommandPong"));
    queue.push("EncryptionKeys");
    let mut names = BTreeSet::new();
    while let Some(name) = queue.pop() {
        if names.insert(name) {
            queue.extend(nested(find(name)).map(|(_, name)| name));
        }
    }
    let mut code = String::from("// This file is @generated from pulsar.proto.\n");
    for name in names {
        let required: Vec<_> = (find(name).field.iter())
            .filter(|field| field.label() == Label::Required)
            .inspect(|field| assert!(field.number() < 64))
            .map(|field| format!("({}, \"{name}.{}\")", field.number(), field.name()))
            .collect();
        let inner: Vec<_> = nested(find(name)).map(|(number, name)| format!("({number}, &{})", shout(name))).collect();
        writeln!(code, "pub(crate) static {}: Shape = Shape {{", shout(name)).unwrap();
        writeln!(code, "    required: &[{}],\n    nested: &[{}],\n}};", required.join(", "), inner.join(", ")).unwrap();
    }
    code
}

fn nested(message: &DescriptorProto) -> impl Iterator<Item = (i32, &str)> {
    let fields = message.field.iter().filter(|field| field.r#type() == Type::Message);
    fields.map(|field| (field.number(), field.type_name().rsplit('.').next().unwrap()))
}

fn shout(camel: &str) -> String {
    let words = camel.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c.to_ascii_uppercase()]));
    words.skip(1).collect()
}
