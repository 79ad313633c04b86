//! The schema registry.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Method::{Delete, Get, Post};
use super::reply::{parse, without_bom};
use super::{Admin, Call, Method, found, from_millis, malformed};
use crate::{Error, ErrorKind, SchemaInfo, SchemaKind};

/// One version of a topic's schema.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchemaVersion {
    /// Its number, from 0. A message carries it as eight big-endian bytes.
    pub version: u64,
    /// When it was registered, if the broker says.
    pub created: Option<SystemTime>,
    /// The schema. The two definitions of a key-value schema are equal to those registered as JSON, not as bytes.
    pub schema: SchemaInfo,
}

/// All partitions of a topic share its schemas.
impl Admin {
    /// A topic's schema of that version, or its latest. It is `None` if there is none.
    pub async fn schema(&self, topic: &str, version: Option<u64>) -> Result<Option<SchemaVersion>, Error> {
        let call = version.iter().fold(route(Get, topic).path("schema"), |call, it| call.name(&it.to_string()));
        found(self.ask::<Stored>(call).await)?.map(Stored::convert).transpose()
    }

    /// All versions of a topic's schema, oldest first.
    pub async fn schemas(&self, topic: &str) -> Result<Vec<SchemaVersion>, Error> {
        #[derive(Deserialize)]
        struct All {
            #[serde(rename = "getSchemaResponses")]
            versions: Vec<Stored>,
        }
        let mut versions = self.ask::<All>(route(Get, topic).path("schemas")).await?.versions;
        versions.sort_by_key(|stored| stored.version);
        versions.into_iter().map(Stored::convert).collect()
    }

    /// Registers a schema, and gives its version, which is an old one if the topic has that schema already. It is a
    /// 409 if it is not compatible, and a 422 if it is not valid. A byte-order mark before it is dropped.
    pub async fn upload_schema(&self, topic: &str, schema: &SchemaInfo) -> Result<u64, Error> {
        #[derive(Deserialize)]
        struct Versioned<T> {
            version: T,
        }
        let definition = match schema.kind() {
            SchemaKind::KeyValue => pair_as_text(schema.data())?,
            _ => text(schema.data())?.to_owned(),
        };
        let properties: BTreeMap<_, _> = schema.properties().iter().cloned().collect();
        let body = json!({ "type": schema.kind().name(), "schema": definition, "properties": properties });
        let reply: Versioned<Versioned<u64>> = self.ask(route(Post, topic).path("schema").json(&body)).await?;
        Ok(reply.version.version)
    }

    /// Deletes all versions of a topic's schema, so that any schema can follow.
    pub async fn delete_schemas(&self, topic: &str) -> Result<(), Error> {
        self.change(route(Delete, topic).path("schema")).await
    }
}

fn route(method: Method, topic: &str) -> Call {
    Call::about(method, topic, |_| "schemas")
}

#[derive(Deserialize)]
struct Stored {
    version: u64,
    #[serde(rename = "type")]
    kind: String,
    timestamp: Option<u64>,
    data: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

impl Stored {
    fn convert(self) -> Result<SchemaVersion, Error> {
        let (kind, text) = (SchemaKind::from_name(&self.kind), self.data.unwrap_or_default());
        let data = if kind == Some(SchemaKind::KeyValue) { pair_as_bytes(&text)? } else { text.into_bytes() };
        let schema = SchemaInfo::new(kind.unwrap_or(SchemaKind::Other(-1)), data);
        let properties = self.properties.into_iter().flatten();
        Ok(SchemaVersion {
            version: self.version,
            created: self.timestamp.and_then(from_millis),
            schema: properties.fold(schema, |schema, (name, value)| schema.with_property(name, value)),
        })
    }
}

/// A key-value schema's definitions each follow their length on the wire, and are a JSON object in the admin routes.
fn pair_as_text(mut rest: &[u8]) -> Result<String, Error> {
    let mut next = || {
        let cut = || unfit("a key-value schema lacks one of its parts");
        let (length, after) = rest.split_first_chunk().ok_or_else(cut)?;
        let part;
        (part, rest) = after.split_at_checked(i32::from_be_bytes(*length).max(0) as usize).ok_or_else(cut)?;
        match parse(part).map_err(|error| unfit(format_args!("a part of a key-value schema is not JSON: {error}")))? {
            Value::Null => Ok("\"\""),
            _ => text(part),
        }
    };
    Ok(format!(r#"{{"key":{},"value":{}}}"#, next()?, next()?))
}

fn pair_as_bytes(text: &str) -> Result<Vec<u8>, Error> {
    let pair = parse(text.as_bytes()).map_err(malformed)?;
    let parts =
        [&pair["key"], &pair["value"]].map(|it| if it == "" || it.is_null() { "".into() } else { it.to_string() });
    Ok(parts.iter().flat_map(|part| (part.len() as u32).to_be_bytes().into_iter().chain(part.bytes())).collect())
}

fn text(definition: &[u8]) -> Result<&str, Error> {
    str::from_utf8(without_bom(definition)).map_err(|_| unfit("the admin routes take only a schema that is UTF-8 text"))
}

fn unfit(text: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Schema, text)
}
