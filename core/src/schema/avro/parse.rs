//! An Avro schema, from its JSON text.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::logical::Logical;
use crate::Error;
use crate::schema::{invalid, limits};

/// Types refer to each other by their place, so one can contain itself. Names are not hashed, as a peer chooses them.
pub(super) struct Definition {
    pub(super) nodes: Vec<Node>,
    pub(super) root: Id,
}

pub(super) type Id = usize;

pub(super) enum Node {
    Null,
    Boolean,
    Int(Logical),
    Long(Logical),
    Float,
    Double,
    Bytes(Logical),
    String,
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Record),
    Enum(Enum),
    Fixed(Name, usize, Logical),
}

pub(super) struct Record {
    pub(super) name: Name,
    pub(super) fields: Vec<Field>,
    pub(super) places: BTreeMap<Arc<str>, usize>,
}

pub(super) struct Field {
    pub(super) name: Arc<str>,
    pub(super) aliases: Vec<String>,
    pub(super) node: Id,
    /// Checked only when it is used, as the Java client registers schemas with defaults that do not fit.
    pub(super) default: Option<Value>,
}

pub(super) struct Enum {
    pub(super) name: Name,
    pub(super) symbols: Vec<Arc<str>>,
    pub(super) places: BTreeMap<Arc<str>, usize>,
    pub(super) default: Option<usize>,
}

pub(super) struct Name {
    pub(super) full: Arc<str>,
    pub(super) short: Arc<str>,
    /// Without their namespaces.
    pub(super) aliases: BTreeSet<String>,
}

impl Definition {
    pub(super) fn parse(text: &[u8]) -> Result<Self, Error> {
        let mut parser = Parser::default();
        let root = parser.node(&limits::json(text)?, "");
        let root = root.map_err(|why| invalid(format_args!("the Avro schema is malformed: {why}")))?;
        Ok(Self { nodes: parser.nodes, root })
    }
}

impl Node {
    pub(super) fn name(&self) -> Option<&Name> {
        match self {
            Self::Record(Record { name, .. }) | Self::Enum(Enum { name, .. }) | Self::Fixed(name, ..) => Some(name),
            _ => None,
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int(_) => "int",
            Self::Long(_) => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes(_) => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Record(_) => "record",
            Self::Enum(_) => "enum",
            Self::Fixed(..) => "fixed",
        }
    }

    /// What a union's branch goes by, as a variant of a Rust enum.
    pub(super) fn label(&self) -> &str {
        self.name().map_or(self.kind(), |name| &name.short)
    }
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    named: BTreeMap<Arc<str>, Id>,
}

type Object = Map<String, Value>;

impl Parser {
    /// It recurses no deeper than the JSON does.
    fn node(&mut self, json: &Value, namespace: &str) -> Result<Id, String> {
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
            name => {
                let id = self.named.get(&*format!("{namespace}.{name}")).or_else(|| self.named.get(name));
                return id.copied().ok_or_else(|| format!("the type `{name}` is not defined"));
            }
        };
        self.add(node)
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<Id, String> {
        if branches.len() > limits::BRANCHES {
            return Err(format!("a union has more than the limit of {} branches", limits::BRANCHES));
        }
        let ids = branches.iter().map(|branch| self.node(branch, namespace)).collect::<Result<Vec<_>, _>>()?;
        let mut seen = BTreeSet::new();
        for node in ids.iter().map(|&id| &self.nodes[id]) {
            let name = node.name().map(|name| &*name.full);
            if matches!(node, Node::Union(_)) {
                return Err("a union is directly inside another".to_owned());
            } else if !seen.insert((node.kind(), name)) {
                return Err(format!("a union has `{}` twice", node.label()));
            }
        }
        self.add(Node::Union(ids))
    }

    fn define(&mut self, kind: &str, object: &Object, namespace: &str) -> Result<Id, String> {
        let (given, namespace) =
            (name(member(object, "name")?)?, object.get("namespace").and_then(Value::as_str).unwrap_or(namespace));
        let (namespace, short) = given.rsplit_once('.').unwrap_or((namespace, given));
        if namespace.len() > limits::NAME_BYTES {
            return Err(format!("a namespace is longer than the limit of {} bytes", limits::NAME_BYTES));
        }
        let full: Arc<str> = if namespace.is_empty() { short.into() } else { format!("{namespace}.{short}").into() };
        let unqualified = |alias: &str| alias.rsplit('.').next().unwrap_or_default().to_owned();
        let aliases = names(object, "aliases")?.into_iter().map(unqualified).collect();
        let name = Name { full: full.clone(), short: short.into(), aliases };
        // A record's fields can refer to it, so it has its place and name before they are read.
        let stub = Name { aliases: BTreeSet::new(), full: full.clone(), short: name.short.clone() };
        let id = self.add(Node::Record(Record { name: stub, fields: Vec::new(), places: BTreeMap::new() }))?;
        if self.named.insert(full.clone(), id).is_some() {
            return Err(format!("`{full}` is defined twice"));
        }
        self.nodes[id] = match kind {
            "fixed" => {
                let size = member(object, "size")?.as_u64().filter(|&size| size <= limits::FIXED_BYTES as u64);
                let size =
                    size.ok_or_else(|| format!("the size of `{full}` must be from 0 to {}", limits::FIXED_BYTES))?;
                Node::Fixed(name, size as usize, Logical::of(kind, object))
            }
            "enum" => {
                member(object, "symbols")?;
                let symbols: Vec<Arc<str>> = names(object, "symbols")?.into_iter().map(Arc::from).collect();
                let places = places(&full, symbols.iter())?;
                let default = object.get("default").and_then(|default| places.get(default.as_str()?).copied());
                Node::Enum(Enum { name, symbols, places, default })
            }
            _ => {
                let fields = member(object, "fields")?.as_array().ok_or("`fields` must be a list")?;
                let fields = fields.iter().map(|field| self.field(field, namespace)).collect::<Result<Vec<_>, _>>()?;
                Node::Record(Record { name, places: places(&full, fields.iter().map(|field| &field.name))?, fields })
            }
        };
        Ok(id)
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

    fn add(&mut self, node: Node) -> Result<Id, String> {
        if self.nodes.len() >= limits::TYPES {
            return Err(format!("it has more than the limit of {} types", limits::TYPES));
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }
}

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

fn names<'a>(object: &'a Object, key: &str) -> Result<Vec<&'a str>, String> {
    match object.get(key) {
        None => Ok(Vec::new()),
        Some(Value::Array(names)) => names.iter().map(name).collect(),
        Some(_) => Err(format!("`{key}` must be a list")),
    }
}

fn places<'a>(owner: &str, names: impl Iterator<Item = &'a Arc<str>>) -> Result<BTreeMap<Arc<str>, usize>, String> {
    let mut places = BTreeMap::new();
    for (place, name) in names.enumerate() {
        if places.insert(name.clone(), place).is_some() {
            return Err(format!("`{owner}` has `{name}` twice"));
        }
    }
    Ok(places)
}
