//! Plain JSON, through serde.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, Schema, avro, invalid, limits};
use crate::{Error, SchemaInfo, SchemaKind};

impl<T: Serialize + DeserializeOwned + 'static> Schema<T> {
    /// JSON, with a schema that is derived from the type, as for [`avro`](Self::avro).
    pub fn json() -> Result<Self, Error> {
        Self::json_with(avro::derive::<T>(SchemaKind::Json)?)
    }

    /// JSON, described by this Avro schema, as Pulsar asks. The broker checks it against the topic's; nobody checks
    /// values against it.
    pub fn json_with(definition: impl AsRef<[u8]>) -> Result<Self, Error> {
        let definition = limits::text(definition.as_ref())?;
        avro::check(definition)?;
        Ok(Self::json_of(Some(SchemaInfo::new(SchemaKind::Json, definition.to_owned()))))
    }

    /// JSON, of which the broker is told nothing.
    pub fn unregistered_json() -> Self {
        Self::json_of(None)
    }

    pub(super) fn json_of(info: Option<SchemaInfo>) -> Self {
        Self::custom(Json(info, PhantomData))
    }
}

struct Json<T>(Option<SchemaInfo>, PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned + 'static> Codec<T> for Json<T> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), Error> {
        serde_json::to_writer(out, value).map_err(invalid)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(limits::without_mark(bytes)).map_err(invalid)
    }

    fn info(&self) -> Option<SchemaInfo> {
        self.0.clone()
    }
}
