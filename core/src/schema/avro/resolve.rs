//! The steps that read a writer's datum as a reader's value, by the rules under "Schema Resolution" in Avro's
//! specification.
//!
//! A datum can be read only by the schema that it was written with, and the program wants values of its own schema.
//! The two are compared once, here, and the result is a [`Plan`] that serves every message of that version.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::definition::{Definition, Enum, Naming, Node, NodeId, Record, Width};
use super::encode::encode_default;
use super::logical::Logical;
use crate::error::Error;
use crate::schema::{invalid, limits};

/// How to read the data of one writer's schema. Steps refer to each other by [`StepId`], as types can be recursive.
pub(super) struct Plan {
    steps: Vec<Step>,
}

impl Plan {
    /// The step that reads the whole datum.
    pub(super) const ROOT: StepId = 0;

    /// It fails only for schemas that are over the limit. Types that do not match become an [`Action::Fail`].
    pub(super) fn new(writer: &Definition, reader: &Definition) -> Result<Self, Error> {
        let mut planner = Planner { writer, reader, requests: Vec::new(), ids: FxHashMap::default(), work: 0 };
        let read = TypeRef::Reader(reader.root);
        // A schema that reads its own data has the very same type on both sides, so each branch of a union is read as
        // itself and never as a likelier one.
        let written = if std::ptr::eq(writer, reader) { read } else { TypeRef::Writer(writer.root) };
        planner.request(Request::new(written, read));
        let mut steps = Vec::new();
        while let Some(&request) = planner.requests.get(steps.len()) {
            if planner.work > limits::RESOLUTION_WORK {
                return Err(invalid("the writer's and the reader's schemas are over the limit of what is resolved"));
            }
            let step = planner.step(request);
            if let Action::Fail(why) = &step.action {
                planner.work += why.len() / 64;
            }
            steps.push(step);
        }
        Ok(Self { steps })
    }

    #[inline]
    pub(super) fn steps(&self) -> &[Step] {
        &self.steps
    }
}

/// An index into a plan's steps.
pub(super) type StepId = usize;

/// How one of the writer's types is read as one of the reader's.
pub(super) struct Step {
    pub(super) action: Action,
    /// The [short name](Node::short_name) of the reader's type.
    pub(super) short_name: Arc<str>,
    /// The [full name](Node::full_name) of the reader's type.
    pub(super) full_name: Arc<str>,
    /// Whether JSON names the branch of the reader's union that this is.
    pub(super) naming: Naming,
}

/// What the datum holds at a step. So a float that the reader takes as a double is `Float`.
pub(super) enum Action {
    Null,
    Boolean,
    /// An int or a long, with the writer's width and logical type.
    Integer {
        width: Width,
        written: Logical,
        read: ReadAs,
    },
    Float,
    Double,
    /// Without a size, its length comes first.
    Bytes(Option<usize>, Logical),
    String,
    /// What each of the writer's symbols is read as.
    Enum(Vec<Symbol>),
    Array(StepId),
    Map(StepId),
    /// A step for each of the writer's branches.
    Union(Vec<StepId>),
    Record {
        fields: Vec<FieldStep>,
        /// Whether the reader's fields come in the reader's order. A tuple has no names, so it needs that.
        in_order: bool,
    },
    /// A mismatch, which matters only if a datum leads here: no message may ever use that branch of a union.
    Fail(String),
}

/// The reader's type for a writer's integer. The specification lets an int become a long, and both a float or a double.
#[derive(Clone, Copy)]
pub(super) enum ReadAs {
    Int(Logical),
    Long(Logical),
    Float,
    Double,
}

pub(super) enum Symbol {
    /// The reader's symbol of the same name, or else the reader's default.
    Known(Arc<str>),
    /// The writer's symbol, for the error, as the reader has neither.
    Unknown(Arc<str>),
}

pub(super) struct FieldStep {
    /// The reader's name for the field, or the writer's if it is skipped.
    pub(super) name: Arc<str>,
    pub(super) step: StepId,
    pub(super) source: FieldSource,
}

pub(super) enum FieldSource {
    Written,
    /// The reader has no such field.
    Skipped,
    /// The writer has no such field, and this is the reader's default as a datum.
    Default(Vec<u8>),
}

/// Makes a plan's steps. One that needs further steps, as a record does for its fields, only requests them and gets
/// their ids. Working through the list of requests takes no stack, however long a chain of types is, and a recursive
/// type ends at a request that was made before.
struct Planner<'a> {
    writer: &'a Definition,
    reader: &'a Definition,
    /// By [`StepId`].
    requests: Vec<Request>,
    ids: FxHashMap<Request, StepId>,
    /// Roughly how many types, fields and symbols were looked at. Cheaper things, such as bytes, count as a fraction.
    work: usize,
}

impl<'a> Planner<'a> {
    fn node(&self, of: TypeRef) -> &'a Node {
        match of {
            TypeRef::Writer(id) => &self.writer.nodes[id],
            TypeRef::Reader(id) => &self.reader.nodes[id],
        }
    }

    fn naming(&self, union: TypeRef, branches: &[NodeId], index: usize) -> Naming {
        match union {
            TypeRef::Writer(_) => self.writer.naming(branches, index),
            TypeRef::Reader(_) => self.reader.naming(branches, index),
        }
    }

    /// The id of the step, which is made later if it is a new one.
    fn request(&mut self, request: Request) -> StepId {
        self.work += 1;
        *self.ids.entry(request).or_insert_with(|| {
            self.requests.push(request);
            self.requests.len() - 1
        })
    }

    fn step(&mut self, request: Request) -> Step {
        let Request { from, mut to, names_must_match, mut naming } = request;
        let written = self.node(from);
        if let Node::Union(branches) = written {
            let action = Action::Union(self.written_union(from, branches, to));
            return Step { action, short_name: "union".into(), full_name: "union".into(), naming };
        }
        if let Node::Union(branches) = self.node(to) {
            self.work += branches.len() / 16;
            if let Some(index) = self.best_branch(request, branches) {
                naming = self.naming(to, branches, index);
                to = to.sibling(branches[index]);
            }
        }
        let read = self.node(to);
        let is_misnamed = names_must_match && likeness(written, read) == Some(Likeness::OtherName);
        let action = match self.action(from, to) {
            Some(action) if !is_misnamed => action,
            _ => Action::Fail(format!("the writer's `{}` cannot be read as `{}`", describe(written), describe(read))),
        };
        match read.name() {
            Some(name) => Step { action, short_name: name.short.clone(), full_name: name.full.clone(), naming },
            None => {
                let kind: Arc<str> = read.kind().into();
                Step { action, short_name: kind.clone(), full_name: kind, naming }
            }
        }
    }

    /// A step for each branch of the writer's union `from`. Each is resolved against the reader's type by itself.
    fn written_union(&mut self, from: TypeRef, branches: &[NodeId], to: TypeRef) -> Vec<StepId> {
        let told_apart_by_name: Vec<&str> = ["record", "enum", "fixed"]
            .into_iter()
            .filter(|kind| self.count_of_kind(from, branches, kind) > 1)
            .collect();
        let mut steps = Vec::new();
        for (index, &id) in branches.iter().enumerate() {
            let branch = from.sibling(id);
            let request = if from == to {
                Request { naming: self.naming(to, branches, index), ..Request::new(branch, branch) }
            } else {
                let names_must_match = told_apart_by_name.contains(&self.node(branch).kind());
                Request { names_must_match, ..Request::new(branch, to) }
            };
            steps.push(self.request(request));
        }
        steps
    }

    /// The index of the branch of the reader's union that reads the writer's type. Among equals it is the first.
    ///
    /// A named type that has no namesake is read as the only one of its kind, as in Java.
    fn best_branch(&self, request: Request, branches: &[NodeId]) -> Option<usize> {
        let written = self.node(request.from);
        let (best, index) = branches
            .iter()
            .enumerate()
            .filter_map(|(index, &id)| Some((likeness(written, self.node(request.to.sibling(id)))?, index)))
            .min()?;
        if best == Likeness::OtherName
            && (request.names_must_match || self.count_of_kind(request.to, branches, written.kind()) != 1)
        {
            return None;
        }
        Some(index)
    }

    fn count_of_kind(&self, union: TypeRef, branches: &[NodeId], kind: &str) -> usize {
        branches.iter().filter(|&&id| self.node(union.sibling(id)).kind() == kind).count()
    }

    /// `None` if the writer's type cannot be read as the reader's.
    fn action(&mut self, from: TypeRef, to: TypeRef) -> Option<Action> {
        let written = self.node(from);
        let read = self.node(to);
        Some(match (written, read) {
            (Node::Null, Node::Null) => Action::Null,
            (Node::Boolean, Node::Boolean) => Action::Boolean,
            (&Node::Int(logical), _) => integer(Width::Bits32, logical, read)?,
            (&Node::Long(logical), _) => integer(Width::Bits64, logical, read)?,
            (Node::Float, Node::Float | Node::Double) => Action::Float,
            (Node::Double, Node::Double) => Action::Double,
            (Node::String | Node::Bytes(Logical::None), Node::String) => Action::String,
            (Node::String, Node::Bytes(Logical::None)) => Action::Bytes(None, Logical::None),
            (Node::Bytes(logical), &Node::Bytes(wanted)) if logical.is_readable_as(wanted) => {
                Action::Bytes(None, wanted)
            }
            (Node::Fixed(_, size, logical), Node::Fixed(_, wanted_size, wanted))
                if size == wanted_size && logical.is_readable_as(*wanted) =>
            {
                Action::Bytes(Some(*size), *wanted)
            }
            (Node::Enum(written), Node::Enum(read)) => {
                self.work += written.symbols.len();
                Action::Enum(written.symbols.iter().map(|symbol| symbol_in(read, symbol)).collect())
            }
            (&Node::Array(item), &Node::Array(wanted)) => {
                Action::Array(self.request(Request::new(from.sibling(item), to.sibling(wanted))))
            }
            (&Node::Map(item), &Node::Map(wanted)) => {
                Action::Map(self.request(Request::new(from.sibling(item), to.sibling(wanted))))
            }
            (Node::Record(written), Node::Record(read)) => self.record(from, written, to, read),
            _ => return None,
        })
    }

    /// The writer's fields in the writer's order, which is the datum's, and then the reader's defaults.
    fn record(&mut self, from: TypeRef, written: &Record, to: TypeRef, read: &Record) -> Action {
        let FieldMatches { targets, missing } = match_fields(written, read);
        self.work += written.fields.len() + read.fields.len();
        let mut fields = Vec::new();
        for (field, target) in written.fields.iter().zip(&targets) {
            let written_type = from.sibling(field.node);
            if let Some(position) = *target {
                let wanted = &read.fields[position];
                let step = self.request(Request::new(written_type, to.sibling(wanted.node)));
                fields.push(FieldStep { name: wanted.name.clone(), step, source: FieldSource::Written });
            } else {
                // A field has no length before it, so the only way past it is to read it, as its own type.
                let step = self.request(Request::new(written_type, written_type));
                fields.push(FieldStep { name: field.name.clone(), step, source: FieldSource::Skipped });
            }
        }
        for &position in &missing {
            let field = &read.fields[position];
            let datum = match encode_default(self.reader, field) {
                Ok(datum) => datum,
                Err(fault) => {
                    // The encoder may have gone as far as its own limit before it failed, so this counts for much.
                    self.work += limits::RESOLUTION_WORK / 1024;
                    return Action::Fail(format!(
                        "the writer's `{}` has no field `{}`, and {fault}",
                        written.name.full, field.name
                    ));
                }
            };
            self.work += datum.len() / 16;
            let read_type = to.sibling(field.node);
            let step = self.request(Request::new(read_type, read_type));
            fields.push(FieldStep { name: field.name.clone(), step, source: FieldSource::Default(datum) });
        }
        Action::Record { fields, in_order: targets.iter().flatten().chain(&missing).is_sorted() }
    }
}

/// A step that is needed: one that reads the type `from` as the type `to`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Request {
    from: TypeRef,
    to: TypeRef,
    /// Whether `from` is one of several records, enums or fixeds in the writer's union. Its name is then what tells it
    /// from the others, so it is not read as a type of another name.
    names_must_match: bool,
    naming: Naming,
}

impl Request {
    fn new(from: TypeRef, to: TypeRef) -> Self {
        Self { from, to, names_must_match: false, naming: Naming::Never }
    }
}

/// A type of one of the two schemas. Either can be on either side of a [`Request`]: a skipped field is read as the
/// writer's own type, and a default is written as the reader's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TypeRef {
    Writer(NodeId),
    Reader(NodeId),
}

impl TypeRef {
    /// Another type of the same schema.
    fn sibling(self, id: NodeId) -> Self {
        match self {
            Self::Writer(_) => Self::Writer(id),
            Self::Reader(_) => Self::Reader(id),
        }
    }
}

/// How the fields of two records correspond, as positions among the reader's fields.
struct FieldMatches {
    /// For each of the writer's fields, the reader's, if it has one.
    targets: Vec<Option<usize>>,
    /// The reader's fields that the writer lacks.
    missing: Vec<usize>,
}

/// Fields are matched by name first. An alias takes only a writer's field that is left over.
fn match_fields(written: &Record, read: &Record) -> FieldMatches {
    let mut targets: Vec<_> = written.fields.iter().map(|field| read.positions.get(&field.name).copied()).collect();
    let mut missing = Vec::new();
    for (position, field) in read.fields.iter().enumerate() {
        if written.positions.contains_key(&field.name) {
            continue;
        }
        let mut aliased = field.aliases.iter().filter_map(|alias| written.positions.get(alias.as_str()));
        match aliased.find(|&&index| targets[index].is_none()) {
            Some(&index) => targets[index] = Some(position),
            None => missing.push(position),
        }
    }
    FieldMatches { targets, missing }
}

fn integer(width: Width, written: Logical, read: &Node) -> Option<Action> {
    let read = match *read {
        Node::Int(wanted) if width == Width::Bits32 && written.is_readable_as(wanted) => ReadAs::Int(wanted),
        Node::Long(wanted) if written.is_readable_as(wanted) => ReadAs::Long(wanted),
        Node::Float => ReadAs::Float,
        Node::Double => ReadAs::Double,
        _ => return None,
    };
    Some(Action::Integer { width, written, read })
}

fn symbol_in(read: &Enum, written: &Arc<str>) -> Symbol {
    match read.positions.get(written).copied().or(read.default) {
        Some(position) => Symbol::Known(read.symbols[position].clone()),
        None => Symbol::Unknown(written.clone()),
    }
}

/// How well a reader's type suits a writer's, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// The same kind, and the same full name if it has one.
    Same,
    /// A promotion, as from an int to a long, or a name that agrees only by an alias or without its namespace.
    Compatible,
    /// The same kind under another name.
    OtherName,
}

fn likeness(written: &Node, read: &Node) -> Option<Likeness> {
    if written.kind() == read.kind() {
        let (Some(name), Some(wanted)) = (written.name(), read.name()) else {
            return Some(Likeness::Same);
        };
        return Some(if name.short != wanted.short && !wanted.aliases.contains(&*name.short) {
            Likeness::OtherName
        } else if name.full != wanted.full {
            Likeness::Compatible
        } else {
            Likeness::Same
        });
    }
    match (written, read) {
        (Node::Int(_), Node::Long(_))
        | (Node::Int(_) | Node::Long(_), Node::Float | Node::Double)
        | (Node::Float, Node::Double)
        | (Node::String, Node::Bytes(_))
        | (Node::Bytes(_), Node::String) => Some(Likeness::Compatible),
        _ => None,
    }
}

/// A type as an error names it, with what can make two of one name differ.
fn describe(node: &Node) -> String {
    match node {
        Node::Int(logical) | Node::Long(logical) | Node::Bytes(logical) if *logical != Logical::None => {
            format!("{} as {logical:?}", node.kind())
        }
        Node::Fixed(name, size, _) => format!("{} of {size} bytes", name.full),
        _ => node.full_name().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::schema::avro::decode::decode;
    use crate::schema::avro::decoder::Target;
    use crate::schema::avro::parse::parse;

    fn read(writer: &str, reader: &str, datum: &[u8]) -> Option<Value> {
        let plan = Plan::new(&parse(writer.as_bytes()).unwrap(), &parse(reader.as_bytes()).unwrap()).unwrap();
        decode(&plan, Target::Json, datum).ok()
    }

    #[test]
    fn fields_are_skipped_renamed_and_given_defaults() {
        let writer = r#"{"type": "record", "name": "R", "fields": [
            {"name": "gone", "type": "string"}, {"name": "old", "type": "int"}
        ]}"#;
        let reader = r#"{"type": "record", "name": "R", "fields": [
            {"name": "added", "type": "int", "default": 7}, {"name": "new", "type": "long", "aliases": ["old"]}
        ]}"#;
        assert_eq!(read(writer, reader, &[2, b'x', 6]), Some(json!({"added": 7, "new": 3})));
    }

    #[test]
    fn a_mismatch_fails_only_the_data_that_lead_to_it() {
        assert_eq!(read(r#"["int", "string"]"#, r#""long""#, &[0, 6]), Some(json!(3)));
        assert_eq!(read(r#"["int", "string"]"#, r#""long""#, &[2, 0]), None);
    }
}
