//! Avro's schemas and binary encoding, straight to and from serde.

mod compound;
mod decode;
mod derive;
mod encode;
mod fault;
mod logical;
mod parse;
mod resolve;
mod trace;

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::derive::derive;
use self::parse::Definition;
use self::resolve::Plan;
use super::{Codec, Schema, limits};
use crate::{Error, SchemaInfo, SchemaKind};

impl<T: Serialize + DeserializeOwned + 'static> Schema<T> {
    /// Avro, with a schema that is derived from the type's `Deserialize`.
    ///
    /// An `Option`, a list and a map get a default, so a later version can add them. A type that takes whatever comes,
    /// as with `untagged` or `flatten`, has no schema of its own: use [`avro_with`](Self::avro_with).
    pub fn avro() -> Result<Self, Error> {
        Self::avro_with(derive::<T>(SchemaKind::Avro)?)
    }

    /// Avro, with this schema, such as the contents of an `.avsc` file. Fields are matched by name.
    pub fn avro_with(definition: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::avro_of(SchemaInfo::new(SchemaKind::Avro, limits::text(definition.as_ref())?.to_owned()))
    }

    pub(super) fn avro_of(info: SchemaInfo) -> Result<Self, Error> {
        let own = Arc::new(Definition::parse(info.data())?);
        let plain = TypeId::of::<T>() == TypeId::of::<serde_json::Value>();
        Ok(Self::custom(Avro { info, plan: Plan::new(&own, &own)?, own, plain, value: PhantomData }))
    }
}

/// Refuses what is not an Avro schema.
pub(super) fn check(definition: &str) -> Result<(), Error> {
    Definition::parse(definition.as_bytes()).map(drop)
}

struct Avro<T> {
    info: SchemaInfo,
    own: Arc<Definition>,
    plan: Plan,
    /// Whether values are plain JSON, which has text for bytes, dates and times, and for floats that are not finite.
    plain: bool,
    value: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned + 'static> Codec<T> for Avro<T> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), Error> {
        Ok(encode::encode(&self.own, self.plain, value, out)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, Error> {
        Ok(decode::decode(&self.plan, self.plain, bytes)?)
    }

    fn info(&self) -> Option<SchemaInfo> {
        Some(self.info.clone())
    }

    fn resolve(&self, writer: &SchemaInfo) -> Result<Option<Schema<T>>, Error> {
        if writer.kind() != SchemaKind::Avro || writer.data() == self.info.data() {
            return Ok(None);
        }
        let plan = Plan::new(&Definition::parse(writer.data())?, &self.own)?;
        Ok(Some(Schema::custom(Self { info: self.info.clone(), own: self.own.clone(), plan, ..*self })))
    }

    fn needs_writer(&self) -> bool {
        true
    }
}

/// The one field of the record that stands for an enum's newtype variant.
const SOLE_FIELD: &str = "_0";
/// How serde names a `SystemTime` and its two parts.
const SYSTEM_TIME: (&str, [&str; 2]) = ("SystemTime", ["secs_since_epoch", "nanos_since_epoch"]);
