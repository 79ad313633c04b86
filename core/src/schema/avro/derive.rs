//! The Avro schema that describes a Rust type, as Avro data or as serde's JSON.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;

use super::SYSTEM_TIME;
use super::trace::{Body, Shape, Types, trace};
use crate::schema::invalid;
use crate::{Error, SchemaKind};

pub(in crate::schema) fn derive<T: DeserializeOwned>(kind: SchemaKind) -> Result<String, Error> {
    let derived = trace::<T>().map_err(|fault| fault.to_string()).and_then(|(shape, types)| {
        let (named, taken) = Default::default();
        Deriver { types: &types, json: kind == SchemaKind::Json, named, taken, newtypes: Vec::new() }.text(&shape)
    });
    derived.map_err(|why| {
        invalid(format_args!("no schema can be derived from `{}`, so give one: {why}", type_name::<T>()))
    })
}

struct Deriver<'a> {
    types: &'a Types,
    json: bool,
    /// The full names of what is already written, by Rust type and variant.
    named: BTreeMap<(&'static str, &'static str), String>,
    taken: BTreeSet<String>,
    /// The newtypes that lead here since the last record.
    newtypes: Vec<&'static str>,
}

/// A field's name, its aliases, and the branches of its type.
type Member = (String, Vec<&'static str>, Vec<String>);

impl Deriver<'_> {
    fn text(&mut self, shape: &Shape) -> Result<String, String> {
        self.branches(shape).map(|branches| union(&branches))
    }

    /// A union's branches, or the one type of any other shape.
    fn branches(&mut self, shape: &Shape) -> Result<Vec<String>, String> {
        Ok(vec![match shape {
            Shape::Null => NULL.to_owned(),
            Shape::Byte => r#""int""#.to_owned(),
            Shape::Plain(kind) => format!(r#""{kind}""#),
            Shape::Logical(..) if self.json => r#""string""#.to_owned(),
            Shape::Logical(kind, logical) => format!(r#"{{"type":"{kind}","logicalType":"{logical}"}}"#),
            Shape::Option(inner) => return self.branches(inner).map(nullable),
            Shape::List(item) if **item == Shape::Byte && !self.json => r#""bytes""#.to_owned(),
            Shape::List(item) => format!(r#"{{"type":"array","items":{}}}"#, self.text(item)?),
            Shape::Map(item) => format!(r#"{{"type":"map","values":{}}}"#, self.text(item)?),
            Shape::Tuple(shapes) => return self.body(None, "Tuple", &Body::Tuple(shapes.clone())),
            Shape::Named(own) => {
                let (name, body) = self.types.get(own).ok_or_else(|| format!("`{own}` was not reached"))?;
                return self.named(own, name, body);
            }
        }])
    }

    fn named(&mut self, own: &'static str, name: &str, body: &Body) -> Result<Vec<String>, String> {
        match body {
            Body::Fields(fields)
                if !self.json && name == SYSTEM_TIME.0 && fields.iter().map(|field| field.name).eq(SYSTEM_TIME.1) =>
            {
                self.branches(&Shape::Logical("long", "timestamp-micros"))
            }
            Body::Newtype(_) if self.newtypes.contains(&own) => {
                Err(format!("`{name}` contains itself without a struct between"))
            }
            Body::Newtype(shape) => {
                self.newtypes.push(own);
                self.branches(shape).inspect(|_| _ = self.newtypes.pop())
            }
            Body::Variants(variants) => self.variants(own, name, variants),
            _ => self.body(Some((own, "")), name, body),
        }
    }

    /// In Avro each variant is a record, unless none has data. In JSON one without data is a string, and any other is
    /// an object with one member.
    fn variants(
        &mut self,
        own: &'static str,
        name: &str,
        variants: &[(&'static str, Option<Body>)],
    ) -> Result<Vec<String>, String> {
        let all = variants.iter().map(|(variant, body)| (*variant, body.as_ref().unwrap_or(&Body::Unit)));
        let (units, others): (Vec<_>, Vec<_>) = all.clone().partition(|(_, body)| matches!(body, Body::Unit));
        let mut branches = Vec::new();
        if !self.json && !others.is_empty() {
            for (variant, body) in all {
                branches.extend(self.body(Some((own, variant)), &format!("{name}.{variant}"), body)?);
            }
            return Ok(branches);
        }
        if !units.is_empty() {
            branches.push(self.define(Some((own, "")), name, "enum", |_| {
                let symbols = units.iter().map(|(symbol, _)| quoted(symbol)).collect::<Result<Vec<_>, _>>()?;
                Ok(format!(r#""symbols":[{}]"#, symbols.join(",")))
            })?);
        }
        if !others.is_empty() {
            let member = |this: &mut Self, &(variant, body): &(&'static str, &Body)| {
                let branches = match body {
                    Body::Newtype(shape) => this.branches(shape),
                    _ => this.body(Some((own, variant)), &format!("{name}{variant}"), body),
                };
                Ok((variant.to_owned(), Vec::new(), nullable(branches?)))
            };
            let fields = |this: &mut Self| fields(others.iter().map(|other| member(this, other)));
            branches.push(self.define(Some((own, ".")), &format!("{name}Data"), "record", fields)?);
        }
        Ok(branches)
    }

    fn body(
        &mut self,
        key: Option<(&'static str, &'static str)>,
        name: &str,
        body: &Body,
    ) -> Result<Vec<String>, String> {
        let shapes = match body {
            Body::Tuple(shapes) if self.json => {
                let Some(first) = shapes.first().filter(|first| shapes.iter().all(|shape| shape == *first)) else {
                    return Err("in JSON a tuple of different types is a list that Avro cannot describe".to_owned());
                };
                return self.branches(&Shape::List(first.clone().into()));
            }
            Body::Tuple(shapes) => shapes,
            Body::Newtype(shape) => std::slice::from_ref(shape),
            _ => &[],
        };
        let record = self.define(key, name, "record", |this| match body {
            Body::Fields(all) => fields(
                all.iter()
                    .map(|field| Ok((field.name.to_owned(), field.aliases.clone(), this.branches(&field.shape)?))),
            ),
            _ => fields(
                shapes
                    .iter()
                    .zip(0..)
                    .map(|(shape, place)| Ok((format!("_{place}"), Vec::new(), this.branches(shape)?))),
            ),
        });
        record.map(|record| vec![record])
    }

    /// A named type is written in full once, and from then on by its name.
    fn define(
        &mut self,
        key: Option<(&'static str, &'static str)>,
        name: &str,
        kind: &str,
        rest: impl FnOnce(&mut Self) -> Result<String, String>,
    ) -> Result<String, String> {
        if let Some(known) = key.and_then(|key| self.named.get(&key)) {
            return Ok(format!(r#""{known}""#));
        }
        name.split('.').try_for_each(|part| quoted(part).map(drop))?;
        // Without a namespace, a reference would mean another type inside a variant of the same name.
        let mut names =
            (1..).map(|count| if count == 1 { format!("rust.{name}") } else { format!("rust{count}.{name}") });
        let full = names.find(|full| !self.taken.contains(full)).unwrap_or_default();
        self.taken.insert(full.clone());
        self.named.extend(key.map(|key| (key, full.clone())));
        let (namespace, short) = full.rsplit_once('.').unwrap_or_default();
        let newtypes = std::mem::take(&mut self.newtypes);
        let rest = rest(self)?;
        self.newtypes = newtypes;
        Ok(format!(r#"{{"type":"{kind}","name":"{short}","namespace":"{namespace}",{rest}}}"#))
    }
}

fn fields(members: impl Iterator<Item = Result<Member, String>>) -> Result<String, String> {
    let field = |member: Result<Member, String>| {
        let (name, aliases, branches) = member?;
        let default = match branches[0].as_str() {
            NULL => r#","default":null"#,
            first if first.starts_with(r#"{"type":"array""#) => r#","default":[]"#,
            first if first.starts_with(r#"{"type":"map""#) => r#","default":{}"#,
            _ => "",
        };
        let aliases = if aliases.is_empty() {
            String::new()
        } else {
            format!(r#","aliases":{}"#, serde_json::Value::from(aliases))
        };
        Ok(format!(r#"{{"name":{},"type":{}{default}{aliases}}}"#, quoted(&name)?, union(&branches)))
    };
    Ok(format!(r#""fields":[{}]"#, members.map(field).collect::<Result<Vec<_>, String>>()?.join(",")))
}

fn nullable(mut branches: Vec<String>) -> Vec<String> {
    if branches[0] != NULL {
        branches.insert(0, NULL.to_owned());
    }
    branches
}

fn union(branches: &[String]) -> String {
    if let [only] = branches { only.clone() } else { format!("[{}]", branches.join(",")) }
}

fn quoted(name: &str) -> Result<String, String> {
    let valid = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if valid { Ok(format!(r#""{name}""#)) } else { Err(format!("Avro does not allow the name {name:?}")) }
}

const NULL: &str = r#""null""#;
