//! Finds the shape of a Rust type by having its `Deserialize` build values from made-up input.
//!
//! One pass sees one variant of each enum, so passes are repeated until all are known. A type that is met within itself
//! is built as small as it can be, and tells nothing new.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

use super::fault::{Cause, Fault};
use crate::schema::calendar::{LOCAL_DATE, LOCAL_DATE_TIME, LOCAL_TIME};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Shape {
    #[default]
    Null,
    Byte,
    /// An Avro primitive, by its name.
    Plain(&'static str),
    /// A primitive, and the name of a logical type.
    Logical(&'static str, &'static str),
    Option(Box<Self>),
    List(Box<Self>),
    Map(Box<Self>),
    Tuple(Vec<Self>),
    /// A struct or an enum, by its Rust type's name.
    Named(&'static str),
}

#[derive(Clone)]
pub(super) enum Body {
    Unit,
    Newtype(Shape),
    Tuple(Vec<Shape>),
    Fields(Vec<Field>),
    /// A variant has a body once it is traced.
    Variants(Vec<(&'static str, Option<Self>)>),
}

#[derive(Clone)]
pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) aliases: Vec<&'static str>,
    pub(super) shape: Shape,
}

/// For each Rust type's name, serde's name and the body.
pub(super) type Types = BTreeMap<&'static str, (&'static str, Body)>;

pub(super) fn trace<T: DeserializeOwned>() -> Result<(Shape, Types), Fault> {
    let mut tracer = Tracer::default();
    loop {
        let mut shape = Shape::Null;
        (tracer.open, tracer.last_text, tracer.learned) = (Vec::new(), None, false);
        match T::deserialize(Probe { tracer: &mut tracer, shape: &mut shape, site: ("", ""), small: false, depth: 0 }) {
            Ok(_) if !tracer.is_unfinished(&shape, &mut BTreeSet::new()) => return Ok((shape, tracer.types)),
            Err(fault) if fault.cause() == Cause::Final || !(tracer.learned || tracer.try_next_text()) => {
                return Err(fault);
            }
            _ => {}
        }
    }
}

#[derive(Default)]
struct Tracer {
    types: Types,
    /// The types that are being built, outermost first.
    open: Vec<&'static str>,
    /// For each enum, the first variant that could be built.
    simplest: BTreeMap<&'static str, usize>,
    /// For a name that is only an alias, its field.
    aliases: BTreeMap<Site, &'static str>,
    /// Which of the `TEXTS` a place gets.
    texts: BTreeMap<Site, usize>,
    last_text: Option<Site>,
    learned: bool,
    steps: usize,
}

/// A type or a variant, and one of its fields.
type Site = (&'static str, &'static str);

impl Tracer {
    /// A type that parses its text fails right after getting it.
    fn try_next_text(&mut self) -> bool {
        let Some(site) = self.last_text else { return false };
        let place = self.texts.entry(site).or_default();
        *place += 1;
        *place < TEXTS.len()
    }

    /// Whether it leads to a variant that is not traced yet.
    fn is_unfinished(&self, shape: &Shape, seen: &mut BTreeSet<&'static str>) -> bool {
        match shape {
            Shape::Option(inner) | Shape::List(inner) | Shape::Map(inner) => self.is_unfinished(inner, seen),
            Shape::Tuple(shapes) => shapes.iter().any(|shape| self.is_unfinished(shape, seen)),
            Shape::Named(name) => {
                seen.insert(name) && self.has_unfinished(self.types.get(name).map(|(_, body)| body), seen)
            }
            _ => false,
        }
    }

    fn has_unfinished(&self, body: Option<&Body>, seen: &mut BTreeSet<&'static str>) -> bool {
        match body {
            None => true,
            Some(Body::Unit) => false,
            Some(Body::Newtype(shape)) => self.is_unfinished(shape, seen),
            Some(Body::Tuple(shapes)) => shapes.iter().any(|shape| self.is_unfinished(shape, seen)),
            Some(Body::Fields(fields)) => fields.iter().any(|field| self.is_unfinished(&field.shape, seen)),
            Some(Body::Variants(variants)) => variants.iter().any(|(_, body)| self.has_unfinished(body.as_ref(), seen)),
        }
    }

    fn variant_to_build(&self, own: &'static str, count: usize, small: bool) -> usize {
        let nesting = self.open.iter().filter(|&&name| name == own).count();
        let simplest = self.simplest.get(own).copied().unwrap_or(nesting.saturating_sub(1) % count.max(1));
        let Some((_, Body::Variants(variants))) = self.types.get(own).filter(|_| !small) else { return simplest };
        let mut seen = self.open.iter().copied().collect();
        variants.iter().position(|(_, body)| self.has_unfinished(body.as_ref(), &mut seen)).unwrap_or(simplest)
    }
}

/// The place of one value.
struct Probe<'t> {
    tracer: &'t mut Tracer,
    shape: &'t mut Shape,
    site: Site,
    /// Whether to build as little as possible, and record nothing.
    small: bool,
    depth: usize,
}

impl Probe<'_> {
    fn inner<'t>(&'t mut self, shape: &'t mut Shape) -> Result<Probe<'t>, Fault> {
        self.tracer.steps += 1;
        if self.depth >= MAX_DEPTH || self.tracer.steps > MAX_STEPS {
            return Err(Fault::of(Cause::Final, "the type is too deep or too large"));
        }
        Ok(Probe { tracer: self.tracer, shape, site: self.site, small: self.small, depth: self.depth + 1 })
    }

    /// Builds a struct or an enum.
    fn named<T>(
        mut self,
        name: &'static str,
        build: impl FnOnce(&mut Self) -> Result<(T, Body), Fault>,
    ) -> Result<T, Fault> {
        let own = type_name::<T>();
        (*self.shape, self.site) = (Shape::Named(own), (own, ""));
        self.small |= self.tracer.open.contains(&own);
        self.tracer.open.push(own);
        let (value, body) = build(&mut self)?;
        self.tracer.open.pop();
        if !self.small {
            self.tracer.types.insert(own, (name, body));
        }
        Ok(value)
    }

    fn items<'de, V: Visitor<'de>>(&mut self, count: usize, visitor: V) -> Result<(V::Value, Vec<Shape>), Fault> {
        let mut parts = Parts { probe: self, names: &[], left: count, shapes: Vec::new() };
        Ok((visitor.visit_seq(&mut parts)?, parts.shapes))
    }

    fn fields<'de, V: Visitor<'de>>(
        &mut self,
        all: &'static [&'static str],
        visitor: V,
    ) -> Result<(V::Value, Body), Fault> {
        let owner = type_name::<V>();
        self.site.0 = owner;
        let names: Vec<_> =
            all.iter().copied().filter(|name| !self.tracer.aliases.contains_key(&(owner, name))).collect();
        let mut parts = Parts { probe: self, names: &names, left: names.len(), shapes: Vec::new() };
        let (result, shapes) = (visitor.visit_map(&mut parts), parts.shapes);
        // Serde lists a field's aliases beside its name, and gives the name when it gets the field twice.
        if let (Err(fault), Some(place), false) = (&result, shapes.len().checked_sub(1), self.tracer.learned)
            && let Cause::Repeated(field) = fault.cause()
            && let Some(&alias) = names[place..].iter().take(2).find(|&&name| name != field)
        {
            self.tracer.learned = self.tracer.aliases.insert((owner, alias), field).is_none();
        }
        let aliases = |name| {
            all.iter().copied().filter(|alias| self.tracer.aliases.get(&(owner, alias)) == Some(&name)).collect()
        };
        let fields = names.iter().zip(shapes).map(|(&name, shape)| Field { name, aliases: aliases(name), shape });
        Ok((result?, Body::Fields(fields.collect())))
    }
}

macro_rules! primitives {
    ($($method:ident $shape:expr, $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            *self.shape = $shape;
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Probe<'_> {
    type Error = Fault;

    primitives! {
        deserialize_unit Shape::Null, visit_unit();
        deserialize_bool Shape::Plain("boolean"), visit_bool(true);
        deserialize_u8 Shape::Byte, visit_u8(1);
        deserialize_i8 Shape::Plain("int"), visit_i8(1);
        deserialize_i16 Shape::Plain("int"), visit_i16(1);
        deserialize_u16 Shape::Plain("int"), visit_u16(1);
        deserialize_i32 Shape::Plain("int"), visit_i32(1);
        deserialize_u32 Shape::Plain("long"), visit_u32(1);
        deserialize_i64 Shape::Plain("long"), visit_i64(1);
        deserialize_u64 Shape::Plain("long"), visit_u64(1);
        deserialize_f32 Shape::Plain("float"), visit_f32(1.0);
        deserialize_f64 Shape::Plain("double"), visit_f64(1.0);
        deserialize_char Shape::Plain("string"), visit_char('a');
        deserialize_bytes Shape::List(Shape::Byte.into()), visit_bytes(&[0; 16]);
        deserialize_byte_buf Shape::List(Shape::Byte.into()), visit_bytes(&[0; 16]);
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Fault> {
        let what = "takes values of any shape, as with `untagged`, `tag` or `flatten`";
        Err(Fault::of(
            Cause::Final,
            format_args!("`{}` {what}", self.tracer.open.last().unwrap_or(&type_name::<V::Value>())),
        ))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let site = (
            self.site.0,
            if type_name::<V::Value>() == type_name::<String>() { self.site.1 } else { type_name::<V::Value>() },
        );
        (*self.shape, self.tracer.last_text) = (Shape::Plain("string"), Some(site));
        visitor.visit_str(TEXTS[self.tracer.texts.get(&site).copied().unwrap_or(0)])
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        let mut shape = Shape::Null;
        let value = if self.small { visitor.visit_none() } else { visitor.visit_some(self.inner(&mut shape)?) };
        *self.shape = Shape::Option(shape.into());
        value
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Fault> {
        self.named(name, |probe| {
            let mut shape = Shape::Null;
            let value = visitor.visit_newtype_struct(probe.inner(&mut shape)?)?;
            let shape = match name {
                LOCAL_DATE => Shape::Logical("int", "date"),
                LOCAL_TIME => Shape::Logical("long", "time-micros"),
                LOCAL_DATE_TIME => Shape::Logical("long", "local-timestamp-micros"),
                _ => shape,
            };
            Ok((value, Body::Newtype(shape)))
        })
    }

    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        let (value, mut shapes) = self.items((!self.small).into(), visitor)?;
        *self.shape = Shape::List(shapes.pop().unwrap_or_default().into());
        Ok(value)
    }

    fn deserialize_tuple<V: Visitor<'de>>(mut self, len: usize, visitor: V) -> Result<V::Value, Fault> {
        let (value, mut shapes) = self.items(len, visitor)?;
        let is_array = type_name::<V::Value>().starts_with('[');
        *self.shape =
            if is_array { Shape::List(shapes.pop().unwrap_or_default().into()) } else { Shape::Tuple(shapes) };
        Ok(value)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.named(name, |probe| probe.items(len, visitor).map(|(value, shapes)| (value, Body::Tuple(shapes))))
    }

    fn deserialize_map<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        let mut parts = Parts { left: (!self.small).into(), probe: &mut self, names: &[], shapes: Vec::new() };
        let (value, shape) = (visitor.visit_map(&mut parts)?, parts.shapes.pop());
        *self.shape = Shape::Map(shape.unwrap_or_default().into());
        Ok(value)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.named(name, |probe| probe.fields(fields, visitor))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.named(name, |probe| {
            let own = type_name::<V::Value>();
            let place = probe.tracer.variant_to_build(own, names.len(), probe.small);
            let chosen =
                names.get(place).ok_or_else(|| Fault::of(Cause::Final, format_args!("`{name}` has no variants")))?;
            let mut body = Body::Unit;
            probe.site.1 = chosen;
            let value = visitor.visit_enum(Variant { probe, body: &mut body })?;
            probe.tracer.simplest.entry(own).or_insert(place);
            let mut variants = match probe.tracer.types.get(own) {
                Some((_, Body::Variants(known))) if known.len() == names.len() => known.clone(),
                _ => names.iter().map(|&name| (name, None)).collect(),
            };
            variants[place].1 = Some(body);
            Ok((value, Body::Variants(variants)))
        })
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_any(visitor)
    }
}

/// The items of a list or a tuple, the fields that `names` has, or else a map's entries.
struct Parts<'p, 't> {
    probe: &'p mut Probe<'t>,
    names: &'p [&'static str],
    left: usize,
    shapes: Vec<Shape>,
}

impl<'de> de::SeqAccess<'de> for Parts<'_, '_> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        (self.left > 0).then(|| de::MapAccess::next_value_seed(self, seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_, '_> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        match self.names.get(self.shapes.len()) {
            _ if self.left == 0 => Ok(None),
            Some(name) => seed.deserialize(StrDeserializer::new(name)).map(Some),
            None => seed.deserialize(Probe { small: true, ..self.probe.inner(&mut Shape::Null)? }).map(Some),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let (name, mut shape) = (self.names.get(self.shapes.len()), Shape::Null);
        let mut probe = self.probe.inner(&mut shape)?;
        probe.site.1 = name.unwrap_or(&probe.site.1);
        let value =
            seed.deserialize(probe).map_err(|fault| name.iter().fold(fault, |fault, name| fault.within(name)))?;
        self.left = self.left.saturating_sub(1);
        self.shapes.push(shape);
        Ok(value)
    }
}

/// The variant that the probe's site names.
struct Variant<'p, 't> {
    probe: &'p mut Probe<'t>,
    body: &'p mut Body,
}

impl<'de> de::EnumAccess<'de> for Variant<'_, '_> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Fault> {
        Ok((seed.deserialize(StrDeserializer::<Fault>::new(self.probe.site.1))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, '_> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        let mut shape = Shape::Null;
        let value = seed.deserialize(self.probe.inner(&mut shape)?);
        *self.body = Body::Newtype(shape);
        value
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Fault> {
        let (value, shapes) = self.probe.items(len, visitor)?;
        *self.body = Body::Tuple(shapes);
        Ok(value)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, Fault> {
        let (value, body) = self.probe.fields(fields, visitor)?;
        *self.body = body;
        Ok(value)
    }
}

/// For types that parse a string: numbers, dates and times, ids and addresses.
const TEXTS: [&str; 13] = [
    "a",
    "1",
    "2000-01-01T00:00:00Z",
    "2000-01-01T00:00:00",
    "2000-01-01",
    "00:00:00",
    "00000000-0000-4000-8000-000000000000",
    "127.0.0.1",
    "127.0.0.1:1",
    "::1",
    "http://localhost/",
    "1.0.0",
    "",
];
const MAX_DEPTH: usize = 128;
const MAX_STEPS: usize = 1 << 22;
