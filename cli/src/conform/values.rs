//! The option `--schema`: records are then values as plain JSON.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read as _;

use geminga::schema::Schema;
use geminga::{
    ConsumerOptions, Error, ErrorKind, Message, Outgoing, ProducerOptions, ReaderOptions, SchemaInfo, SchemaKind,
};
use serde_json::Value;

use super::Failure;

pub(super) struct Values(Option<Schema<Value>>);

impl Values {
    pub(super) fn new(option: Option<&str>) -> Result<Self, Failure> {
        let Some(option) = option else { return Ok(Self(None)) };
        let in_file = |make: fn(Vec<u8>) -> Result<Schema<Value>, Error>, path: &str| {
            let mut definition = Vec::new();
            let read = File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut definition));
            read.map_err(|error| error.to_string())
                .and_then(|_| make(definition).map_err(|error| error.to_string()))
                .map_err(|why| format!("{path}: {why}"))
        };
        Ok(Self(Some(match option.split_once('=') {
            None if option == "string" => {
                Schema::generic(&SchemaInfo::new(SchemaKind::String, "").with_name("String"))?
            }
            None if option == "int64" => Schema::generic(&SchemaInfo::new(SchemaKind::Int64, "").with_name("INT64"))?,
            Some(("avro", path)) => in_file(Schema::avro_with, path)?,
            Some(("json", path)) => in_file(Schema::json_with, path)?,
            _ => return Err("--schema takes string, int64, avro=FILE or json=FILE".into()),
        })))
    }

    pub(super) fn producer(&self, options: ProducerOptions) -> ProducerOptions {
        self.0.iter().fold(options, |options, schema| schema.producer_options(options))
    }

    pub(super) fn consumer(&self, options: ConsumerOptions) -> ConsumerOptions {
        self.0.iter().fold(options, |options, schema| schema.consumer_options(options))
    }

    pub(super) fn reader(&self, options: ReaderOptions) -> ReaderOptions {
        self.0.iter().fold(options, |options, schema| schema.reader_options(options))
    }

    pub(super) fn message(&self, record: Vec<u8>) -> Result<Outgoing<'static>, Error> {
        let Some(schema) = &self.0 else { return Ok(record.into()) };
        let value = serde_json::from_slice(&record)
            .map_err(|error| Error::new(ErrorKind::Schema, format_args!("it is not JSON: {error}")))?;
        schema.encode(&value)
    }

    pub(super) fn record<'a>(&self, message: &'a Message) -> Result<Cow<'a, [u8]>, Error> {
        match self.0.as_ref().filter(|_| !message.is_null()) {
            Some(schema) => Ok(schema.decode(message)?.to_string().into_bytes().into()),
            None => Ok(message.payload().into()),
        }
    }
}

/// Enough to be over a schema's limit, if the file has no end.
const MAX_FILE: u64 = 16 << 20;
