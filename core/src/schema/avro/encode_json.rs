//! Writes JSON as a datum of a schema.
//!
//! Scalars go through serde, as typed values do. Lists and objects do not: unlike a serde type, they can be looked at
//! before a union's branch is chosen, and an object has no struct's name to choose by.

use super::compound::Compound;
use super::definition::{Node, NodeId, Record};
use super::encode::{Encodable, Encoder, Origin};
use super::fault::{Cause, Fault};
use crate::schema::tree::{Member, Tree};

impl Encodable for Tree<'_> {
    fn write_as(&self, id: NodeId, encoder: &mut Encoder<'_>) -> Result<(), Fault> {
        let node = encoder.node(id);
        match (self, node) {
            (Self::Null, _) => encoder.write(id, &()),
            (Self::Bool(value), _) => encoder.write(id, value),
            (Self::String(text), _) => encoder.write(id, text),
            (Self::Double(number), _) => encoder.write(id, number),
            (Self::Number(text), _) => encoder.json_number(id, text),
            (Self::Array(items), Node::Union(branches)) => {
                let find = |kind: &str| branches.iter().position(|&id| encoder.node(id).kind() == kind);
                let Some(index) = ["array", "bytes", "fixed"].into_iter().find_map(find) else {
                    return Err(encoder.misfit(node, self.kind()));
                };
                encoder.long(index as i64);
                list(encoder, branches[index], items)
            }
            (Self::Array(items), Node::Array(_) | Node::Bytes(_) | Node::Fixed(..)) => list(encoder, id, items),
            (Self::Object(members), Node::Union(branches)) => object_in_union(encoder, node, branches, members),
            (Self::Object(members), Node::Record(_) | Node::Map(_)) => object(encoder, id, members),
            (Self::Array(_) | Self::Object(_), _) => Err(encoder.misfit(node, self.kind())),
        }
    }

    fn as_integer(&self) -> Option<i64> {
        if let Self::Number(text) = self { text.parse().ok() } else { None }
    }
}

fn list(encoder: &mut Encoder<'_>, id: NodeId, items: &[Tree<'_>]) -> Result<(), Fault> {
    let node = encoder.node(id);
    let mut compound = Compound::open(encoder, node, Some(items.len()))?;
    for item in items {
        compound.element(item)?;
    }
    compound.close()
}

fn object(encoder: &mut Encoder<'_>, id: NodeId, members: &[Member<'_>]) -> Result<(), Fault> {
    let node = encoder.node(id);
    let mut compound = Compound::open(encoder, node, Some(members.len()))?;
    for (name, value) in members {
        compound.member(name, value)?;
    }
    compound.close()
}

/// An object is the branch that it names. Or else it is the record that has just its fields, a record that has them
/// among others, or the map, in that order. If two records fit it equally well, it is refused.
///
/// `Encoder::try_branches` does this for serde types, and says why the two cannot share a body.
fn object_in_union(
    encoder: &mut Encoder<'_>,
    node: &Node,
    branches: &[NodeId],
    members: &[Member<'_>],
) -> Result<(), Fault> {
    // A default is of the first branch that it fits, and never names one.
    let is_default = encoder.origin() == Origin::Default;
    if let [(name, value)] = members
        && !is_default
        && let Some(index) = named_branch(encoder, branches, name)
    {
        encoder.long(index as i64);
        return value.write_as(branches[index], encoder);
    }

    let mut written: Option<Candidate> = None;
    let mut first_fault = None;
    for candidate in candidates(encoder, branches, members) {
        // Once a branch has fitted, only its equals are tried, to find out whether the value is ambiguous.
        if let Some(earlier) = written
            && (earlier.fit < candidate.fit || is_default)
        {
            break;
        }
        let checkpoint = encoder.checkpoint();
        encoder.long(candidate.index as i64);
        match object(encoder, branches[candidate.index], members) {
            Ok(()) => {
                if let Some(earlier) = written {
                    let one = encoder.node(branches[earlier.index]);
                    let other = encoder.node(branches[candidate.index]);
                    return Err(ambiguous(one.full_name(), other.full_name()));
                }
                written = Some(candidate);
            }
            Err(fault) if fault.cause() == Cause::Final => return Err(fault),
            Err(fault) => {
                first_fault = first_fault.or(Some(fault));
                encoder.undo(checkpoint)?;
            }
        }
    }
    if written.is_some() {
        return Ok(());
    }
    Err(first_fault.unwrap_or_else(|| encoder.misfit(node, "an object")))
}

/// The branches that could take an object with these members, the likeliest first.
fn candidates(encoder: &Encoder<'_>, branches: &[NodeId], members: &[Member<'_>]) -> Vec<Candidate> {
    let knows_all = |record: &Record| members.iter().all(|(name, _)| record.positions.contains_key(&**name));
    let mut candidates = Vec::new();
    for (index, &id) in branches.iter().enumerate() {
        let fit = match encoder.node(id) {
            Node::Record(record) if !knows_all(record) => continue,
            Node::Record(record) if record.fields.len() == members.len() => Fit::AllFields,
            Node::Record(_) => Fit::SomeFields,
            Node::Map(_) => Fit::Map,
            _ => continue,
        };
        candidates.push(Candidate { fit, index });
    }
    // No record will fit, but trying one gives an error that says which field it lacks.
    if candidates.is_empty()
        && let Some(index) = branches.iter().position(|&id| matches!(encoder.node(id), Node::Record(_)))
    {
        candidates.push(Candidate { fit: Fit::SomeFields, index });
    }
    candidates.sort_unstable();
    candidates
}

/// The index of the branch that an object with this one member names, unless the object can be a branch's bare value.
fn named_branch(encoder: &Encoder<'_>, branches: &[NodeId], name: &str) -> Option<usize> {
    let index = branch_with_name(encoder, branches, name)?;
    // A union that has wrapped values wraps all those that could be mistaken for one.
    if encoder.has_named_branches(branches) {
        return Some(index);
    }
    let could_be_bare = branches.iter().any(|&id| match encoder.node(id) {
        Node::Record(record) => record.positions.contains_key(name),
        node => matches!(node, Node::Map(_)),
    });
    if could_be_bare { None } else { Some(index) }
}

/// The index of the branch with this full name, or else of the only one with this short name.
fn branch_with_name(encoder: &Encoder<'_>, branches: &[NodeId], name: &str) -> Option<usize> {
    if let Some(index) = branches.iter().position(|&id| encoder.node(id).full_name() == name) {
        return Some(index);
    }
    let mut namesakes = (0..branches.len()).filter(|&index| encoder.node(branches[index]).short_name() == name);
    let first = namesakes.next()?;
    if namesakes.next().is_some() { None } else { Some(first) }
}

fn ambiguous(one: &str, other: &str) -> Fault {
    let text = format_args!("the value fits both `{one}` and `{other}`: say which, as in {{\"{other}\": …}}");
    Fault::with_cause(Cause::Final, text)
}

/// A branch to try. They sort by their fit, and then by the union's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    fit: Fit,
    index: usize,
}

/// How well a branch suits an object's members, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// A record of which the object has every field.
    AllFields,
    /// A record of which some fields are left to their defaults.
    SomeFields,
    Map,
}
