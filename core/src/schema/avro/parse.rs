//! Reads an Avro schema's JSON text into a [`Definition`].
//!
//! The text can come from a peer, so every count and length is held to [`limits`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::branches::namings;
use super::definition::{Definition, Enum, Field, JavaClass, Name, Naming, Node, NodeId, Record};
use super::logical::Logical;
use crate::error::Error;
use crate::schema::{invalid, limits};

pub(super) fn parse(text: &[u8]) -> Result<Definition, Error> {
    let json = limits::definition_json(text)?;
    Parser::default().parse(&json).map_err(|why| invalid(format_args!("the Avro schema is malformed: {why}")))
}

/// Its errors are the part of the text that follows "is malformed".
#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    /// The types that have a name, by their full name.
    named: BTreeMap<Arc<str>, NodeId>,
    /// The names that were used, and are still to be defined. Each already has its id.
    awaited: BTreeSet<Arc<str>>,
    /// The first definition of a name, and a later one, which must be equal to it.
    repeats: Vec<(NodeId, NodeId)>,
    java_classes: BTreeMap<NodeId, JavaClass>,
}

type Object = Map<String, Value>;

impl Parser {
    fn parse(mut self, json: &Value) -> Result<Definition, String> {
        let root = self.node(json, "")?;
        if let Some(name) = self.awaited.first() {
            return Err(format!("the type `{name}` is not defined"));
        }
        for &(first, again) in &self.repeats {
            if !self.defines_alike(first, again) {
                return Err(format!("`{}` is defined twice, in different ways", self.nodes[first].full_name()));
            }
        }
        let namings = self.named_branches()?;
        Ok(Definition { nodes: self.nodes, root, namings, java_classes: self.java_classes })
    }

    /// Works out [`Definition::namings`]. A branch can be defined after its union, so this waits for the whole schema.
    fn named_branches(&self) -> Result<BTreeMap<Vec<NodeId>, Vec<Naming>>, String> {
        let mut named_branches = BTreeMap::new();
        let mut work = 0;
        for node in &self.nodes {
            let Node::Union(branches) = node else { continue };
            // Most unions only make a type nullable, and null is never mistaken for anything else.
            if branches.iter().filter(|&&id| !matches!(self.nodes[id], Node::Null)).count() < 2 {
                continue;
            }
            work += branches.iter().map(|&id| self.breadth(id)).sum::<usize>();
            if work > limits::UNION_WORK {
                return Err(format!(
                    "its unions have more than the limit of {} fields and symbols",
                    limits::UNION_WORK
                ));
            }
            let namings = namings(&self.nodes, branches);
            if namings.iter().any(|&naming| naming != Naming::Never) {
                named_branches.insert(branches.clone(), namings);
            }
        }
        Ok(named_branches)
    }

    /// How much there is to look at in a union's branch.
    fn breadth(&self, id: NodeId) -> usize {
        let of_field =
            |field: &Field| if let Node::Union(branches) = &self.nodes[field.node] { branches.len() } else { 1 };
        match &self.nodes[id] {
            Node::Record(record) => record.fields.iter().map(of_field).sum(),
            Node::Enum(enumeration) => enumeration.symbols.len(),
            _ => 1,
        }
    }

    /// Whether two definitions of one name agree. Documentation and aliases do not count, as in Java.
    fn defines_alike(&self, first: NodeId, again: NodeId) -> bool {
        let alike = |(one, other): (&Field, &Field)| {
            one.name == other.name && one.default == other.default && self.is_same(one.node, other.node)
        };
        match (&self.nodes[first], &self.nodes[again]) {
            (Node::Record(one), Node::Record(other)) => {
                one.fields.len() == other.fields.len() && one.fields.iter().zip(&other.fields).all(alike)
            }
            (Node::Enum(one), Node::Enum(other)) => one.symbols == other.symbols,
            (Node::Fixed(_, size, logical), Node::Fixed(_, other_size, other)) => {
                size == other_size && logical == other
            }
            _ => false,
        }
    }

    /// Whether two fields have the same type. Every use of a name has the id of its first definition, so only types
    /// without a name are looked into. That also ends the recursion for a type that contains itself.
    fn is_same(&self, one: NodeId, other: NodeId) -> bool {
        match (&self.nodes[one], &self.nodes[other]) {
            (Node::Int(one), Node::Int(other))
            | (Node::Long(one), Node::Long(other))
            | (Node::Bytes(one), Node::Bytes(other)) => one == other,
            (&Node::Array(one), &Node::Array(other)) | (&Node::Map(one), &Node::Map(other)) => self.is_same(one, other),
            (Node::Union(one), Node::Union(other)) => {
                one.len() == other.len() && one.iter().zip(other).all(|(&one, &other)| self.is_same(one, other))
            }
            (node, _) if node.name().is_some() => one == other,
            (one, other) => one.kind() == other.kind(),
        }
    }

    /// Reads one type. `namespace` is that of the nearest enclosing named type.
    ///
    /// It recurses no deeper than the JSON does, and `serde_json` has bounded that.
    fn node(&mut self, json: &Value, namespace: &str) -> Result<NodeId, String> {
        let (kind, object) = match json {
            Value::String(kind) => (kind.as_str(), &Object::new()),
            Value::Array(branches) => return self.union(branches, namespace),
            Value::Object(object) => match member(object, "type")? {
                Value::String(kind) => (kind.as_str(), object),
                inner => return self.node(inner, namespace),
            },
            _ => return Err(format!("{json} is not a type")),
        };
        let node = match kind {
            "null" => Node::Null,
            "boolean" => Node::Boolean,
            "int" => Node::Int(Logical::of(kind, object)),
            "long" => Node::Long(Logical::of(kind, object)),
            "float" => Node::Float,
            "double" => Node::Double,
            "bytes" => Node::Bytes(Logical::of(kind, object)),
            "string" => Node::String,
            "array" if json.is_object() => Node::Array(self.node(member(object, "items")?, namespace)?),
            "map" if json.is_object() => Node::Map(self.node(member(object, "values")?, namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => return self.define(kind, object, namespace),
            name => return self.refer(name, namespace),
        };
        let id = self.add(node)?;
        if let Some(class) = java_class(object) {
            self.java_classes.insert(id, class);
        }
        Ok(id)
    }

    /// The type that a name refers to. Since Avro 1.12, a type can be used before it is defined.
    fn refer(&mut self, given: &str, namespace: &str) -> Result<NodeId, String> {
        let full = if given.contains('.') { given.to_owned() } else { qualified(namespace, given) };
        if let Some(&id) = self.named.get(full.as_str()) {
            return Ok(id);
        }
        // A short name can also mean a type that has no namespace, but only one that is already defined.
        if let Some(&id) = self.named.get(given)
            && !self.awaited.contains(given)
        {
            return Ok(id);
        }
        let full: Arc<str> = full.into();
        let id = self.reserve(&full)?;
        self.named.insert(full.clone(), id);
        self.awaited.insert(full);
        Ok(id)
    }

    /// An id for a named type whose definition is not read yet. An empty record stands in for it until then.
    fn reserve(&mut self, full: &Arc<str>) -> Result<NodeId, String> {
        let name = Name { full: full.clone(), short: unqualified(full).into(), aliases: BTreeSet::new() };
        self.add(Node::Record(Record { name, fields: Vec::new(), positions: BTreeMap::new() }))
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<NodeId, String> {
        if branches.len() > limits::BRANCHES {
            return Err(format!("a union has more than the limit of {} branches", limits::BRANCHES));
        }
        let ids = branches.iter().map(|branch| self.node(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        // The specification lets a union have one branch of each kind, and one of each name. A record may be called
        // `map`, so the two are kept apart.
        let mut seen = BTreeSet::new();
        for node in ids.iter().map(|&id| &self.nodes[id]) {
            if matches!(node, Node::Union(_)) {
                return Err("a union is directly inside another".to_owned());
            }
            if !seen.insert((node.name().is_some(), node.full_name())) {
                return Err(format!("a union has `{}` twice", node.short_name()));
            }
        }
        self.add(Node::Union(ids))
    }

    /// Reads the definition of a record, an enum or a fixed.
    fn define(&mut self, kind: &str, object: &Object, namespace: &str) -> Result<NodeId, String> {
        let given = name(member(object, "name")?)?;
        let namespace = object.get("namespace").and_then(Value::as_str).unwrap_or(namespace);
        // A name with a dot is a full name, and any other namespace is then ignored.
        let (namespace, short) = given.rsplit_once('.').unwrap_or((namespace, given));
        if namespace.len() > limits::NAME_BYTES {
            return Err(format!("a namespace is longer than the limit of {} bytes", limits::NAME_BYTES));
        }
        let full: Arc<str> = qualified(namespace, short).into();
        let aliases = names(object, "aliases")?.into_iter().map(|alias| unqualified(alias).to_owned()).collect();
        let name = Name { full: full.clone(), short: short.into(), aliases };
        // A record's fields can refer to it, so it has its id and name before they are read.
        let known = self.named.get(&full).copied();
        let id = match known {
            Some(id) if self.awaited.remove(&full) => id,
            _ => self.reserve(&full)?,
        };
        // A second definition gets an id of its own only to be compared with the first, which stays the one in use.
        let first = *self.named.entry(full.clone()).or_insert(id);
        if first != id {
            self.repeats.push((first, id));
        }
        self.nodes[id] = match kind {
            "fixed" => {
                let size = member(object, "size")?.as_u64().filter(|&size| size <= limits::FIXED_BYTES as u64);
                let size =
                    size.ok_or_else(|| format!("the size of `{full}` must be from 0 to {}", limits::FIXED_BYTES))?;
                Node::Fixed(name, size as usize, Logical::of(kind, object))
            }
            "enum" => {
                // `names` takes a list that is missing for an empty one, but an enum must have this one.
                member(object, "symbols")?;
                let symbols: Vec<Arc<str>> = names(object, "symbols")?.into_iter().map(Arc::from).collect();
                let positions = positions(&full, symbols.iter())?;
                let default = object.get("default").and_then(|default| positions.get(default.as_str()?).copied());
                Node::Enum(Enum { name, symbols, positions, default })
            }
            _ => {
                let fields = member(object, "fields")?.as_array().ok_or("`fields` must be a list")?;
                let fields = fields.iter().map(|field| self.field(field, namespace)).collect::<Result<Vec<_>, _>>()?;
                let positions = positions(&full, fields.iter().map(|field| &field.name))?;
                Node::Record(Record { name, fields, positions })
            }
        };
        Ok(first)
    }

    fn field(&mut self, json: &Value, namespace: &str) -> Result<Field, String> {
        let object = json.as_object().ok_or("a field must be an object")?;
        Ok(Field {
            name: name(member(object, "name")?)?.into(),
            aliases: names(object, "aliases")?.into_iter().map(str::to_owned).collect(),
            node: self.node(member(object, "type")?, namespace)?,
            default: object.get("default").cloned(),
        })
    }

    fn add(&mut self, node: Node) -> Result<NodeId, String> {
        if self.nodes.len() >= limits::TYPES {
            return Err(format!("it has more than the limit of {} types", limits::TYPES));
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }
}

fn qualified(namespace: &str, short: &str) -> String {
    if namespace.is_empty() { short.to_owned() } else { format!("{namespace}.{short}") }
}

fn unqualified(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or_default()
}

fn java_class(object: &Object) -> Option<JavaClass> {
    match object.get("java-class")?.as_str()? {
        "java.math.BigDecimal" | "java.math.BigInteger" => Some(JavaClass::Number),
        "java.lang.Character" => Some(JavaClass::Character),
        class if class.ends_with("Map") => Some(JavaClass::Map),
        _ => None,
    }
}

/// A member that the object must have.
fn member<'a>(object: &'a Object, key: &str) -> Result<&'a Value, String> {
    object.get(key).ok_or_else(|| match object.get("name").and_then(Value::as_str) {
        Some(name) => format!("`{name}` has no `{key}`"),
        None => format!("a type or field has no `{key}`"),
    })
}

/// Which characters a name may have is left to the broker, whose versions differ.
fn name(json: &Value) -> Result<&str, String> {
    let name = json.as_str().filter(|name| (1..=limits::NAME_BYTES).contains(&name.len()));
    name.ok_or_else(|| format!("a name must be text of 1 to {} bytes", limits::NAME_BYTES))
}

/// A list of names, which is empty if the object has no such member.
fn names<'a>(object: &'a Object, key: &str) -> Result<Vec<&'a str>, String> {
    match object.get(key) {
        None => Ok(Vec::new()),
        Some(Value::Array(names)) => names.iter().map(name).collect(),
        Some(_) => Err(format!("`{key}` must be a list")),
    }
}

/// The position of each of a record's fields or an enum's symbols, whose names must differ.
fn positions<'a>(owner: &str, names: impl Iterator<Item = &'a Arc<str>>) -> Result<BTreeMap<Arc<str>, usize>, String> {
    let mut positions = BTreeMap::new();
    for (position, name) in names.enumerate() {
        if positions.insert(name.clone(), position).is_some() {
            return Err(format!("`{owner}` has `{name}` twice"));
        }
    }
    Ok(positions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_looked_up_in_the_enclosing_namespace_and_may_be_defined_later() {
        let text = r#"{"type": "record", "name": "shop.Order", "fields": [
            {"name": "first", "type": "Id"},
            {"name": "second", "type": {"type": "fixed", "name": "Id", "size": 4}}
        ]}"#;
        let definition = parse(text.as_bytes()).unwrap();
        let Node::Record(order) = &definition.nodes[definition.root] else { panic!("the root is a record") };
        assert_eq!(order.fields[0].node, order.fields[1].node);
        let id = &definition.nodes[order.fields[0].node];
        assert_eq!(id.kind(), "fixed");
        assert_eq!(id.full_name(), "shop.Id");
    }

    #[test]
    fn what_the_specification_forbids_is_refused() {
        for text in [r#""Undefined""#, r#"["int", "int"]"#, r#"["int", ["null"]]"#, r#"{"type": "enum", "name": "E"}"#]
        {
            assert!(parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
