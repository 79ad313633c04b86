//! Writes a value as a datum of a schema.
//!
//! The [`Encoder`] owns the output, the limits, and the choice of a union's branch. For each value it makes a [`Slot`],
//! which is the serde serializer. A value that has parts goes on through a [`Compound`](super::compound::Compound).

use std::ops::Range;

use serde::Serialize;

use super::definition::{Definition, Field, Node, NodeId};
use super::fault::{Cause, Fault};
use super::slot::Slot;
use super::varint;
use crate::schema::limits;
use crate::schema::tree::Tree;

/// Appends a value of a serde type.
pub(super) fn encode<T: Serialize>(schema: &Definition, value: &T, out: &mut Vec<u8>) -> Result<(), Fault> {
    Encoder::new(schema, Origin::Typed, out).write(schema.root, value)
}

/// Appends a JSON value.
pub(super) fn encode_json(schema: &Definition, value: &Tree<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
    value.write_as(schema.root, &mut Encoder::new(schema, Origin::Json, out))
}

/// The default of a reader's field as a datum, to be read in place of a field that the writer lacks.
pub(super) fn encode_default(schema: &Definition, field: &Field) -> Result<Vec<u8>, Fault> {
    if field.default.is_none() {
        return Err(Fault::new("the reader's has no default"));
    }
    let mut out = Vec::new();
    Encoder::new(schema, Origin::Default, &mut out)
        .missing_field(field)
        .map_err(|fault| Fault::new(format_args!("the reader's default does not fit: {fault}")))?;
    Ok(out)
}

/// The state of writing one datum.
pub(super) struct Encoder<'a> {
    schema: &'a Definition,
    /// The schema's types, one pointer nearer, since every value looks one up.
    nodes: &'a [Node],
    out: &'a mut Vec<u8>,
    origin: Origin,
    /// How many records, arrays and maps are open.
    depth: usize,
    /// In bytes, the work that the value itself does not account for: defaults, and branches that were tried in vain.
    /// A schema can make either grow exponentially with the depth of a small value, so it has a limit.
    extra_work: usize,
    choice: Choice,
}

impl<'a> Encoder<'a> {
    fn new(schema: &'a Definition, origin: Origin, out: &'a mut Vec<u8>) -> Self {
        Self { schema, nodes: &schema.nodes, out, origin, depth: 0, extra_work: 0, choice: Choice::default() }
    }

    #[inline]
    pub(super) fn node(&self, id: NodeId) -> &'a Node {
        let nodes = self.nodes;
        &nodes[id]
    }

    #[inline]
    pub(super) fn origin(&self) -> Origin {
        self.origin
    }

    /// Whether JSON names any branch of this union.
    pub(super) fn has_named_branches(&self, branches: &[NodeId]) -> bool {
        self.schema.namings.contains_key(branches)
    }

    /// Writes a value as the type `id`.
    #[inline]
    pub(super) fn write<T: Serialize + ?Sized>(&mut self, id: NodeId, value: &T) -> Result<(), Fault> {
        self.with_slot(id, |slot| value.serialize(slot))
    }

    /// Writes a JSON number from its text, so that a decimal gets all its digits.
    pub(super) fn json_number(&mut self, id: NodeId, text: &str) -> Result<(), Fault> {
        // As an integer, a negative zero would lose its sign.
        if let Ok(integer) = text.parse::<i64>()
            && text != "-0"
        {
            return self.write(id, &integer);
        }
        let double = text.parse::<f64>().map_err(Fault::new)?;
        self.with_slot(id, |slot| slot.json_number(text, double))
    }

    /// Writes a map's key or a field's name as a string.
    pub(super) fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Fault> {
        key.serialize(Slot::for_key(self))
    }

    /// Writes a field that the value does not have: its default, or else null.
    pub(super) fn missing_field(&mut self, field: &Field) -> Result<(), Fault> {
        let start = self.out.len();
        let outer = std::mem::replace(&mut self.origin, Origin::Default);
        let written = match &field.default {
            Some(default) => self.default_value(field.node, default).map_err(|fault| {
                if outer == Origin::Default {
                    // The outermost default is the one that the error names. This field is a step on the way from it.
                    return fault.within(&field.name);
                }
                let text = format_args!("the default of `{}` cannot be used: {fault}", field.name);
                Fault::with_cause(fault.cause(), text)
            }),
            None => self
                .write(field.node, &())
                .map_err(|_| Fault::new(format_args!("the field `{}` is missing", field.name))),
        };
        self.origin = outer;
        written?;
        // A value can leave out a great many nulls, and they cost little.
        let is_null = field.default.as_ref().is_none_or(serde_json::Value::is_null);
        let overhead = if is_null && outer != Origin::Default { 1 } else { OVERHEAD };
        self.spend(self.out.len() - start + overhead)
    }

    fn default_value(&mut self, id: NodeId, default: &serde_json::Value) -> Result<(), Fault> {
        let tree = Tree::from_value(default).map_err(|error| Fault::new(error.text()))?;
        tree.write_as(id, self)
    }

    /// Has `fill` write a value of the type `id`. For a union, it can be called several times.
    #[inline]
    fn with_slot(&mut self, id: NodeId, fill: impl Fn(Slot<'_, 'a>) -> Result<(), Fault>) -> Result<(), Fault> {
        let node = self.node(id);
        if !matches!(node, Node::Union(_)) {
            return fill(Slot::new(self, node, 0));
        }
        // This value can be a part of a branch that an outer union is trying, and that union needs its choice back.
        let outer = self.choice;
        let result = self.try_branches(node, fill);
        self.choice = outer;
        result
    }

    /// Writes the value as one branch after another, until one fits. If none does, the likeliest one's fault is given.
    ///
    /// Two records can suit a struct's name equally well. Taking the first that fits would be a guess, so the others
    /// are tried too, behind the bytes that are written, and the value is refused if a second one fits.
    ///
    /// `encode_json::object_in_union` also chooses by trial, and has a loop of its own because it knows more. It sees
    /// an object's members, so it ranks all candidates by their fields before it writes a byte, and walks that list.
    /// Serde shows a value only by serializing it, so there is no list here: each attempt ranks the branches inside
    /// `fill`, by the value's kind and name, and only then does `self.choice` say whether another is worth making. The
    /// two also count different work toward the limit, and only JSON has a way to name the branch that is meant.
    #[inline]
    fn try_branches(&mut self, node: &'a Node, fill: impl Fn(Slot<'_, 'a>) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut attempt = 0;
        let mut first_fault: Option<Fault> = None;
        // The record that has fitted, while those that are tied with it are tried.
        let mut written: Option<NodeId> = None;
        loop {
            let checkpoint = self.checkpoint();
            self.choice = Choice::default();
            match fill(Slot::new(self, node, attempt)) {
                Ok(()) => {
                    if let Some(earlier) = written {
                        return Err(self.ambiguous(earlier, self.choice.branch));
                    }
                    if !self.choice.is_tied {
                        return Ok(());
                    }
                    written = Some(self.choice.branch);
                }
                Err(fault) if fault.cause() == Cause::Final => return Err(fault),
                Err(fault) => {
                    if written.is_none() && !self.choice.has_more {
                        return Err(first_fault.unwrap_or(fault));
                    }
                    first_fault = first_fault.or(Some(fault));
                    self.undo(checkpoint)?;
                    if written.is_some() && !self.choice.is_tied {
                        return Ok(());
                    }
                }
            }
            attempt += 1;
        }
    }

    /// The type to write a value as, where the schema has `node`. `rank` says how well a type suits the value: `None`
    /// for not at all, and otherwise the lower the better. `what` is the value's name in an error.
    ///
    /// Of a union, this takes the best branch that `attempt` earlier attempts have not had, and writes its index.
    #[inline(always)]
    pub(super) fn select(
        &mut self,
        node: &'a Node,
        attempt: usize,
        what: &str,
        rank: impl Fn(&Node) -> Option<u8>,
    ) -> Result<&'a Node, Fault> {
        let Node::Union(branches) = node else {
            return if rank(node).is_some() { Ok(node) } else { Err(self.misfit(node, what)) };
        };
        let nodes = self.nodes;
        // Pairs of a rank and an index, so that among equals the schema's order decides. They are searched again for
        // each attempt, since sorting them would take an allocation for every nullable field.
        let ranked = || branches.iter().enumerate().filter_map(|(index, &id)| Some((rank(&nodes[id])?, index)));
        let mut best = ranked().min();
        for _ in 0..attempt {
            self.spend(branches.len())?;
            best = ranked().filter(|&other| Some(other) > best).min();
        }
        let Some((best_rank, index)) = best else {
            return Err(self.misfit(node, what));
        };
        let branch = branches[index];
        let next = ranked().filter(|&other| Some(other) > best).min();
        let is_tied =
            matches!(nodes[branch], Node::Record(_)) && next.is_some_and(|(next_rank, _)| next_rank == best_rank);
        self.choice = Choice { branch, has_more: next.is_some(), is_tied };
        self.long(index as i64);
        Ok(&nodes[branch])
    }

    /// The state to go back to if the branch that is tried next does not fit.
    #[inline]
    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { length: self.out.len(), depth: self.depth }
    }

    /// Takes back a vain try at a branch.
    pub(super) fn undo(&mut self, checkpoint: Checkpoint) -> Result<(), Fault> {
        self.spend(self.out.len() - checkpoint.length + OVERHEAD)?;
        self.out.truncate(checkpoint.length);
        self.depth = checkpoint.depth;
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.extra_work += bytes;
        if self.extra_work > limits::ENCODING_WORK {
            let text = "the value is over the limit of defaults and of tries at a union's branches";
            return Err(Fault::with_cause(Cause::Final, text));
        }
        Ok(())
    }

    /// Goes into a value that has parts. Each level takes stack, and a default can contain itself without end.
    #[inline]
    pub(super) fn enter(&mut self) -> Result<(), Fault> {
        self.depth += 1;
        if self.depth > limits::DEPTH {
            let text = format_args!("the value is nested deeper than the limit of {}", limits::DEPTH);
            return Err(Fault::with_cause(Cause::Final, text));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn leave(&mut self) {
        self.depth -= 1;
    }

    #[cold]
    pub(super) fn misfit(&self, node: &Node, what: &str) -> Fault {
        match node {
            Node::Union(branches) => Fault::misfit(what, branches.iter().map(|&id| &self.nodes[id])),
            node => Fault::misfit(what, [node]),
        }
    }

    #[cold]
    fn ambiguous(&self, one: NodeId, other: NodeId) -> Fault {
        let one = self.nodes[one].full_name();
        let other = self.nodes[other].full_name();
        let text = format_args!("the value fits both `{one}` and `{other}`, and is named for neither");
        Fault::with_cause(Cause::Final, text)
    }

    /// Writes a number as Avro writes every integer, length, count and index.
    #[inline]
    pub(super) fn long(&mut self, number: i64) {
        varint::write(self.out, number);
    }

    /// `node` is an int or a long.
    #[inline]
    pub(super) fn integer(&mut self, node: &Node, number: i64) -> Result<(), Fault> {
        if matches!(node, Node::Int(_)) && i32::try_from(number).is_err() {
            return Err(Fault::new(format_args!("{number} does not fit an int")));
        }
        self.long(number);
        Ok(())
    }

    /// `node` is a string or bytes, whose length comes first, or a fixed, whose length is the schema's.
    #[inline]
    pub(super) fn bytes(&mut self, node: &Node, bytes: &[u8]) -> Result<(), Fault> {
        match node {
            Node::Fixed(name, size, _) if *size != bytes.len() => {
                return Err(Fault::new(format_args!("`{}` takes {size} bytes, not {}", name.full, bytes.len())));
            }
            Node::Fixed(..) => {}
            _ => self.long(bytes.len() as i64),
        }
        self.raw(bytes);
        Ok(())
    }

    /// Appends bytes as they are.
    #[inline]
    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    // Serde does not always hand parts over as Avro wants them: a list's length can be unknown, and fields can come in
    // another order. They are written as they come, and the methods below put the output right afterwards.

    /// Where in the output the next byte goes.
    #[inline]
    pub(super) fn offset(&self) -> usize {
        self.out.len()
    }

    pub(super) fn written_since(&self, offset: usize) -> &[u8] {
        &self.out[offset..]
    }

    pub(super) fn insert_long(&mut self, offset: usize, number: i64) {
        let end = self.out.len();
        self.long(number);
        let length = self.out.len() - end;
        self.out[offset..].rotate_right(length);
    }

    /// Appends a copy of earlier output.
    pub(super) fn repeat(&mut self, range: Range<usize>) {
        self.out.extend_from_within(range);
    }

    pub(super) fn remove(&mut self, range: Range<usize>) {
        self.out.drain(range);
    }
}

/// What can be written: a value of a serde type, or JSON.
pub(super) trait Encodable {
    fn write_as(&self, id: NodeId, encoder: &mut Encoder<'_>) -> Result<(), Fault>;

    /// Its value if it is an integer, as one of a list of bytes or a part of a `SystemTime` must be.
    fn as_integer(&self) -> Option<i64>;
}

impl<T: Serialize + ?Sized> Encodable for T {
    #[inline]
    fn write_as(&self, id: NodeId, encoder: &mut Encoder<'_>) -> Result<(), Fault> {
        encoder.write(id, self)
    }

    fn as_integer(&self) -> Option<i64> {
        serde_json::to_value(self).ok()?.as_i64()
    }
}

/// Where a value comes from. That decides what a string stands for where the schema has bytes or a float.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// A serde type. A string is its UTF-8, or a logical type's value.
    Typed,
    /// JSON. A string is one byte per character, a logical type's value, or the name of a float that is not finite.
    Json,
    /// A field's default. It is as `Json`, but a logical type plays no part in bytes, and in a union the value is of
    /// the first branch that it fits and never names one.
    Default,
}

/// The branch that is being tried, of the union that is being written.
#[derive(Clone, Copy, Default)]
struct Choice {
    branch: NodeId,
    /// Whether there is a further branch to try.
    has_more: bool,
    /// Whether that is a record that suits the value's name as well as this one does.
    is_tied: bool,
}

/// How far an encoder had come.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    length: usize,
    depth: usize,
}

/// What a default or a vain try counts as toward the limit, beyond its bytes, of which it may have none.
const OVERHEAD: usize = 128;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::avro::parse::parse;

    /// Two records with the same field, and a third whose field has another type.
    const RECORDS: &str = r#"[
        {"type": "record", "name": "Note", "fields": [{"name": "id", "type": "string"}]},
        {"type": "record", "name": "Invoice", "fields": [{"name": "id", "type": "long"}]},
        {"type": "record", "name": "Refund", "fields": [{"name": "id", "type": "long"}]}
    ]"#;

    #[derive(serde::Serialize)]
    struct Refund {
        id: i64,
    }

    #[derive(serde::Serialize)]
    struct Other<T> {
        id: T,
    }

    fn typed(schema: &str, value: &impl Serialize) -> Result<Vec<u8>, Fault> {
        let mut out = Vec::new();
        encode(&parse(schema.as_bytes()).unwrap(), value, &mut out)?;
        Ok(out)
    }

    fn json(schema: &str, text: &str) -> Result<Vec<u8>, Fault> {
        let mut out = Vec::new();
        encode_json(&parse(schema.as_bytes()).unwrap(), &Tree::from_valid_text(text).unwrap(), &mut out)?;
        Ok(out)
    }

    #[test]
    fn a_number_takes_the_branch_of_its_own_width() {
        assert_eq!(typed(r#"["int", "long"]"#, &1i32).unwrap(), [0, 2]);
        assert_eq!(typed(r#"["int", "long"]"#, &1i64).unwrap(), [2, 2]);
    }

    #[test]
    fn a_struct_takes_the_record_of_its_name_or_the_only_one_that_fits() {
        assert_eq!(typed(RECORDS, &Refund { id: 1 }).unwrap(), [4, 2]);
        assert_eq!(typed(RECORDS, &Other { id: "a" }).unwrap(), [0, 2, b'a']);
        assert_eq!(typed(RECORDS, &Other { id: 1 }).unwrap_err().cause(), Cause::Final);
    }

    #[test]
    fn an_object_takes_the_record_that_it_names_or_the_only_one_that_fits() {
        assert_eq!(json(RECORDS, r#"{"Refund": {"id": 1}}"#).unwrap(), [4, 2]);
        assert_eq!(json(RECORDS, r#"{"id": "a"}"#).unwrap(), [0, 2, b'a']);
        assert_eq!(json(RECORDS, r#"{"id": 1}"#).unwrap_err().cause(), Cause::Final);
    }

    #[test]
    fn fields_are_put_in_the_schemas_order_and_defaults_are_filled_in() {
        let schema = r#"{"type": "record", "name": "R", "fields": [
            {"name": "a", "type": "int"}, {"name": "b", "type": "int", "default": 2}, {"name": "c", "type": "int"}
        ]}"#;
        assert_eq!(json(schema, r#"{"c": 3, "a": 1}"#).unwrap(), [2, 4, 6]);
        assert!(json(schema, r#"{"c": 3}"#).is_err());
        assert!(json(schema, r#"{"a": 1, "c": 3, "a": 1}"#).is_err());
    }
}
