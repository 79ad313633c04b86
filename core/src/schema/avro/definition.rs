//! An Avro schema in memory: a table of types, which `parse` fills from the schema's text.
//!
//! These are plain records that do not change once they are parsed. The encoder walks them directly, and the decoder
//! follows a plan that is made from two of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::logical::Logical;

/// A whole schema.
///
/// Types refer to each other by [`NodeId`], so one can contain itself. Maps by name are ordered and not hashed: a peer
/// chooses the names, and could choose ones that collide.
pub(super) struct Definition {
    pub(super) nodes: Vec<Node>,
    /// The type of a whole datum.
    pub(super) root: NodeId,
    /// For each union that has a branch to name in JSON, the naming of every branch. The key is the union's branches.
    pub(super) namings: BTreeMap<Vec<NodeId>, Vec<Naming>>,
    pub(super) java_classes: BTreeMap<NodeId, JavaClass>,
}

impl Definition {
    /// Whether a value can leave the field out.
    pub(super) fn is_optional(&self, field: &Field) -> bool {
        let is_null = |id: NodeId| matches!(self.nodes[id], Node::Null);
        field.default.is_some()
            || is_null(field.node)
            || matches!(&self.nodes[field.node], Node::Union(branches) if branches.iter().copied().any(is_null))
    }

    /// How the branch at `index` of a union of this schema shows as JSON.
    pub(super) fn naming(&self, branches: &[NodeId], index: usize) -> Naming {
        self.namings.get(branches).map_or(Naming::Never, |namings| namings[index])
    }
}

/// An index into [`Definition::nodes`].
pub(super) type NodeId = usize;

/// One Avro type.
pub(super) enum Node {
    Null,
    Boolean,
    Int(Logical),
    Long(Logical),
    Float,
    Double,
    Bytes(Logical),
    String,
    /// With the type of its items.
    Array(NodeId),
    /// With the type of its values. Its keys are strings.
    Map(NodeId),
    /// With its branches.
    Union(Vec<NodeId>),
    Record(Record),
    Enum(Enum),
    /// With its size in bytes.
    Fixed(Name, usize, Logical),
}

impl Node {
    pub(super) fn name(&self) -> Option<&Name> {
        match self {
            Self::Record(Record { name, .. }) | Self::Enum(Enum { name, .. }) | Self::Fixed(name, ..) => Some(name),
            _ => None,
        }
    }

    /// The specification's word for this kind of type.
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

    /// Its name without the namespace, or else its kind. A variant of a Rust enum stands for a union's branch by this.
    pub(super) fn short_name(&self) -> &str {
        self.name().map_or(self.kind(), |name| &name.short)
    }

    /// Its name with the namespace, or else its kind. JSON names a union's branch by this.
    pub(super) fn full_name(&self) -> &str {
        self.name().map_or(self.kind(), |name| &name.full)
    }
}

pub(super) struct Record {
    pub(super) name: Name,
    pub(super) fields: Vec<Field>,
    /// By a field's name, its position in `fields`.
    pub(super) positions: BTreeMap<Arc<str>, usize>,
}

pub(super) struct Field {
    pub(super) name: Arc<str>,
    /// Other names that a writer's schema may have for it.
    pub(super) aliases: Vec<String>,
    pub(super) node: NodeId,
    /// Checked only when it is used, as the Java client registers schemas with defaults that do not fit.
    pub(super) default: Option<Value>,
}

pub(super) struct Enum {
    pub(super) name: Name,
    pub(super) symbols: Vec<Arc<str>>,
    /// By a symbol, its position in `symbols`, which is what a datum holds.
    pub(super) positions: BTreeMap<Arc<str>, usize>,
    /// The position of the symbol that is read in place of a writer's symbol that this enum lacks.
    pub(super) default: Option<usize>,
}

/// The name of a record, an enum or a fixed.
pub(super) struct Name {
    /// With its namespace, as in `shop.Order`.
    pub(super) full: Arc<str>,
    /// Without it, as in `Order`.
    pub(super) short: Arc<str>,
    /// Other names that a writer's schema may have for the type, without their namespaces.
    pub(super) aliases: BTreeSet<String>,
}

/// The size of a number: 32 bits for `int` and `float`, and 64 for `long` and `double`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Width {
    Bits32,
    Bits64,
}

/// When JSON wraps the value of a union's branch in an object that names the branch. `branches.rs` works it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Naming {
    Never,
    Always,
    /// A float that is not finite is text, which another branch would take.
    UnlessFinite,
    /// A date or a time outside the calendar is a number, which a `long` would take.
    UnlessInCalendar,
}

/// A `java-class` that Jackson writes in another form than the Avro type suggests.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JavaClass {
    /// A `string` that is written as a number.
    Number,
    /// An `int` that is written as text.
    Character,
    /// An array of pairs that is written as an object.
    Map,
}
