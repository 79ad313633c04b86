//! Which branches of a union must be named when their values are JSON.
//!
//! A union's value is usually bare, and its form tells the branch. Where it would be taken for another branch's, it
//! is wrapped as in Avro's own JSON encoding: `{"shop.Invoice": {"ref": "7"}}`.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;

use super::definition::{Naming, Node, NodeId, Record};
use super::logical::Logical;

/// The naming of each branch. A branch is named if the encoder, given its bare value, would take another branch, so
/// this follows the ranks in `slot.rs`.
pub(super) fn namings(nodes: &[Node], branches: &[NodeId]) -> Vec<Naming> {
    let all = || branches.iter().map(|&id| &nodes[id]);
    let has = |kind: &str| all().any(|node| node.kind() == kind);
    let has_string = has("string");
    let has_enum = has("enum");
    let times: Vec<Logical> = all()
        .filter_map(|node| match node {
            Node::Int(logical) | Node::Long(logical) if *logical != Logical::None => Some(*logical),
            _ => None,
        })
        .collect();
    // Such as a time in milliseconds and one in microseconds, whose texts look the same.
    let times_are_alike = matches!(times[..], [one, other] if discriminant(&one) == discriminant(&other));
    // Raw bytes are text in JSON, and the last choice for it. Each of these types takes some text first.
    let text_goes_elsewhere = has_string || has_enum || !times.is_empty() || has("float") || has("double");
    let twins = twins(nodes, branches);
    let has_record = has("record");

    // What earlier branches take: these symbols, raw bytes of these sizes, and perhaps text of any size.
    let mut symbols: BTreeSet<Arc<str>> = BTreeSet::new();
    let mut sizes = BTreeSet::new();
    let mut any_size = false;
    let mut namings = Vec::new();
    for &id in branches {
        let is_named = match &nodes[id] {
            Node::Int(Logical::None) => has("long"),
            Node::Long(Logical::None) => false,
            Node::Int(_) | Node::Long(_) => has_string || times_are_alike,
            Node::Float => has("double"),
            Node::Enum(enumeration) => {
                let shares_a_symbol = enumeration.symbols.iter().any(|symbol| symbols.contains(symbol));
                symbols.extend(enumeration.symbols.iter().cloned());
                has_string || shares_a_symbol
            }
            Node::Fixed(_, size, Logical::None) => {
                let size_is_taken = !sizes.insert(*size);
                size_is_taken || any_size || text_goes_elsewhere
            }
            Node::Bytes(logical) | Node::Fixed(_, _, logical) => {
                let follows_another = any_size || !sizes.is_empty();
                any_size = true;
                // The text of a decimal, a UUID or a duration never passes for a time or for the name of a float.
                let has_rival = if *logical == Logical::None { text_goes_elsewhere } else { has_string || has_enum };
                follows_another || has_rival
            }
            Node::Record(_) => twins.contains(&id),
            Node::Map(_) => has_record,
            Node::Null | Node::Boolean | Node::Double | Node::String | Node::Array(_) | Node::Union(_) => false,
        };
        namings.push(match nodes[id] {
            _ if is_named => Naming::Always,
            Node::Float | Node::Double if has_string || has_enum => Naming::UnlessFinite,
            Node::Int(_) if has("long") => Naming::UnlessInCalendar,
            _ => Naming::Never,
        });
    }
    if namings.iter().any(|&naming| naming != Naming::Never) {
        name_lookalikes(nodes, branches, &mut namings);
    }
    namings
}

/// Once some value is wrapped, no bare object may look like a wrapper. A map can have any key, and a record can have a
/// field with a branch's name, so those are wrapped too.
fn name_lookalikes(nodes: &[Node], branches: &[NodeId], namings: &mut [Naming]) {
    let names: BTreeSet<&str> =
        branches.iter().flat_map(|&id| [nodes[id].full_name(), nodes[id].short_name()]).collect();
    for (&id, naming) in branches.iter().zip(namings) {
        let looks_like_a_wrapper = match &nodes[id] {
            Node::Map(_) => true,
            Node::Record(record) => record.fields.iter().any(|field| names.contains(&*field.name)),
            _ => false,
        };
        if looks_like_a_wrapper {
            *naming = Naming::Always;
        }
    }
}

/// The records that have the same field names as another, and no field whose form tells them apart.
fn twins(nodes: &[Node], branches: &[NodeId]) -> BTreeSet<NodeId> {
    let mut groups: BTreeMap<Vec<&str>, Vec<(NodeId, &Record)>> = BTreeMap::new();
    for &id in branches {
        if let Node::Record(record) = &nodes[id] {
            groups.entry(record.positions.keys().map(|name| &**name).collect()).or_default().push((id, record));
        }
    }
    let mut twins = BTreeSet::new();
    for (names, group) in &groups {
        if group.len() > 1 && !names.iter().any(|name| tells_apart(nodes, group, name)) {
            twins.extend(group.iter().map(|&(id, _)| id));
        }
    }
    twins
}

/// Whether no kind of JSON value fits this field in two of the records, which all have it.
fn tells_apart(nodes: &[Node], records: &[(NodeId, &Record)], field: &str) -> bool {
    let mut taken = 0;
    for (_, record) in records {
        let accepted = forms(nodes, record.fields[record.positions[field]].node);
        if taken & accepted != 0 {
            return false;
        }
        taken |= accepted;
    }
    true
}

/// The kinds of JSON value that a type can be written from, as bits. The text of a float that is not finite counts.
fn forms(nodes: &[Node], id: NodeId) -> u8 {
    const NULL: u8 = 1;
    const BOOLEAN: u8 = 2;
    const NUMBER: u8 = 4;
    const TEXT: u8 = 8;
    const LIST: u8 = 16;
    const OBJECT: u8 = 32;
    match &nodes[id] {
        Node::Null => NULL,
        Node::Boolean => BOOLEAN,
        Node::Int(Logical::None) | Node::Long(Logical::None) => NUMBER,
        Node::Int(_) | Node::Long(_) | Node::Float | Node::Double => NUMBER | TEXT,
        Node::String | Node::Enum(_) => TEXT,
        Node::Bytes(_) | Node::Fixed(..) => NUMBER | TEXT | LIST,
        Node::Array(_) => LIST,
        Node::Map(_) | Node::Record(_) => OBJECT,
        // Any union's value can be an object that names its branch.
        Node::Union(branches) => branches.iter().fold(OBJECT, |all, &branch| all | forms(nodes, branch)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::avro::parse::parse;

    fn namings_of(text: &str) -> Vec<Naming> {
        let definition = parse(text.as_bytes()).unwrap();
        let Node::Union(branches) = &definition.nodes[definition.root] else { panic!("the root is a union") };
        namings(&definition.nodes, branches)
    }

    #[test]
    fn only_a_branch_that_would_be_mistaken_is_named() {
        assert_eq!(namings_of(r#"["int", "string"]"#), [Naming::Never, Naming::Never]);
        assert_eq!(namings_of(r#"["int", "long"]"#), [Naming::Always, Naming::Never]);
        assert_eq!(namings_of(r#"["double", "string"]"#), [Naming::UnlessFinite, Naming::Never]);
    }

    #[test]
    fn a_map_is_named_once_another_branch_is() {
        let map = r#"{"type": "map", "values": "int"}"#;
        assert_eq!(namings_of(&format!(r#"["int", {map}]"#))[1], Naming::Never);
        assert_eq!(namings_of(&format!(r#"["int", "long", {map}]"#))[2], Naming::Always);
    }
}
